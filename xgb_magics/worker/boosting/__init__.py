"""The training commands, the boosting loop, and the metrics over all workers' rows."""
