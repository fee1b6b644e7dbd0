"""The studies' own tasks: three networks, and a split of Fashion-MNIST by brightness."""

import sysconfig
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from byzmarina.config import Config
from byzmarina.data.corpus import load_corpus
from byzmarina.settings import build_config
from byzmarina.tasks import TorchTask

IMAGES = "/usr/share/datasets/fashion-mnist"
WIDTH, LENGTH, SYMBOLS = 48, 32, 128


def images() -> list[TensorDataset]:
    """Fashion-MNIST's training and test sets, standardised as for the built-in networks."""
    corpus = load_corpus(build_config({"task": {"name": "mlp", "data": IMAGES}}))
    return [
        TensorDataset(
            torch.from_numpy(part.dense(np.arange(len(part)), np.float32)),
            torch.from_numpy(part.targets),
        )
        for part in (corpus.train, corpus.test)
        if part
    ]


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def mlp() -> TorchTask:
    """The built-in `mlp` again, for plain_pytorch.py."""
    return TorchTask(perceptron(), nn.CrossEntropyLoss(), *images())


def brightness(config: Config) -> TorchTask:
    """Each honest slot holds one band of every class, from the darkest to the brightest."""
    train, test = images()
    pixels, labels = train.tensors
    order = pixels.mean(dim=1).argsort()
    bands = [order[labels[order] == label].tensor_split(config.honest) for label in range(10)]

    def site(slot: int) -> TensorDataset:
        # An attacker's data is that of a site in the middle.
        band = slot if slot < config.honest else slot - (config.honest + config.attack.count) // 2
        return TensorDataset(*train[torch.cat([parts[band] for parts in bands])])

    return TorchTask(perceptron(), nn.CrossEntropyLoss(), site, test)


def batch_norm() -> TorchTask:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 28, 28))]
    for inputs, outputs, side in [(1, 16, 5), (16, 32, 3)]:
        convolution = nn.Conv2d(inputs, outputs, side, stride=2, padding=side // 2)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    return TorchTask(model, nn.CrossEntropyLoss(), *images())


def wide_cnn() -> TorchTask:
    """A CNN of a usual size for these images, to which no default was fitted."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 28, 28))]
    for inputs, outputs in [(1, 32), (32, 64)]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.Linear(64 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)
    return TorchTask(nn.Sequential(*layers, nn.Flatten(), *head), nn.CrossEntropyLoss(), *images())


class Transformer(nn.Module):
    """Two causal layers that predict the next character."""

    def __init__(self) -> None:
        super().__init__()
        self.symbols, self.places = nn.Embedding(SYMBOLS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.symbols(text) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, text.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits.mT


def transformer() -> TorchTask:
    """The text is the first 3 MB of Python's standard library, so it varies with the version."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = bytearray(b"".join(file.read_bytes() for file in files)[:3_000_000])
    lines = (torch.frombuffer(source, dtype=torch.uint8).long() % SYMBOLS).unfold(
        0, LENGTH + 1, LENGTH
    )
    held_out = torch.arange(len(lines)) % 50 == 0
    train, test = (
        TensorDataset(part[:, :-1], part[:, 1:]) for part in (lines[~held_out], lines[held_out])
    )
    return TorchTask(Transformer(), nn.CrossEntropyLoss(), train, test)
