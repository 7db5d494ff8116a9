"""TLS for the channel, with a certificate that the driver makes for one run and that its workers pin."""

from __future__ import annotations

import datetime
import hashlib
import secrets
import ssl
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Certificate:
    """A self-signed certificate. ``pem`` includes its key, encrypted with ``password``. Workers pin the ``digest``."""

    digest: str
    pem: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @classmethod
    def make(cls) -> Certificate:
        # Imported late, since only a cluster's driver needs this package.
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        name, now = x509.Name.from_rfc4514_string("CN=xgb-magics"), datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        signed = builder.not_valid_before(now).not_valid_after(now + datetime.timedelta(365)).sign(key, hashes.SHA256())
        pem, locked = serialization.Encoding.PEM, serialization.BestAvailableEncryption(password)
        both = signed.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, locked)
        return cls(signed.fingerprint(hashes.SHA256()).hex(), both, password)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        # Python loads a key only from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.pem)
            file.flush()
            context.load_cert_chain(file.name, password=self.password)
        return context


class Session:
    """One connection's TLS state, over memory buffers, since two threads must not use an SSLSocket at once.

    Without a ``server`` context it is a worker's side, which trusts no authority or host name: the caller checks
    ``peer_digest``.
    """

    def __init__(self, server: ssl.SSLContext | None = None) -> None:
        context = server or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if server is None:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self._incoming, self._outgoing, self._lock = ssl.MemoryBIO(), ssl.MemoryBIO(), threading.Lock()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server is not None)

    def shake_hands(self, send: Callable[[bytes], None], receive: Callable[[], bytes]) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                send(self._outgoing.read())
                self._incoming.write(receive())
            else:
                return send(self._outgoing.read())

    @property
    def peer_digest(self) -> str:
        return hashlib.sha256(self._tls.getpeercert(binary_form=True) or b"").hexdigest()

    def encrypted(self, data: memoryview) -> bytes:
        with self._lock:
            self._tls.write(data)
            return self._outgoing.read()

    def read(self, most: int, receive: Callable[[], bytes]) -> bytes:
        arrived = b""
        while True:
            with self._lock:
                self._incoming.write(arrived)
                try:
                    return self._tls.read(min(most, 2**14))
                except ssl.SSLWantReadError:
                    pass
            arrived = receive()
