"""Defaults that depend on other settings."""

from byzmarina.config.section import Table, merge
from byzmarina.config.task import is_network, table_defaults, task_defaults

DEMO: Table = {
    "seed": 0,
    "task": {"data": "breast-cancer", "normalize": True},
    "attack": {"name": "alie"},
}

USUAL_ROUNDS = 2000
PASSES = 50
"""A short run sends larger blocks, so that every coordinate moves this many times."""
LARGEST_ADAM_STEP = 0.03

_LOGISTIC_DEFENCE: Table = {"name": "median", "pre": ["bucketing"]}
_NETWORK_DEFENCE: Table = {"name": "caf"}
_DEFENCE_OF: dict[str, Table] = {
    "byrd-saga": {"name": "geometric-median"},
    "masked-gradient": {"name": "recognition"},
}
# A rule's error grows with the honest gradients' spread, and on a network that error widens the
# spread in turn. Clipping breaks the loop. The published methods stay as they were published.
_NETWORK_SETTINGS_OF: dict[str, Table] = {
    "masked-gradient": {"gradient_clip": 1.0, "label_offsets": True},
    "masked-momentum": {"gradient_clip": 1.0},
}
_COMPRESSOR_OF: dict[str, Table] = {
    "byz-vr-marina": {"name": "rand-k"},
    "byz-vr-marina-2": {"name": "rand-k"},
    "byz-dasha-page": {"name": "rand-k"},
    "br-diana": {"name": "rand-k"},
    "byz-ef21": {"name": "top-k"},
    "byz-ef21-momentum": {"name": "top-k"},
    "masked-gradient": {"name": "rand-k", "bits": 3},
    "masked-momentum": {"name": "rand-k", "bits": 2},
}


def dependent_defaults(given: Table) -> Table:
    """The defaults that suit `given`, a table of settings whose sections are already checked."""
    task, cluster = given.get("task", {}), given.get("cluster", {})
    network = is_network(task)
    method = given.get("method", {}).get("name", _method(given) if network else "byz-vr-marina")
    workers = cluster.get("workers", 5)
    byzantine = cluster.get("byzantine", min(max(1, workers // 5), (workers - 1) // 2))
    attacked = given.get("attack", {}).get("name", "none") != "none"
    defaults = {
        "cluster": {"byzantine": byzantine},
        "task": task_defaults(task),
        "method": {"name": method} | (_NETWORK_SETTINGS_OF.get(method, {}) if network else {}),
        "compressor": _compression(given.get("compressor", {}), method),
        "aggregator": _defence(given, method, byzantine),
        "attack": {"count": max(byzantine, 1) if attacked else 0},
    }
    if method == "masked-gradient":
        defaults = merge(defaults, _masked_gradient(given))
    return merge(defaults, table_defaults(given))


def _method(given: Table) -> str:
    """For a network. Without AdamW, a momentum on the workers is the safer choice."""
    if (
        "name" in given.get("optimizer", {})
        or given.get("aggregator", {}).get("name") == "recognition"
    ):
        return "masked-gradient"
    has_momentum = "beta" in given.get("method", {})
    return "masked-gradient" if _suits_adam(given) and not has_momentum else "masked-momentum"


def _suits_adam(given: Table) -> bool:
    """AdamW magnifies the steady push that a rule without a memory lets through.

    Nor can a step as long as those of SGD be meant for it.
    """
    aggregator, step = given.get("aggregator", {}), given.get("method", {}).get("step_size")
    rule = aggregator.get("name", "caf" if _mixes_slots(aggregator) else "recognition")
    long_step = isinstance(step, int | float) and step > LARGEST_ADAM_STEP
    return rule in ("recognition", "mean") and not long_step


def _mixes_slots(aggregator: Table) -> bool:
    return "bucket_size" in aggregator or not {"bucketing", "nnm"}.isdisjoint(
        aggregator.get("pre", [])
    )


def _defence(given: Table, method: str, byzantine: int) -> Table:
    """A rule that the user names is used as it is, with nothing added."""
    task, aggregator = given.get("task", {}), given.get("aggregator", {})
    plain = _NETWORK_DEFENCE if is_network(task) else _LOGISTIC_DEFENCE
    defence = _DEFENCE_OF.get(method, plain)
    # Where the slots' labels differ, no rule converges exactly, and a memory lowers the floor.
    skewed = task.get("partition") in ("dirichlet", "by-label") and not is_network(task)
    if skewed and method == "byz-vr-marina":
        defence = {"name": "recognition"}
    if "name" in aggregator:
        defence = {}
    elif not byzantine:
        defence = {"name": "mean"}
    elif defence["name"] == "recognition" and _mixes_slots(aggregator):
        defence = plain
    return defence | {"pre": ["bucketing"]} if "bucket_size" in aggregator else defence


def _compression(compressor: Table, method: str) -> Table:
    """So is a compressor."""
    if "name" in compressor:
        return {"bits": 8} if compressor["name"] == "quantize" else {}
    return _COMPRESSOR_OF.get(method, {})


def _masked_gradient(given: Table) -> Table:
    rounds = given.get("rounds")
    if not isinstance(rounds, int) or rounds < 1:
        rounds = USUAL_ROUNDS
    # A slot that is seldom asked has no gradients saved up for a block.
    sampled = given.get("cluster", {}).get("participation", 1) < 1
    blocks = 1 if sampled else min(max(rounds // PASSES, 1), 10)
    return {
        "method": {"schedule": "linear", "warmup": rounds // 20},
        "compressor": {"ratio": 1 / blocks},
        "optimizer": {"name": "adamw" if _suits_adam(given) else "sgd"},
    }
