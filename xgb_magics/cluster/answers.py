"""What the executors say of themselves when they are probed, and what of that no run can do without."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xgboost

from ..core.errors import ExecutorsUnfit
from .facts import Cluster


@dataclass(frozen=True)
class Answer:
    """What an executor said of itself. With a ``problem``, that is all."""

    problem: str | None = None
    host: str = ""
    python: str = ""
    xgboost: str = ""
    gpus: int = 0
    no_gpu_reason: str | None = None
    cuda: str = ""
    exclusive: bool = False
    # It has a GPU, and ``no_gpu_reason`` is a fault that can be mended.
    is_unusable: bool = False
    # The bytes of its machine, or of its container.
    memory: int = 0
    gpu_names: Sequence[str] = ()
    packages: Mapping[str, str] = field(default_factory=dict)


def with_answers(cluster: Cluster, answers: list[dict[str, Any]]) -> Cluster:
    for answer in answers:
        if "problem" in answer:
            raise ExecutorsUnfit(answer["problem"])
        check_xgboost(answer["xgboost"])
    fewest = min(answers, key=lambda answer: answer["gpus"])
    return replace(cluster, visible_gpus=fewest["gpus"], no_gpu_reason=fewest["no_gpu_reason"])


def check_xgboost(version: str) -> None:
    if version != xgboost.__version__:
        raise ExecutorsUnfit(
            f"The driver has XGBoost {xgboost.__version__} and an executor has {version}. "
            "Install the same version on both."
        )
