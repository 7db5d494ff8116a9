"""``xgb_magics.check``: takes a cluster, or this machine, through the real code on built-in data."""
