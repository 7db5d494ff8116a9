"""Names, quantities and secrets in what users type and read."""
