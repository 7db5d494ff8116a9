"""Copies every worker's rows to all of them, over XGBoost's collective, so that each can train alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from xgboost import collective


def exchange(own: Iterator[bytes]) -> Iterator[bytes]:
    """All workers' blocks. Each sums its own with the others' zeros, as the collective's broadcast would pickle."""
    for rank in range(collective.get_world_size()):
        while True:
            block = next(own, b"") if rank == collective.get_rank() else b""
            size = int(collective.allreduce(np.array([len(block)], np.int64), collective.Op.SUM)[0])
            if not size:
                break
            words = np.zeros(-(-size // 8), np.uint64)
            words.view(np.uint8)[: len(block)] = np.frombuffer(block, np.uint8)
            yield collective.allreduce(words, collective.Op.SUM).view(np.uint8)[:size].tobytes()
