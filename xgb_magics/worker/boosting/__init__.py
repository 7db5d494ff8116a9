"""The boosting loop, and the metrics over all workers' rows."""
