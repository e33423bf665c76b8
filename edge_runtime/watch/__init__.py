"""The samples of a folder in which other programs keep writing files."""
