"""Turns the `device` setting into a torch device that exists."""

import torch

from byzmarina.errors import UserError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise UserError(
            f"device = {name!r}, but torch {torch.__version__} sees {count} CUDA devices here; "
            "use 'cpu' or 'auto'"
        )
    return torch.device("cuda", index)
