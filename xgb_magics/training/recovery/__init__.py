"""Going on from earlier trees: after a loss, from a checkpoint, or from a given model."""
