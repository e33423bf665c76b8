"""Choosing a signal's front end, and fitting each kind to the training samples."""
