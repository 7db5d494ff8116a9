"""Drawings of a RunState."""
