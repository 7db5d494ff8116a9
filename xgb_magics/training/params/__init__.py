"""The user's parameters: their spellings, their checks, and the task that they describe."""
