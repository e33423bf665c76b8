"""Data sets: labelled samples read from files, with their groups and splits."""
