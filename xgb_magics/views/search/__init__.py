"""The views of a search."""
