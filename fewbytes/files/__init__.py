"""Users' files as numbers, by the same code in training and on a device."""
