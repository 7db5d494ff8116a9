"""A search as text, as a panel, as figures, and as the tuning panel with its controls."""
