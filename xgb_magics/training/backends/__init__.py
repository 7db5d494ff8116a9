"""What runs the ETL and the workers: a classic Spark session, Spark Connect, or processes on this machine."""
