"""How the model is fitted.

fit.py          a whole fit: plan, train, and assemble the fleet
search.py       chooses each training set's recipe and sizes on validation folds
judge.py        runs its trials, on the cores that workers.py gives it
loop.py         the training step
device_side.py  augments samples, projects them, and trains W
final_device.py adds what only the kept fit needs: junk, samples held back, payloads to store
server_side.py  the transitions, the classifier and the loss
calibrating.py  each profile's threshold for ? and its temperature
"""
