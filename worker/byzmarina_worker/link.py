"""How a worker reaches its server, and what to tell the user when it cannot."""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from byzmarina.errors import UserError
from byzmarina.transport.channel import CLIENT_OPTIONS, is_loopback, read_credential


@dataclass(frozen=True, repr=False)
class Link:
    """A server's address, and one slot's credentials for it."""

    server: str
    token: str
    authority: bytes | None
    """The certificate of the CA that signed the server's; None for plaintext, on loopback."""

    @classmethod
    def load(cls, server: str, credentials: Path, name: str = "token") -> Link:
        host, _ = _host_and_port(server)
        token = read_credential(credentials / name).strip()
        if not (token.isascii() and token.decode().isprintable()):
            raise UserError(f"{credentials / name} is not a token")
        certificate = credentials / "ca.crt"
        if certificate.exists():
            authority = read_credential(certificate)
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
            except ssl.SSLError as error:
                raise UserError(f"{certificate} is not a certificate") from error
            return cls(server, token.decode(), authority)
        if not is_loopback(host):
            raise UserError(f"reaching {server} needs TLS, but there is no {certificate}")
        return cls(server, token.decode(), None)

    def channel(self) -> Any:
        if self.authority is None:
            return grpc.insecure_channel(self.server, CLIENT_OPTIONS)
        tls = grpc.ssl_channel_credentials(self.authority)
        return grpc.secure_channel(self.server, tls, CLIENT_OPTIONS)

    def metadata(self, session: str = "") -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self.token}"), ("session", session)]

    def raise_if_lasting(self, error: Any) -> None:
        """Ends the worker, with the cause, on an error that trying again cannot mend."""
        code, details = error.code(), error.details() or ""
        if code is grpc.StatusCode.UNAUTHENTICATED:
            raise UserError(
                f"{self.server} does not know this credential; is it revoked, or another run's?"
            )
        if code.name in ("PERMISSION_DENIED", "FAILED_PRECONDITION", "ABORTED"):
            raise UserError(f"{self.server} refused this worker: {details}")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            raise UserError(f"{self.server} is not the training port of a byzmarina server")
        if code is not grpc.StatusCode.UNAVAILABLE:
            return
        if "CERTIFICATE_VERIFY_FAILED" in details:
            raise UserError(
                f"the certificate of {self.server} has expired, or was not signed by this "
                "worker's CA (ca.crt)"
            )
        if "Hostname Verification" in details or "not in peer certificate" in details:
            raise UserError(
                f"the certificate of {self.server} is not for that name; dial one of its names, "
                "or add this one with `byzmarina credentials --name`"
            )
        if "WRONG_VERSION_NUMBER" in details:
            raise UserError(
                f"{self.server} speaks plaintext, but this worker's ca.crt asks for TLS"
            )
        if self.authority is None and "failed to connect" in details and self._speaks_tls():
            raise UserError(f"{self.server} speaks TLS, but this worker's folder has no ca.crt")

    def _speaks_tls(self) -> bool:
        """A TLS port just hangs up on plaintext, so ask it properly. Nothing is sent after that."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        try:
            with socket.create_connection(_host_and_port(self.server), 2) as plain:
                context.wrap_socket(plain).close()
        except OSError:
            return False
        return True


def _host_and_port(server: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{server}")
        if parts.hostname and parts.port and parts.netloc == server:
            return parts.hostname, parts.port
    raise UserError(f"the server's address must be HOST:PORT, not {server!r}")
