"""Issues a cluster's credentials: a token for each slot, and the server's certificate.

    server/   tls.crt, tls.key, ca.crt, slot-0.token, slot-1.token, ...
    slot-N/   token, ca.crt

The server's folder is the record, and no file is ever replaced. So issuing again only adds what
is missing, such as new slots, and cannot lock out a running cluster.
"""

import secrets
from collections.abc import Sequence
from pathlib import Path

from byzmarina.errors import UserError

LOOPBACK_NAMES = ("localhost", "127.0.0.1")
_START_AGAIN = "issue a new set into an empty folder, and give every party its part of that"


def issue(folder: Path, slots: int, names: Sequence[str], *, tls: bool = True) -> None:
    """Completes the set in `folder`. `names` are the DNS names and addresses that workers dial."""
    try:
        _issue(folder, slots, names or LOOPBACK_NAMES, tls)
    except OSError as error:
        raise UserError(f"cannot issue credentials at {error.filename}: {error.strerror}") from None


def _issue(folder: Path, slots: int, names: Sequence[str], tls: bool) -> None:
    server = folder / "server"
    record = {path.name: path.read_bytes() for path in server.glob("*.*") if path.is_file()}
    if tls:
        record |= _certificate(server, record, names)
    elif "tls.crt" in record:
        raise UserError(f"{folder} holds credentials for TLS, which is off; {_START_AGAIN}")

    for slot in range(slots):
        record.setdefault(f"slot-{slot}.token", secrets.token_hex(32).encode())
    files = {server / name: content for name, content in record.items()}
    for slot in range(slots):
        files[folder / f"slot-{slot}" / "token"] = record[f"slot-{slot}.token"]
        if tls:
            files[folder / f"slot-{slot}" / "ca.crt"] = record["ca.crt"]

    for path, content in files.items():
        if path.exists() and path.read_bytes().strip() != content.strip():
            raise UserError(f"{path} does not match what {server} holds; {_START_AGAIN}")
    for path, content in files.items():
        if not path.exists():
            _write_private(path, content)


def _certificate(server: Path, record: dict[str, bytes], names: Sequence[str]) -> dict[str, bytes]:
    """The certificate's files if it has yet to be made; otherwise nothing, once it is checked."""
    from byzmarina_cli import certificates

    parts = {"tls.crt", "tls.key", "ca.crt"}
    if not record:
        return certificates.create(names)
    if missing := sorted(parts - record.keys()):
        raise UserError(f"{server} holds credentials but no {missing[0]}; {_START_AGAIN}")
    if problem := certificates.problem(record["tls.crt"], names):
        raise UserError(f"{server / 'tls.crt'} {problem}; {_START_AGAIN}")
    return {}


def _write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(path.name.replace(".", "-") + "-partial")
    partial.touch(mode=0o600)
    partial.write_bytes(content)
    partial.rename(path)
