"""Label offsets: workers whose labels are skewed in different ways come to share one optimum."""

import numpy as np

from byzmarina.arrays import Floats, Indices


def label_offsets(own: Indices, everyones: Indices, classes: int) -> Floats:
    """For each class, the log of its frequency in `own` less that of its frequency in `everyones`.

    Added to the logits in a worker's loss, they leave the model to learn the common frequencies.
    `own` is mixed with the common labels: by as many samples as there are classes, and by more if
    it has few classes, since the offsets alone would then answer its samples and it would teach
    nothing.
    """
    frequencies = np.bincount(own, minlength=classes) / len(own)
    common = np.bincount(everyones, minlength=classes) / len(everyones)
    relative = np.divide(frequencies, common, out=np.ones(classes), where=common > 0)
    chance_of_one_label = float(frequencies @ frequencies)
    share = max(classes / (len(own) + classes), chance_of_one_label**4)
    offsets: Floats = np.log(share + (1 - share) * relative)
    return offsets
