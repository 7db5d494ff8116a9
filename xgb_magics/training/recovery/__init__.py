"""Resumes a run from earlier trees, after a loss or from a checkpoint."""
