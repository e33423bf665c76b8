"""The model, in the order that a sample passes through it.

projection.py   z = W·x, rounded to a few bits. quantise.py turns W into int8.
transition.py   lifts one profile's z to the classifier's width
classifiers.py  the network that all profiles share; architecture.py chooses its sizes
"""
