"""The workers of a run: how many there are, where they are, and the driver's channel to them."""
