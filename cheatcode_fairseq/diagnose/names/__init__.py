"""The Fleetwood Mac detector: names that are frequent in training and still come out wrong."""
