import xgb_magics


def quick(data, label, params=None, **options):
    """A short, silent run on Spark."""
    return xgb_magics.train(data, label, {"num_boost_round": 5, **(params or {})}, progress=False, **options)
