"""What a run stores: its folder, its counters and its checkpoints."""

from enum import StrEnum

FORMAT = 2
"""The version of run folders and checkpoints."""
WORKER_STATE = "runs/worker-state"
"""Where a worker keeps its checkpoints, unless it is told."""


class Status(StrEnum):
    """How a run ended."""

    COMPLETED = "completed"
    DIVERGED = "diverged"
    STALLED = "stalled"
    INTERRUPTED = "interrupted"
    ABANDONED = "abandoned"
    """Of a worker alone: its server was gone for `cluster.server_timeout`."""
    DISMISSED = "dismissed"
    """Of a worker alone: its slot was removed or expelled."""

    @property
    def is_final(self) -> bool:
        """Whether resuming would change nothing."""
        return self in (Status.COMPLETED, Status.DIVERGED)

    @property
    def exit_code(self) -> int:
        return {
            "completed": 0,
            "diverged": 3,
            "stalled": 4,
            "interrupted": 5,
            "abandoned": 7,
            "dismissed": 8,
        }[self.value]
