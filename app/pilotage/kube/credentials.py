"""The token and the client certificate for the next call, kept fresh."""

import asyncio
import math
import os
import re
import ssl
import tempfile
import time
from contextlib import suppress
from functools import partial

import orjson

from pilotage.framework import ApiError
from pilotage.kube.kubeconfig import Connection, Exec, read_pem
from pilotage.model import BadInput, Fields

EXEC_SECONDS = 60.0
EXPIRY_MARGIN_SECONDS = 10.0


class Credentials:
    """`tls` is replaced when the certificate changes, so that open connections are too."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token = connection.token
        self._certificate: bytes | None = None
        self._expires = -math.inf
        self._running = asyncio.Lock()
        try:
            authority = connection.authority
            self._authority = read_pem(authority).decode("ascii", "ignore") if authority else None
            self.tls = self._context()
            self._load_configured_certificate()
            if connection.token_file:
                self._token = connection.token_file.read_text().strip()
        except (OSError, ValueError) as error:
            raise BadInput(f"the cluster's credentials cannot be read: {error}") from None

    async def token(self) -> str:
        connection = self._connection
        given = connection.token or connection.certificate  # As in client-go, these come first.
        if connection.token_file:
            # While the file is being replaced, the last token is still good.
            with suppress(OSError, UnicodeError):
                self._token = connection.token_file.read_text().strip() or self._token
        elif connection.exec and not given and self._expires <= time.time():
            async with self._running:
                if self._expires <= time.time():
                    await self._run(connection.exec)
        # An HTTP library would put the bad header, and so the token, in its error.
        if not re.fullmatch(r"[!-~]*", self._token):
            raise ApiError(401, "the token holds a space or a character that is not ASCII")
        return self._token

    def refused(self) -> None:
        """The API server answered 401, so whatever can be fetched again will be."""
        self._expires = -math.inf
        try:
            self._load_configured_certificate()
        except OSError as error:
            raise ApiError(401, f"the client certificate cannot be read: {error}") from None

    def _context(self) -> ssl.SSLContext:
        tls = ssl.create_default_context(cadata=self._authority)
        if self._connection.insecure:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        # Python 3.13 demands extensions that many clusters' own authorities lack.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # As for kubectl, the authority need not be a root.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if name := self._connection.server_name:
            # Set here, because a tunnel through a proxy asks for the server by its host.
            wrap = partial(tls.wrap_bio, server_hostname=name)
            vars(tls)["wrap_bio"] = lambda incoming, outgoing, **_: wrap(incoming, outgoing)
        return tls

    def _load_configured_certificate(self) -> None:
        certificate, key = self._connection.certificate, self._connection.key
        if certificate:
            self._use_certificate(read_pem(certificate) + b"\n" + read_pem(key or b""))

    def _use_certificate(self, pem: bytes) -> None:
        if pem != self._certificate:
            tls = self._context()
            # `ssl` loads a key from a file only. This one is private, and gone at once.
            with tempfile.NamedTemporaryFile() as file:
                file.write(pem)
                file.flush()
                tls.load_cert_chain(file.name, password="")
            self._certificate, self.tls = pem, tls

    async def _run(self, plugin: Exec) -> None:
        try:
            status = Fields(orjson.loads(await _output(plugin))).child("status")
            token, certificate = status.text("token"), status.text("clientCertificateData")
            if certificate:
                self._use_certificate(f"{certificate}\n{status.text('clientKeyData')}".encode())
            expires = status.time("expirationTimestamp") or math.inf
        except (ValueError, ssl.SSLError):
            token = certificate = ""
        if not (token or certificate):
            raise ApiError(401, f"the credential plugin {plugin.argv[0]} printed no ExecCredential")
        self._token, self._expires = token, expires - EXPIRY_MARGIN_SECONDS


async def _output(plugin: Exec) -> bytes:
    spec = {"interactive": False} | (
        {"cluster": plugin.cluster_info} if plugin.cluster_info else {}
    )
    info = orjson.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    name = f"the credential plugin {plugin.argv[0]}"
    try:
        process = await asyncio.create_subprocess_exec(
            *plugin.argv,
            env={**os.environ, **plugin.env, "KUBERNETES_EXEC_INFO": info.decode()},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ApiError(
            401, f"{name} cannot be run: {error.strerror}. {plugin.install_hint}"
        ) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), EXEC_SECONDS)
    except TimeoutError:
        raise ApiError(401, f"{name} gave no answer in {EXEC_SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ApiError(401, f"{name} failed with exit status {process.returncode}")
    return output
