"""The driver's side of loading: it merges what the workers find in their rows, and decides on it."""
