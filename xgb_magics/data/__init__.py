"""From what the user names as data to the columns that training reads."""
