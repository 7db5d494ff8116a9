"""Planning, starting and auditing a Spark session."""
