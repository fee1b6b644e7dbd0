"""What a run stores: its folder, its counters and its checkpoints."""

from enum import StrEnum

FORMAT = 1
"""The version of run folders and checkpoints."""


class Status(StrEnum):
    COMPLETED = "completed"
    DIVERGED = "diverged"
    STALLED = "stalled"
    INTERRUPTED = "interrupted"

    @property
    def is_final(self) -> bool:
        """Whether resuming would change nothing."""
        return self in (Status.COMPLETED, Status.DIVERGED)

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "diverged": 3, "stalled": 4, "interrupted": 5}[self.value]
