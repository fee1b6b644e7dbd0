"""A masked step overwrites the model, except where somebody still reads it."""

import tracemalloc

import numpy as np
import pytest

from byzmarina.methods import Call, make_method
from byzmarina.tasks import make_task
from byzmarina.training.replica import Overflow, Replica, Step
from runs import config

D = 200_000
IDLE = f"task.name=benchmarks.idle:Plain task.options.dimension={D} task.normalize=false"


def masked(name="masked-gradient", *more):
    settings = config(
        IDLE, f"method.name={name} compressor.name=rand-k compressor.ratio=0.01", *more
    )
    return make_method(settings, make_task(settings))


def step(method, number, value=1.0):
    call = Call(number, 0, *method.draw(b"", number, 1))
    encoding = method.downlink(call)
    return Step(call, encoding.codec.encode(np.full(encoding.count, value, "f4"), None), 2.0)


def test_a_step_takes_memory_for_what_was_sent_alone():
    method, first = masked(), np.zeros(D, "f4")
    replica = Replica.starting_at(first, method).after(step(method, 1), method)
    second = step(method, 2)
    tracemalloc.start()
    replica = replica.after(second, method, checked=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < first.nbytes / 10
    assert replica.x[:3].tolist() == [-2, -2, 0] and replica.x.sum() == -4 * D / 100
    assert not first.any()


@pytest.mark.parametrize("name", ["masked-gradient", "masked-momentum", "sgd"])
def test_a_model_that_may_have_been_kept_stays_as_it_was(name):
    method = masked(name)
    replica = Replica.starting_at(np.zeros(D, "f4"), method).after(step(method, 1), method)
    kept = replica.shared().x if name == "masked-gradient" else replica.x
    before = kept.copy()
    assert (replica.after(step(method, 2), method).x != before).any()
    assert (kept == before).all()


def test_a_step_that_overflows_is_not_taken():
    method = masked("masked-gradient", "method.weight_decay=0.25")
    replica = Replica.starting_at(np.ones(D, "f4"), method).after(step(method, 1), method)
    assert replica.x[:2].tolist() == [-1.5, 0.5]
    with pytest.raises(Overflow), np.errstate(over="ignore"):
        replica.after(step(method, 2, 3e38), method, checked=True)
    assert replica.x[:2].tolist() == [-1.5, 0.5]
