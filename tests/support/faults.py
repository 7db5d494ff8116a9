"""Seeded data, each with one fault that advice should find."""

import numpy as np
import pandas as pd


def bike_rentals():
    """Hourly rides that grow over two years, in spells. The label is the sum of two features."""
    random, hours = np.random.default_rng(0), np.arange(2 * 365 * 24)
    days, hour = hours // 24, hours % 24
    warmth = np.sin(days / 58) + random.normal(0, 0.2, len(hours))
    level = (1 + days / 400) * np.exp(random.normal(0, 0.15, 200))[days // 7] * (1.2 + np.sin((hour - 9) / 3.8))
    registered, casual = random.poisson(70 * level), random.poisson(15 * level * np.exp(warmth))
    day = (pd.Timestamp("2011-01-01") + pd.to_timedelta(days, "D")).date
    return pd.DataFrame(
        {
            "day": day,
            "hour": hour,
            "warmth": warmth,
            "registered": registered,
            "casual": casual,
            "y": registered + casual,
        }
    )


def loan_months(loans=600, months=20):
    """A loan's months share its fields and, mostly, its fate."""
    random = np.random.default_rng(0)
    fields = pd.DataFrame(random.integers(0, 25, (loans, 4)), columns=["score", "ltv", "dti", "state"])
    fields["loan_id"] = 5000 + random.permutation(loans)
    fields["is_bad"] = random.random(loans) < 0.4 - fields["score"] / 80
    rows = fields.loc[fields.index.repeat(months)].reset_index(drop=True).assign(age=np.tile(np.arange(months), loans))
    return rows.assign(y=(rows.pop("is_bad") & (random.random(len(rows)) < 0.8)) * 1)


def rare_label(count=60_000):
    """Under 1% are positive, and a few rows nearly all are. The first steps overshoot on those."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(count, 6)).round(1)).add_prefix("x")
    rows["status"] = random.choice(4, count, p=[0.985, 0.009, 0.004, 0.002])
    margin = -6 + 0.7 * rows["x0"] + np.array([0, 4, 5.5, 7])[rows["status"]]
    return rows.assign(y=(random.random(count) < 1 / (1 + np.exp(-margin))) * 1)


def noisy_categories(count=20_000):
    """``branch`` has 900 values, which say nothing."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(count, 5)).round(2)).add_prefix("x")
    margin = rows["x0"] + 0.5 * rows["x1"] * rows["x2"] - 1
    rows["branch"] = pd.Series([f"b{code}" for code in random.integers(0, 900, count)], dtype=object)
    return rows.assign(y=(random.random(count) < 1 / (1 + np.exp(-margin))) * 1)
