"""``xgb_magics.check``: runs each case of the check, and shows the outcomes."""

from __future__ import annotations

import contextlib
import importlib.util
import platform
from collections.abc import Callable, Iterator

import xgboost

from .. import __version__
from ..core.errors import ClusterError, ParameterError, plural
from ..options import documented
from ..training.params.validation import check_params
from ..views.output import notebook_shell, say
from .cases import CASES
from .on_processes import ProcessTarget
from .results import Check, Outcome
from .target import Target


@documented("check")
def check(*, spark: bool = True, device: str = "auto", workers: int | None = None, progress: bool = True) -> Check:
    """Takes the cluster through training, tuning and scoring on built-in data, in about a minute.

    Results are compared with those of plain XGBoost on a CPU. A case that fails does not stop the others.

    Args:
        progress: if False, show nothing while it runs.

    Example:
        >>> result = xgb_magics.check()
        >>> result.ok
    """
    if not isinstance(spark, bool):
        raise ParameterError(f"spark is True or False, but is a {type(spark).__name__}. The running session is used.")
    settings = check_params({}, workers=workers, device=device)
    outcomes: list[Outcome] = []
    with _opened(spark, settings.device, settings.workers, progress) as target, _status_line(progress) as tell:
        where = f"{target.place}: {plural(target.layout.workers, 'worker')} on {'GPUs' if target.on_gpu else 'CPUs'}."
        for number, case in enumerate(CASES, 1):
            tell(f"Checking {number} of {len(CASES)}: {case.name}")
            outcomes.append(case.run(target))
    return Check(outcomes, where, _versions(target), _why_no_gpu(target))


@contextlib.contextmanager
def _opened(spark: bool, device: str, workers: int | None, progress: bool) -> Iterator[Target]:
    if not spark:
        yield ProcessTarget(device, workers)
        return
    if importlib.util.find_spec("pyspark") is None:
        raise ClusterError("pyspark is not installed. Install it, or check this machine alone with --no-spark.")
    from ..api.inputs import session_for
    from ..cluster.session import interrupts_raise
    from .on_spark import SparkTarget

    session = session_for([], progress)
    with interrupts_raise():
        yield SparkTarget(session, device, workers)


@contextlib.contextmanager
def _status_line(is_shown: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows progress. In a notebook that is one line, which is gone at the end."""
    if not (is_shown and notebook_shell()):
        yield say if is_shown else lambda _: None
        return
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda line: handle.update({"text/plain": line}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)


def _versions(target: Target) -> dict[str, str]:
    """The driver's versions, and then those of the executors' packages."""
    versions = {"xgb_magics": __version__, platform.system(): platform.machine(), "Python": platform.python_version()}
    built_for = ".".join(map(str, xgboost.build_info().get("CUDA_VERSION", ()))) or "none"
    versions |= {"XGBoost": f"{xgboost.__version__} (CUDA {built_for})", **target.versions}
    for name in sorted({name for answer in target.answers for name in answer.packages} - {"xgboost"}):
        versions[name] = " and ".join(sorted({answer.packages.get(name, "none") for answer in target.answers}))
    return versions


def _why_no_gpu(target: Target) -> str:
    if target.on_gpu:
        return ""
    if target.device == "cpu":
        return "--device cpu was given"
    return target.cluster.no_gpu_reason or "the executors could not use one"
