import xgb_magics
from xgb_magics.core.protocol import Round
from xgb_magics.monitor.monitor import Monitor


def quick(data, label, params=None, **options):
    """A short, silent run on Spark."""
    return xgb_magics.train(data, label, {"num_boost_round": 5, **(params or {})}, progress=False, **options)


def at_round(monkeypatch, number, action):
    """Calls ``action(state)`` when a run first gets that far."""
    usual, pending = Monitor._on_message, [action]

    def watching(monitor, rank, event, now):
        usual(monitor, rank, event, now)
        if isinstance(event, Round) and event.number == number and pending:
            pending.pop()(monitor.state)

    monkeypatch.setattr(Monitor, "_on_message", watching)


def row_counter(spark):
    """An accumulator, and a function for ``mapInArrow`` that adds the rows that it passes on."""
    computed = spark.sparkContext.accumulator(0)

    def count(batches):
        for batch in batches:
            computed.add(len(batch))
            yield batch

    return computed, count
