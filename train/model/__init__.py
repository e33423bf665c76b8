"""The model: the projection W, each profile's transition, and the classifier that they share."""
