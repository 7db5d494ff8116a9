"""Events and Spark's stage data, folded into a RunState."""
