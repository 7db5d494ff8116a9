"""Workers serve the run's files to each other, and each fetches those of its byte ranges that lie on another disk."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..core import protocol
from ..core.channel import Channel, ChannelError, Endpoint
from ..core.errors import RowsGone, WorkerLost
from ..core.listener import Listener
from ..core.tls import Certificate
from ..devices.scratch import MemoryScratch, Scratch
from .failures import failure_of
from .ingest.block import EncodedBlock
from .ingest.files import Block, append_blocks, read_range
from .threads import in_threads

# A request ends with the range that takes it past this size. A worker holds one reply for each connection.
REQUEST_BYTES = 4 * 2**20
MOST_CONNECTIONS = 8
SILENT_SECONDS = 2.0


@dataclass(frozen=True)
class _Request:
    peer: Endpoint
    message: protocol.Fetch


class Exchange:
    """One worker's side. Only the driver names paths: a peer asks for a file by its number.

    The peers have the secret and the certificate of the ``driver``.
    """

    def __init__(self, driver: Endpoint) -> None:
        self._driver = driver
        self._paths: dict[int, str] = {}
        self._own: list[Block] = []
        self._requests: list[_Request] = []
        # For each thread that waits for a reply: since when, and on which connection.
        self._waiting: dict[int, tuple[float, Endpoint, Channel]] = {}
        self._held = contextlib.ExitStack()

    def find(self, command: protocol.FindFiles) -> protocol.FoundFiles:
        self._paths = {number: path for number, path in enumerate(command.paths) if os.access(path, os.R_OK)}
        return protocol.FoundFiles(list(self._paths))

    def offer(self, command: protocol.Offer, blocks: Iterable[EncodedBlock]) -> protocol.Offered:
        self.close()
        scratch = MemoryScratch() if command.avoids_disk else Scratch()
        self._held.callback(scratch.close)
        self._paths = {command.file: scratch.prefix()}
        ranges = append_blocks(self._paths[command.file], ((0, block) for block in blocks))
        return protocol.Offered([[command.file, offset, size] for _, (_, offset, size) in ranges])

    def serve(self, command: protocol.Serve, address: str) -> protocol.Listening:
        digest, ports = self._driver.certificate, range(*command.ports) if command.ports else ()
        certificate = Certificate(digest, command.pem.encode(), command.password.encode()) if digest else None
        listener = Listener(address, address, self._answer, ports, self._driver.secret, certificate, is_driver=False)
        self._held.callback(listener.close)
        return protocol.Listening(address, [listener.endpoint.port])

    def assign(self, command: protocol.Assign) -> protocol.Done:
        self._own = [(self._paths[file], offset, size) for file, offset, size in command.ranges]
        self._requests = [
            _Request(replace(self._driver, host=host, port=port), message)
            for host, port, ranges in command.fetches
            for message in _requests_for(ranges)
        ]
        return protocol.Done()

    def blocks(self, threads: int) -> Iterator[Block]:
        """The assigned blocks: ranges of this disk's files, and then the bytes that the peers send."""
        yield from self._own
        # Each thread keeps one connection, so their number does not grow with that of the peers.
        connections: dict[int, tuple[Endpoint, Channel]] = {}

        def fetch(request: _Request) -> list[bytes]:
            thread, peer = threading.get_ident(), request.peer
            try:
                if thread in connections and connections[thread][0] != peer:
                    connections.pop(thread)[1].close()
                if thread not in connections:
                    connections[thread] = peer, Channel.open(peer)
                self._waiting[thread] = time.monotonic(), *connections[thread]
                return _ask(connections[thread][1], request)
            except ChannelError as error:
                raise WorkerLost(f"It cannot fetch rows from {peer.host} port {peer.port}: {error}.") from error
            finally:
                self._waiting.pop(thread, None)

        try:
            for blocks in in_threads(fetch, self._requests, min(threads + 1, MOST_CONNECTIONS)):
                yield from blocks
        finally:
            for _, channel in connections.values():
                channel.close()

    def silent_peer(self) -> str:
        """The address of a peer that has left a request unanswered, or an empty string."""
        overdue = time.monotonic() - SILENT_SECONDS
        waiting = list(self._waiting.values())
        return next((peer.host for since, peer, channel in waiting if max(since, channel.heard_at) < overdue), "")

    def close(self) -> None:
        """Stops serving, and removes the file that it has offered."""
        self._held.close()

    def _answer(self, channel: Channel) -> None:
        while isinstance(request := channel.receive(), protocol.Fetch):
            try:
                if request.file not in self._paths:
                    raise RowsGone("It has no file of that number.")
                for offset, size in request.ranges:
                    channel.send(protocol.Fetched(read_range((self._paths[request.file], offset, size))))
            except (RowsGone, OSError, TypeError, ValueError) as error:
                channel.send(failure_of(error))
                return


def _requests_for(ranges: Iterable[list[int]]) -> Iterator[protocol.Fetch]:
    for file, of_file in itertools.groupby(sorted(ranges), lambda each: each[0]):
        wanted, total = [], 0
        for _, offset, size in of_file:
            wanted.append([offset, size])
            if (total := total + size) >= REQUEST_BYTES:
                yield protocol.Fetch(file, wanted)
                wanted, total = [], 0
        if wanted:
            yield protocol.Fetch(file, wanted)


def _ask(channel: Channel, request: _Request) -> list[bytes]:
    channel.send(request.message)
    blocks = []
    for _ in request.message.ranges:
        match channel.receive():
            case protocol.Fetched(blob):
                blocks.append(blob)
            case protocol.Failed(reason):
                raise RowsGone(f"The worker at {request.peer.host} cannot send it rows. {reason}")
            case _:
                raise ChannelError("the reply holds no rows")
    return blocks
