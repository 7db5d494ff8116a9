"""The commands and replies between the driver and the workers. Fields hold JSON values, and ``blob`` raw bytes."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Literal

from .frozen import Frozen

# In a split by fraction, each row or --split-by key draws a random whole number below this.
DRAW_RANGE = 2**53
# Without early stopping, a trial reports only rounds that are multiples of this, and its last.
TRIAL_STRIDE = 5
MOST_FOLDS = 20


class Message(Frozen):
    kinds: ClassVar[dict[str, type[Message]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Message.kinds[cls.__name__] = cls


# From a worker, at any time.


class Beat(Message):
    """A worker's heartbeat."""

    working: bool  # It has used the CPU since the last beat.
    waits: bool = False  # It has been idle inside one call into XGBoost since the last beat.
    unanswered: str = ""  # The address of a peer that acknowledges no packets, or sends none of the rows asked for.


class Part(Message):
    """One worker's share of a gather. Once every worker has sent one, the driver answers with Gathered."""

    to_all: bool  # Otherwise only the first worker gets the parts.
    blob: bytes = field(repr=False, default=b"")


class Gathered(Message):
    """The other workers' parts, joined in the order of their ranks."""

    sizes: list[int]
    blob: bytes = field(repr=False, default=b"")


class Phase(Message):
    name: str


class Rows(Message):
    """How many rows the worker has loaded so far."""

    count: int


class Round(Message):
    """A finished boosting round."""

    number: int  # Counted from 1.
    scores: dict[str, dict[str, float]]  # By set, then by metric.
    best: int | None
    averaged: list[str] = field(default_factory=list)  # The metrics that are means over the workers.
    best_score: float = -math.inf  # The best round's score, signed so that higher is better.


class Snapshot(Message):
    """The booster, with all its trees, after the Round that was sent last."""

    blob: bytes = field(repr=False, default=b"")


class UsageSample(Message):
    """The utilisation of a worker or an executor in the last ``seconds``. Loads run from 0 to 1; None is unknown."""

    source: str
    seconds: float
    cpu: float
    memory: float
    pressure: float
    gpu: float | None = None
    gpu_memory: float | None = None
    gpu_total: float | None = None
    gpu_problem: str | None = None


class Failed(Message):
    """A command raised an error. Errors of the kinds ``data`` and ``user`` would recur on a retry."""

    reason: str
    trace: str
    kind: Literal["data", "user", "memory", "rows gone", "other"]


class Done(Message):
    """The reply to a command that has no result."""


# The worker's greeting, then each command followed by its reply.


class Hello(Message):
    rank: int
    host: str
    executor: str
    pid: int
    xgboost: str
    task_cpus: int
    gpu_addresses: list[str]
    gpu_uuids: list[str]
    cuda_visible_devices: str | None
    no_gpu_reason: str | None


class DryRun(Message):
    """Boosts one round on made-up rows."""

    gpu: int | None
    route: str  # The rows take the worker's best route to the GPU, up to this one.
    params: dict[str, Any]
    types: list[str]  # XGBoost's feature types.
    scores: bool = False  # Whether to compute the metrics too.


class DryRunDone(Message):
    route: str


class Load(Message):
    """Has the worker receive and sort its rows."""

    threads: int
    gpu: int | None
    sample: bool = True  # Whether to report utilisation.
    neighbours: int = 0  # How many other workers share the machine's memory.
    container: int | None = None  # This worker's share of a container's memory, in bytes.
    avoids_disk: bool = False  # Whether all rows must stay in memory.
    is_small: bool = False  # Whether the rows are so few that freed memory is best kept for the next group of --per.


class Loaded(Message):
    """What a worker has found in its rows. Memory is in bytes, and None is unknown."""

    rows: int
    labels: list[Any] | None  # The distinct labels, or None if there are too many to be classes.
    stats: dict[str, int]  # The sums of the blocks' stats.
    fingerprint: int
    route: str = ""
    resident: int = 0
    machine_room: int | None = None  # Free memory on the machine.
    own_room: int | None = None  # Free memory under the process's own limits.
    gpu_room: int | None = None
    route_problem: str = ""  # Why the route is not the best one.
    longest_row: int = 0  # The most values in a row. Only on a GPU.
    distinct_values: list[int | None] = field(default_factory=list)  # By feature; None for many. Only on a GPU.
    held: int = 0  # The bytes of rows that are in memory and could be spilled.
    rounding: dict[str, list[float] | None] = field(default_factory=dict)  # Evidence of values that float32 merges.
    label_ranges: list[list[float]] = field(default_factory=list)  # By label: min, max and float32's error.


class FindFiles(Message):
    """Asks which of the ETL's files the worker can open. A file's number is its index."""

    paths: list[str]


class FoundFiles(Message):
    files: list[int]


class Offer(Message):
    """Has the worker write its shard to a file of that number."""

    file: int
    avoids_disk: bool


class Offered(Message):
    ranges: list[list[int]]  # Each is a file's number, an offset and a length.


class Serve(Message):
    """Has the worker serve its files to its peers, with the run's certificate. The reply is Listening."""

    ports: list[int]  # As in Listen.
    pem: str = field(repr=False, default="")
    password: str = field(repr=False, default="")


class Assign(Message):
    """The ranges that the worker loads next: those of its own files, and those of each peer's address and port."""

    ranges: list[list[int]] = field(repr=False)
    fetches: list[list[Any]] = field(repr=False)


class Share(Message):
    """Has each worker load all workers' rows, leave the collective, and then work alone. The reply is Loaded."""


class SampleDraws(Message):
    """Asks for the ``size`` lowest split draws of each class, or of all rows if there are no classes."""

    classes: list[Any]
    seed: int
    size: int


class LowestDraws(Message):
    draws: list[list[int]]


class CountTimes(Message):
    """Asks for a histogram of the times of the rows that are not held out already."""


class TimeCounts(Message):
    """The fields of a Histogram of times."""

    keys: list[int]
    lowest: list[float]
    rows: list[float]
    shift: int
    first_held: float = math.inf  # The earliest time among the rows that a condition or a DataFrame holds out.
    first_test: float = math.inf  # The same for the test rows alone.
    last: float = -math.inf  # The latest of the counted times.


class SplitByTime(Message):
    """Assigns rows to sets and folds by their time."""

    classes: list[Any]
    valid: float  # Validation rows start at this time.
    test: float  # Test rows start at this time.
    end: float  # Training rows end before this time.
    folds: list[list[float]]  # A fold trains before its first time, and validates from its second to the next fold's.
    refit_end: float | None = None  # Under --refit, the final model's rows end before this time.


class Split(Message):
    """Assigns rows to sets and folds by their draws. A pinned draw goes to its set or fold whatever its value."""

    classes: list[Any]
    seed: int
    valid: float
    test: float
    pins: list[list[int]]  # The pinned draws of each set.
    folds: list[list[int]] = field(default_factory=list)  # The pinned draws of each fold.
    refits: bool = False  # Whether the validation rows become training rows, and the one fold that validates.


class Divided(Message):
    """What a worker has in each set and fold after a split."""

    counts: list[list[int]]  # Rows by set, then by class.
    weights: list[float]
    categories: list[list[Any]]  # The training rows' categories, in the order of dictionaries_of.
    fold_rows: list[int] = field(default_factory=list)  # Each fold's validation rows.
    fingerprint: int = 0  # A hash of the rows, and of each row's set and fold.
    cut_groups: int = 0  # How many groups have rows in several sets or folds.
    unseen: list[list[Any]] = field(default_factory=list)  # [feature index, value, rows] for held-out-only values.
    large_keys: list[list[int]] = field(default_factory=list)  # [hash, rows] for some of the largest keys.
    fold_train_rows: list[int] = field(default_factory=list)
    # Under --time, the first and last time of each set, and then of each fold's two parts.
    periods: list[list[float]] = field(default_factory=list)
    fold_classes: list[list[int]] = field(default_factory=list)  # Under --time, training rows by fold and class.


class SumForIntercept(Message):
    """Asks for the training rows' ``intercept_sums``, for labels whose variance goes with that ``power``."""

    power: float
    folds: int


class InterceptSums(Message):
    sums: list[list[float]]  # Of all training rows, and then of each fold's.


class Listen(Message):
    """Asks the worker to open a port."""

    ports: list[int]  # The start and stop of the allowed range, or empty for any port.


class Listening(Message):
    """The worker's port. The first worker has a second one, for the tracker."""

    address: str
    ports: list[int]


class Reach(Message):
    """Asks the worker to connect to each target, which is an address and a port."""

    targets: list[list[Any]]


class Reached(Message):
    """If there is a ``failure``, ``target`` is the index of the target that could not be reached."""

    target: int = 0
    failure: str = ""


class Track(Message):
    """Asks the first worker to start XGBoost's tracker."""

    workers: int


class Tracking(Message):
    arguments: dict[str, Any]


class Join(Message):
    """Has the worker join XGBoost's collective."""

    tracker: dict[str, Any]


class Joined(Message):
    """``interface`` is the network interface that NCCL was given, if any."""

    interface: str = ""


class Build(Message):
    """Has the worker build its matrices."""

    categories: list[list[Any]]
    sets: list[str]
    max_bin: int
    route: str
    folds: int  # How many folds to build now.
    widths: list[int]  # By feature.
    missing: float | None
    bounds: bool  # Whether the labels are the bounds of a survival time.
    external: bool = False  # Whether to use external memory.
    known: list[int] = field(default_factory=list)  # How many of each list of categories init_model has seen.
    summary_rows: int | None = None  # A worker's mean training rows, if bins may come from a quantile summary.
    spills: bool = False  # Whether to move the rows in memory to the disk first.
    host_ratio: float = 1.0  # In a GPU's external memory, the share of each page that stays on the host.
    page_bytes: int | None = None  # The size of such a page.
    batch_rows: int | None = None  # The most rows in a batch for such pages.
    # Every nth row of a set is kept for the profile and the advice.
    sample_strides: list[int] = field(default_factory=lambda: [1, 1])
    fold_shares: list[float] = field(default_factory=list)  # Each fold's share of the training rows, if unequal.
    keeps_uploads: bool = False  # Whether rows stay on the GPU once they are uploaded.
    downsample: float | None = None
    rare_class: int = 0
    intercept: float = 0.0  # It is added to the base margin.
    fold_offsets: list[float] = field(default_factory=list)  # How far each fold's own intercept is above that.
    seed: int = 0


class Built(Message):
    route: str
    is_slowed: bool = False  # A base margin will make XGBoost walk all trees in each round.
    kept_rows: int = 0


class Narrow(Message):
    """From now on, matrices have only the features with these indices."""

    features: list[int]


class Train(Message):
    """Trains a model. When a run resumes, the worker's initial booster already has ``done`` of the ``rounds``."""

    params: dict[str, Any]
    rounds: int
    patience: int | None
    maximize: bool | None
    _: KW_ONLY
    snapshots: bool = False
    samples_curve: bool = False
    scores_each_round: bool = True
    done: int = 0
    best: int | None = None
    best_score: float = -math.inf  # As in Round.


class Trained(Message):
    """Only the first worker fills ``blob``, with the booster."""

    stopped: bool
    blob: bytes = field(repr=False, default=b"")
    rounds: int = 0


class TrainStep(Train):
    """A step of --select, on one fold if there are folds. It never scores the test rows."""

    fold: int | None
    resamples: bool


class StepTrained(Message):
    """``replicates`` are bootstrap values of the validation ``metric``, from the same draws at every step."""

    stopped: bool
    metric: str
    metrics: dict[str, dict[str, float]]
    replicates: list[float]
    blob: bytes = field(repr=False, default=b"")


class RunTrial(Train):
    """Runs a search's trial, which evaluates only the validation rows and is scored on ``metric``."""

    metric: str
    folds: int
    in_turn: bool = False  # Whether the folds are built and trained one after the other, and not in step.
    by_time: bool = False


class TrainFold(Train):
    """Trains on one fold, and evaluates only its validation rows in each round."""

    fold: int
    diagnoses: bool


class FoldTrained(Message):
    metrics: dict[str, dict[str, float]]
    diagnostics: dict[str, Any]
    rounds: int


class TrialResult(Message):
    """A trial's score. With an ``error``, it has none."""

    value: float
    rounds_kept: int
    stopped: bool
    undefined: list[int] = field(default_factory=list)  # The folds, counted from 1, with no value of the metric.
    error: str = ""
    blob: bytes = field(repr=False, default=b"")  # The booster, from the first worker if there are no folds.


class MakeProfile(Message):
    """Asks the first worker for the drift profile of the booster in ``blob``, and for ``rows`` training rows."""

    objective: str
    classes: list[Any]
    outputs: int
    rows: int
    suspects: list[int]  # The indices of the inputs to test for being identifiers.
    blob: bytes = field(repr=False, default=b"")


class Profiled(Message):
    profile: dict[str, Any]
    repeats: list[dict[str, Any]]
    blob: bytes = field(repr=False, default=b"")


class Evaluate(Message):
    """Evaluates the last booster on every set, or else the booster in ``blob`` on the held-out sets."""

    params: dict[str, Any] = field(default_factory=dict)
    blob: bytes = field(repr=False, default=b"")


class Evaluated(Message):
    """``diagnostics`` are the data for figures, from the last set: test, else validation, else training."""

    metrics: dict[str, dict[str, float]]
    diagnostics: dict[str, Any]
    notes: list[str]


# From one worker to another.


class Fetch(Message):
    """Asks for byte ranges of one of the run's files. The reply is a Fetched for each, or Failed."""

    file: int
    ranges: list[list[int]]  # Each is an offset and a length.


class Fetched(Message):
    blob: bytes = field(repr=False, default=b"")


# Commands with no reply.


class Stop(Message):
    """End the boosting after this round."""


class Salvage(Message):
    """Asks the first worker, which is stuck in the collective, for a Snapshot of the rounds that it has reported."""


class Exit(Message):
    pass
