"""The built-in networks, on the files that the settings name."""

import math
from itertools import pairwise

import numpy as np
from torch import nn

from byzmarina.config import MAX_DIMENSION, Config
from byzmarina.data.corpus import Corpus, load_corpus
from byzmarina.data.samples import Samples
from byzmarina.data.schema import Schema
from byzmarina.errors import UserError
from byzmarina.tasks.network.blame import Blame
from byzmarina.tasks.network.sources import FileSource, Source
from byzmarina.tasks.network.task import Data, NetworkTask
from byzmarina.tasks.spec import TorchTask

# Sparse rows wider than this reach the MLP's first layer as they are.
_DENSE_WIDTH = 10_000
_SMALLEST_SIDE = 8


def mlp(features: int, hidden: list[int], classes: int) -> nn.Sequential:
    widths = list(pairwise([features, *hidden, classes]))
    if (size := sum((inputs + 1) * outputs for inputs, outputs in widths)) > MAX_DIMENSION:
        raise UserError(
            f"task.hidden = {hidden} on {features:,} features makes {size:,} parameters, "
            f"above the limit of {MAX_DIMENSION:,}"
        )
    layers = [layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(image: tuple[int, ...], classes: int) -> nn.Sequential:
    """Strided convolutions, which cost a CPU far less than pooling, then two linear layers."""
    channels, *sides = image
    layers: list[nn.Module] = []
    while len(layers) < 4 or max(sides) > _SMALLEST_SIDE:
        width, kernel = (32, 3) if layers else (16, 5)
        layers += [nn.Conv2d(channels, width, kernel, stride=2, padding=kernel // 2), nn.ReLU()]
        channels, sides = width, [(side + 1) // 2 for side in sides]
    return nn.Sequential(*layers, nn.Flatten(), *mlp(channels * math.prod(sides), [32], classes))


def built_in_task(config: Config) -> NetworkTask:
    corpus, settings = load_corpus(config), config.task
    schema, classes = corpus.schema, len(corpus.schema.labels)
    is_mlp = settings.name == "mlp"
    shape = (schema.width,) if is_mlp else _image_shape(schema)
    data = file_data(corpus, shape, settings.dtype, keep_sparse=is_mlp)

    def build() -> TorchTask:
        model = mlp(schema.width, settings.hidden, classes) if is_mlp else cnn(shape, classes)
        return TorchTask(model, nn.functional.cross_entropy)

    return NetworkTask(config, build, lambda _: data, Blame(settings.name), seeded=False)


def file_data(
    corpus: Corpus, shape: tuple[int, ...], dtype: str, *, keep_sparse: bool = False
) -> Data:
    def source(samples: Samples) -> Source:
        wide = not isinstance(samples.stored, np.ndarray) and corpus.schema.width > _DENSE_WIDTH
        return FileSource(samples, None if keep_sparse and wide else shape, dtype)

    return Data(
        (lambda slot: source(corpus.private(slot)))
        if corpus.train is None
        else source(corpus.train),
        lambda: None if corpus.test is None else source(corpus.test),
    )


def _image_shape(schema: Schema) -> tuple[int, ...]:
    if schema.image:
        return schema.image
    for channels in (1, 3):
        side = math.isqrt(schema.width // channels)
        if channels * side * side == schema.width:
            return channels, side, side
    raise UserError(
        f"task.name = 'cnn' needs images, but {schema.width} features make no square one; "
        "use 'mlp', or an npz file of shape (samples, height, width)"
    )
