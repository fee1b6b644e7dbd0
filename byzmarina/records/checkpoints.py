"""Atomic, checksummed and versioned checkpoints, for the server and for workers."""

import json
import logging
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from byzmarina.errors import UserError
from byzmarina.records import FORMAT
from byzmarina.records.atomic import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """One party's state after a round."""

    round: int
    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]
    format: int = FORMAT


class Checkpoints:
    """A folder of safetensors files, one a saved round."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def rounds(self) -> list[int]:
        names = (
            path.stem.removeprefix("round-") for path in self.folder.glob("round-*.safetensors")
        )
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, checkpoint: Checkpoint) -> bool:
        """Returns whether it worked. A failure leaves the earlier checkpoints as they were."""
        facts = json.dumps(checkpoint.facts)
        checksum = _checksum(checkpoint.arrays, facts)
        header = {"format": str(FORMAT), "facts": facts, "checksum": checksum}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._path(checkpoint.round)) as draft:
                save_file(checkpoint.arrays, draft, header)
                # It holds the secret from which coins, masks or samples derive.
                draft.chmod(0o600)
        except (OSError, SafetensorError) as error:
            log.warning("cannot write a checkpoint in %s: %s", self.folder, error)
            return False
        return True

    def keep_only(self, rounds: Iterable[int]) -> None:
        for number in set(self.rounds()).difference(rounds):
            self._path(number).unlink(missing_ok=True)

    def load(self, round_number: int) -> Checkpoint | None:
        """None if the checkpoint is missing or damaged."""
        path = self._path(round_number)
        if not path.exists():
            return None
        try:
            with safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call,unused-ignore]
                header = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, facts = int(header["format"]), header["facts"]
            whole = header["checksum"] == _checksum(arrays, facts)
        except OSError, SafetensorError, KeyError, ValueError, TypeError:
            version, whole = FORMAT, False
        if version > FORMAT:
            raise UserError(
                f"{path} has format {version}, but this byzmarina reads up to {FORMAT}; upgrade it"
            )
        if not whole:
            log.warning("%s is damaged or unreadable, and was passed over", path)
            return None
        return Checkpoint(round_number, arrays, json.loads(facts), version)

    def latest(self, up_to: float = math.inf) -> Checkpoint | None:
        """The newest checkpoint that is not damaged, of that round or an earlier one."""
        rounds = (number for number in reversed(self.rounds()) if number <= up_to)
        return next(filter(None, map(self.load, rounds)), None)

    def _path(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number:09d}.safetensors"


def _checksum(arrays: dict[str, NDArray[Any]], facts: str) -> str:
    value = zlib.crc32(facts.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value)
        value = zlib.crc32(array.data, value)
    return f"{value:08x}"
