"""A new classifier behind devices that stay as they are. docs/learning.md has the rest.

relearning.py  the whole job, in memory and on a stored fleet
course.py      gathers the classes, and a lesson for each profile
logs.py        logged results, and the table that names them
lessons.py     adds samples and results to the payloads that a profile keeps
refit.py       trains the transitions and the classifier on payloads
balance.py     lowers the logits of later classes as far as validation asks
changes.py     the errors before and after
history.py     earlier classifiers on disk, and going back to one
"""
