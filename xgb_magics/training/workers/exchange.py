"""Tells each worker which byte ranges of the run's files are its own, and which peer serves those that it lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...core import protocol
from ...core.errors import RowsGone
from ...worker.ingest.files import FileRange
from .collective import check_reach, ports_remedy
from .pool import WorkerPool

# A file's number, an offset and a length.
Ranges = Sequence[Sequence[int]]


def assign_files(pool: WorkerPool, ranges: Sequence[Sequence[FileRange]]) -> None:
    """``ranges`` has each worker's. A worker has a file if it can open it, whatever its host is called."""
    paths = sorted({path for of_worker in ranges for path, _, _ in of_worker})
    holders: list[list[int]] = [[] for _ in paths]
    for rank, found in enumerate(pool.ask(protocol.FindFiles(paths), protocol.FoundFiles)):
        for file in found.files:
            holders[file].append(rank)
    if not all(holders):
        raise RowsGone("No worker can open some of the ETL's files: their executor has left, or got no worker.")
    numbers = {path: number for number, path in enumerate(paths)}
    _assign(pool, [[[numbers[path], *span] for path, *span in of_worker] for of_worker in ranges], holders)


def copy_to_all(pool: WorkerPool) -> None:
    """Gives every worker all rows. Each writes its shard to a file, since it may have come by Spark's shuffle."""
    ranks = range(pool.size)
    offers = pool.ask_each([protocol.Offer(rank, pool.restrictions.encrypts_disks) for rank in ranks], protocol.Offered)
    _assign(pool, [[each for offer in offers for each in offer.ranges]] * pool.size, [[rank] for rank in ranks])
    pool.ask(protocol.Share(), protocol.Loaded)


def _assign(pool: WorkerPool, wanted: Sequence[Ranges], holders: Sequence[Sequence[int]]) -> None:
    sources = [_by_holder(rank, ranges, holders) for rank, ranges in enumerate(wanted)]
    # Each worker begins with the peer after it, so that they do not all ask the same one at once.
    peers = [
        sorted(set(source) - {rank}, key=lambda peer: (peer - rank) % pool.size) for rank, source in enumerate(sources)
    ]
    listening: list[protocol.Listening] = []
    if any(peers):
        key = (pool.certificate.pem.decode(), pool.certificate.password.decode()) if pool.certificate else ()
        listening = pool.ask(protocol.Serve(pool.restrictions.port_ends, *key), protocol.Listening)
        check_reach(pool, listening, peers, ports_remedy(pool.restrictions.ports))
    commands = [
        protocol.Assign(
            source[rank], [[listening[peer].address, *listening[peer].ports, source[peer]] for peer in peers[rank]]
        )
        for rank, source in enumerate(sources)
    ]
    pool.ask_each(commands, protocol.Done)


def _by_holder(rank: int, ranges: Ranges, holders: Sequence[Sequence[int]]) -> dict[int, list[list[int]]]:
    """A worker reads what it has itself. The workers that share another disk each serve some of those who lack it."""
    chosen = [rank if rank in of_file else of_file[rank % len(of_file)] for of_file in holders]
    by_holder = defaultdict(list)
    for each in ranges:
        by_holder[chosen[each[0]]].append(list(each))
    return by_holder
