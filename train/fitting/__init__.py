"""How the model is fitted.

fit.py          a whole fit: plan, train, and assemble the fleet
search.py       chooses each training set's recipe and sizes on validation folds
loop.py         the training step
device_side.py  augments samples, projects them, and trains W
server_side.py  the transitions, the classifier and the loss
"""
