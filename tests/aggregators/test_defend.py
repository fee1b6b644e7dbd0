"""A run's rounds: each row's weight, a rule's memory, and the `Aggregator` object."""

import numpy as np
import pytest
import torch

from byzmarina import aggregate
from byzmarina.aggregators import RULES, Aggregator, Pipeline, Round, StatefulRule, Verdict
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError

X = np.random.default_rng(0).normal(size=(11, 40))
BY_COORDINATE = {"median", "trimmed-mean", "meamed", "bulyan"}


def everyone(rows, f=1, coordinates=None, dimension=40):
    return Round(range(len(rows)), f, 3, coordinates, dimension, len(rows))


class Tally(StatefulRule):
    def defend(self, vectors, current, state):
        seen = state.setdefault("seen", np.zeros(current.workers))
        seen[current.slots] += 1
        return Verdict(vectors.mean(axis=0) * seen.max(), scores=seen, suspects=seen.nonzero()[0])


class Careless(StatefulRule):
    def defend(self, vectors, current, state):
        state["kept"] = self.options.get("kept", np.zeros(1))
        if self.options.get("bare"):
            return vectors[0]
        return Verdict(vectors[0], self.options.get("weights"))


@pytest.mark.parametrize("pre", [[], ["arc", "nnm"], ["bucketing"]])
@pytest.mark.parametrize("rule", RULES)
def test_the_weights_rebuild_the_aggregate_which_is_that_of_a_plain_call(rule, pre):
    pre = [] if rule == "monna" else pre
    defence = Pipeline(AggregatorConfig(name=rule, pre=pre, trusted=0))
    rows, start = X * np.arange(1, 12)[:, None], np.zeros(40)
    state = {"start": start.copy()} if defence.uses_start else {}
    verdict = defence.defend(rows, everyone(rows), state)
    assert verdict.aggregate.tobytes() == defence(rows, 1, seed=3, start=start).tobytes()
    if rule in BY_COORDINATE:
        assert verdict.weights is None
    else:
        np.testing.assert_allclose(verdict.weights @ rows, verdict.aggregate, atol=1e-12)


def test_centered_clipping_starts_each_coordinate_where_it_last_ended():
    defence, state = Pipeline(AggregatorConfig(name="centered-clipping", tau=0.1)), {}
    first = defence.defend(X, everyone(X), state).aggregate
    mask = np.array([3, 7, 30])
    rows, current = X[:, mask] + 5, everyone(X, coordinates=mask)
    expected = defence(rows, 1, seed=0, start=first[mask])
    assert (defence.preview(rows, current, state) == expected).all()
    assert (defence.defend(rows, current, state).aggregate == expected).all()
    first[mask] = expected
    assert (state["start"] == first).all()


def test_a_users_rule_remembers_slots_and_a_preview_changes_nothing():
    defence, state = Pipeline(AggregatorConfig(name=f"{__name__}:Tally")), {}
    current = Round([0, 2, 5], 1, 0, None, 40, 6)
    first = defence.defend(X[:3], current, state)
    preview = defence.preview(X[:3], current, state)
    second = defence.defend(X[:3], current, state)
    assert (preview == second.aggregate).all()
    assert first.scores.tolist() == [1, 0, 1, 0, 0, 1]
    assert second.scores.tolist() == [2, 0, 2, 0, 0, 2]
    assert second.suspects == (0, 2, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"bare": 1}, "a Verdict"), ({"kept": 3}, "'kept'"), ({"weights": [1]}, "each row, 11")],
)
def test_a_users_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        Aggregator(f"{__name__}:Careless", options=options)(X)


def test_a_rule_with_a_memory_refuses_one_call_and_buckets():
    with pytest.raises(UserError, match=r"Aggregator\('recognition', byzantine=f\)"):
        aggregate(X, "recognition")
    with pytest.raises(UserError, match="bucketing would mix the slots"):
        Aggregator(pre=["bucketing"])


def test_the_object_takes_any_order_and_kind_and_drops_rows_that_are_not_finite():
    plain, shuffled = Aggregator(byzantine=1, seed=0), Aggregator(byzantine=2, seed=0)
    order = np.random.default_rng(0).permutation(12)
    for seed in range(3):
        rows = np.random.default_rng(seed).normal(size=(12, 4, 10))
        rows[11, 0, 0] = np.nan
        result = shuffled(list(torch.tensor(rows[order])), order)
        assert (result.numpy() == plain(rows[:11])).all()
        assert (shuffled.weights == np.append(plain.weights, 0)[order]).all()


@pytest.mark.parametrize(
    ("rows", "slots", "message"),
    [
        (X[:, :5], None, "had 40 numbers"),
        (X.astype(np.float32), None, "float32"),
        (X[:3], [0, 1, 1], "different number"),
        (X[:3], [0, 1], "different number"),
        (X[:3], [0, 1, -1], "whole number"),
        (X[:3], [0, 1, 10**9], "below"),
        (X[:2], None, "needs n ≥ 3"),
        (X * np.nan, None, "NaN"),
    ],
)
def test_the_object_names_bad_input_and_goes_on(rows, slots, message):
    defence, undisturbed = Aggregator(seed=0), Aggregator(seed=0)
    defence(X), undisturbed(X)
    with pytest.raises(UserError, match=message):
        defence(rows, slots)
    assert (defence(X[::-1]) == undisturbed(X[::-1])).all()
    assert (defence.scores == undisturbed.scores).all()


def test_a_state_for_other_vectors_is_refused():
    used, fresh = Aggregator(seed=0), Aggregator(seed=0)
    used(X[:, :5])
    fresh.state = used.state
    with pytest.raises(UserError, match="for vectors of 5 numbers"):
        fresh(X)
