"""Keeps a search of whole numbers and choices from drawing the same parameters twice."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from ..core.ranges import Choice
from .space import Dimension

MOST_DRAWS = 200


class Untried:
    """The combinations of values in ``ranges`` that no trial has ``tried``. With a continuous range, all are."""

    def __init__(self, ranges: Mapping[str, Dimension], tried: Iterable[Mapping[str, Any]]) -> None:
        self.names = list(ranges)
        self.is_finite = all(
            isinstance(span, Choice) or span.whole or span.low == span.high for span in ranges.values()
        )
        self._values = [_values(span) for span in ranges.values()] if self.is_finite else []
        self._tried = {self._key(params) for params in tried} if self.is_finite else set()

    def __contains__(self, params: Mapping[str, Any]) -> bool:
        return self._key(params) not in self._tried

    @property
    def is_exhausted(self) -> bool:
        return self.is_finite and next(self._in_order(), None) is None

    def draw(self, chance: random.Random) -> dict[str, Any]:
        draws = (tuple(map(chance.choice, self._values)) for _ in range(MOST_DRAWS))
        values = next(itertools.chain((each for each in draws if each not in self._tried), self._in_order()))
        return dict(zip(self.names, values, strict=True))

    def _in_order(self) -> Iterator[tuple[Any, ...]]:
        # A range may have billions of values. If any set is untried, one is among the first len(tried) + 1 of each.
        firsts = (values[: len(self._tried) + 1] for values in self._values)
        return (each for each in itertools.product(*firsts) if each not in self._tried)

    def _key(self, params: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(params.get, self.names))


def _values(span: Dimension) -> Sequence[Any]:
    if isinstance(span, Choice):
        return span.values
    return range(int(span.low), int(span.high) + 1) if span.whole else [span.low]


class UntriedSampler(optuna.samplers.BaseSampler):
    """Takes the ``usual`` sampler's draw or, if that was tried, a random untried one.

    ``space`` has Optuna's names for ``untried.names``, in the same order.
    """

    def __init__(
        self, usual: optuna.samplers.BaseSampler, untried: Untried, space: dict[str, BaseDistribution], seed: int
    ) -> None:
        self._usual, self._untried, self._space, self._seed = usual, untried, space, seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        drawn = (self._usual.sample_independent(study, trial, *each) for each in self._space.items())
        params = dict(zip(self._untried.names, drawn, strict=True))
        if params not in self._untried:
            params = self._untried.draw(random.Random(self._seed + trial.number))
        return dict(zip(self._space, params.values(), strict=True))

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._usual.sample_independent(study, trial, param_name, param_distribution)
