"""The server's TLS, read again whenever one of its files changes."""

import ssl
from pathlib import Path
from typing import Any, Self

import structlog

from pilotage.model import BadInput

log = structlog.get_logger()


class ReloadingContext(ssl.SSLContext):
    """Hands each new connection to a context that is as fresh as the files.

    With a `client_ca`, a client must show a certificate which that authority signed.
    """

    def __new__(cls, *_files: Path | None) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_SERVER)

    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self._certificate, self._key, self._client_ca = certificate, key, client_ca
        self._seen = self._fingerprint()
        self._current = self._load()

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if (seen := self._fingerprint()) != self._seen:
            self._seen = seen
            try:
                self._current = self._load()
            except BadInput as error:  # Perhaps only one file of a pair is written yet.
                log.warning("keeping the last certificates", error=str(error))
            else:
                log.info("certificates reloaded")
        return self._current.wrap_bio(*args, **kwargs)

    def _fingerprint(self) -> list[tuple[int, int, int]]:
        try:
            stats = [
                each.stat() for each in (self._certificate, self._key, self._client_ca) if each
            ]
        except OSError:
            return []
        return [(each.st_ino, each.st_mtime_ns, each.st_size) for each in stats]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        what = f"--tls-cert {self._certificate} with --tls-key {self._key}"
        try:
            context.load_cert_chain(self._certificate, self._key, password="")
            if self._client_ca:
                what = f"--client-ca {self._client_ca}"
                context.load_verify_locations(self._client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except ssl.SSLError as error:
            cause = (error.reason or "not PEM, or encrypted").lower().replace("_", " ")
            raise BadInput(f"{what}: {cause}") from None
        except OSError as error:
            raise BadInput(f"{what}: {error.strerror}") from None
        return context
