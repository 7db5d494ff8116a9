"""Finding, starting and inspecting Spark."""
