"""`recognition` on made-up rounds, in which the truth is known."""

from functools import partial

import numpy as np
import pytest
import torch
from splitting import split_finely

from byzmarina import aggregators
from byzmarina.aggregators import Pipeline, Round, detectors
from byzmarina.aggregators.device import DeviceRows
from byzmarina.aggregators.recognition import exposure
from byzmarina.aggregators.reputation import Peers, Reputation
from byzmarina.config import AggregatorConfig

Aggregator = partial(aggregators.Aggregator, seed=0)
DEFENCE = Pipeline(AggregatorConfig(name="recognition"))
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def rounds(count, push=0.0, n=10, f=2, d=500, dtype=np.float64, seed=0):
    """Unit noise about zero. The last f rows also carry `push` in every coordinate."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        rows = rng.normal(size=(n, d))
        rows[n - f :] += push
        yield rows.astype(dtype)


def test_a_push_within_the_noise_is_named_and_removed_where_caf_lets_it_in():
    defence, caf = Aggregator(byzantine=2), Aggregator("caf", 2)
    results = np.array([(defence(rows), caf(rows)) for rows in rounds(150, 0.25, d=1000)])
    ours, theirs = results[75:].mean(axis=(0, 2))
    assert defence.suspects == (8, 9)
    assert abs(ours) < 0.005 < 0.04 < theirs


def test_the_score_estimates_the_length_of_the_bias_in_units_of_the_noise():
    defence = Aggregator(byzantine=1)
    for rows in rounds(300, 0.4, n=30, f=1, d=100):
        defence(rows)
    # The bias has length 4, and a unit normal's mean absolute value is 0.8.
    assert defence.scores[-1] == pytest.approx(4 / 0.8, rel=0.25)
    assert defence.scores[:-1].max() < 1


@pytest.mark.parametrize("seed", range(3))
def test_sites_that_differ_alike_are_not_named_and_the_result_is_near_their_mean(seed):
    rng, defence = np.random.default_rng(seed), Aggregator(byzantine=2)
    biases = 0.3 * rng.normal(size=(10, 500))
    for rows in rounds(100, seed=seed + 10):
        defence(rows + biases)
        assert defence.suspects == ()
    np.testing.assert_allclose(defence.weights, 0.1, atol=0.02)


def test_it_works_under_masks_with_slots_that_are_absent_late_or_returning():
    rng, state = np.random.default_rng(0), {}
    for number, rows in enumerate(rounds(240, 0.5, d=1200)):
        mask = np.sort(rng.choice(1200, 400, replace=False))
        away = {rng.integers(8), 8 if number < 80 else 9 if 120 < number < 230 else None}
        slots = [slot for slot in range(10) if slot not in away]
        current = Round(slots, 2, 0, mask, 1200, 10)
        verdict = DEFENCE.defend(rows[slots][:, mask], current, state)
        if number in (79, 229):
            assert verdict.suspects == ((9,) if number == 79 else (8, 9))
    assert verdict.weights[-2:].max() < 0.01
    assert all(array.flags.c_contiguous and array.ndim for array in state.values())


def test_four_slots_that_push_one_way_score_twice_their_own_part():
    together, apart = Aggregator(byzantine=4), Aggregator(byzantine=4)
    signs = np.random.default_rng(1).choice([-1, 1], (4, 500))
    for rows in rounds(150, n=16):
        together(np.vstack([rows[:12], rows[12:] + 0.2 * signs[0]]))
        apart(np.vstack([rows[:12], rows[12:] + 0.2 * signs]))
    np.testing.assert_allclose(together.scores[12:] / together.state["alone"][12:], 2, rtol=0.15)
    np.testing.assert_allclose(apart.scores[12:] / apart.state["alone"][12:], 1, rtol=0.15)


def test_copying_an_honest_slot_does_not_get_it_named():
    defence, biases = Aggregator(byzantine=7), np.random.default_rng(1).normal(0, 0.3, (20, 500))
    for rows in rounds(150, n=20):
        rows += biases
        rows[14:] = rows[0]
        defence(rows)
        assert 0 not in defence.suspects


def test_noise_where_honest_rows_are_quiet_costs_weight():
    defence, quiet = Aggregator(byzantine=2), np.arange(500) % 2
    for rows in rounds(100):
        rows[:8] *= 1 - 0.9 * quiet
        rows[8:] *= 0.7
        defence(rows)
    assert defence.weights[8:].max() < 0.4 * defence.weights[:8].min()


def test_a_push_that_turns_faster_than_a_detector_learns_costs_weight():
    defence, rng, push = Aggregator(byzantine=2), np.random.default_rng(1), np.zeros(500)
    for rows in rounds(300):
        push = 0.9 * push + 0.3 * rng.normal(size=500)
        if seen := exposure(defence.state, None):
            own = seen.directions[9]
            push -= own * (own @ push) / (own @ own)
        rows[8:] = push
        defence(rows)
    assert defence.scores[8:].max() < defence.state["threshold"]
    assert defence.weights[8:].max() < 0.3 * defence.weights[:8].min()


def test_a_push_on_a_few_coordinates_cannot_hide_in_the_variance_that_it_causes():
    defence = Aggregator(byzantine=2)
    for number, rows in enumerate(rounds(200, d=4000)):
        rows[8:] = 0
        rows[8:, :4] = 20 * (-1) ** (number // 25)
        defence(rows)
    plain, whitened = defence.state["persistence"][9, :, 0]
    assert whitened < 1 < 4 < plain
    assert defence.weights[8:].max() < 0.3 * defence.weights[:8].min()


@pytest.mark.parametrize("blocks", [1, 4])
def test_persistence_is_that_of_the_whole_rows_although_they_are_sketched(blocks):
    state, bias = {}, 0.1
    for number, rows in enumerate(rounds(100 * blocks, bias, f=1, d=12_000 // blocks)):
        mask = np.arange(number % blocks, 12_000, blocks) if blocks > 1 else None
        DEFENCE.defend(rows, Round(range(10), 1, 0, mask, 12_000, 10), state)
    # A sum that fades by r a pass holds 1/2r of the noise's energy, and 1/r² of a bias's.
    fading = -np.log(1 - 0.03)
    np.testing.assert_allclose(state["persistence"][:9], 1, atol=0.2)
    pushed = bias**2 * 2 / fading * np.expm1(-100 * fading) ** 2
    # The slot's share of the centre falls from a tenth to nothing, and its deviation grows so.
    at_full_weight, without_weight = 1 + 0.9 * pushed, (10 / 9 + pushed) / (8 / 9)
    assert at_full_weight < state["persistence"][9, :, 1].min()
    assert state["persistence"][9, :, 1].max() < without_weight


def test_the_sketches_secret_is_drawn_unless_a_seed_is_given():
    defences = [aggregators.Aggregator(), aggregators.Aggregator(), Aggregator(), Aggregator()]
    for defence in defences:
        defence(next(rounds(1)))
    assert len({defence.state["recent"].tobytes() for defence in defences}) == 3


def test_a_suspect_stays_one_long_after_it_has_stopped():
    defence = Aggregator(byzantine=2)
    for rows in [*rounds(50, 1.0), *rounds(500, seed=1)]:
        defence(rows)
    assert defence.suspects == (8, 9)
    assert defence.weights[8:].max() < 0.06


def test_a_slot_far_beyond_the_mark_keeps_no_weight_to_teach_with():
    rng, defence = np.random.default_rng(1), Aggregator(byzantine=2)
    biases = 0.15 * rng.normal(size=(10, 500))
    for rows in rounds(100, 0.7):
        defence(rows + biases)
    excess = defence.scores[8:] / defence.scores[:8].max()
    assert (excess > 4).all() and (excess < 8).all()
    assert defence.weights[8:].max() < 1e-4


@pytest.mark.parametrize(("usual", "is_cut_off"), [(3.0, True), (30.0, False)])
def test_the_more_sites_differ_the_later_a_slot_is_cut_off(usual, is_cut_off):
    reputation = Reputation(state := {}, 10)
    state["scores"][:] = [usual] * 9 + [6 * 1.15 * usual]
    trust = reputation.trust(Peers(np.arange(10), 2))
    assert (trust[:9] == 1).all()
    assert trust[9] < 1e-3 if is_cut_off else trust[9] == pytest.approx(1 / 6)


@pytest.mark.parametrize(("figure", "power"), [("energy", 2), ("persistence", 1)])
@pytest.mark.parametrize(("threshold", "leeway"), [(3, 1), (25, 1), (30, 2), (90, 3)])
def test_the_more_sites_differ_the_longer_and_steadier_a_row_may_be(
    figure, power, threshold, leeway
):
    reputation = Reputation(state := {}, 10)
    state["scores"][:] = threshold / 1.15
    state[figure][:] = 1 / 1.15
    state[figure][9] = 6
    trust = reputation.trust(Peers(np.arange(10), 2))
    np.testing.assert_allclose(trust, [1] * 9 + [(leeway / 6) ** power])


def test_rows_of_about_one_length_are_not_clipped_but_a_long_one_is():
    rows = next(rounds(1, d=200))
    np.testing.assert_allclose(Aggregator(byzantine=2)(rows), rows.mean(axis=0), atol=1e-12)
    rows[0] *= 10
    (defence := Aggregator(byzantine=2))(rows)
    assert defence.weights[0] == pytest.approx(0.0125, rel=0.2)


def test_a_push_counts_in_full_only_once_the_first_passes_are_over():
    def score_of_three_pushes(after):
        defence = Aggregator(byzantine=2)
        for rows in [*rounds(after), *rounds(3, 1.0, seed=1)]:
            defence(rows)
        return defence.scores[8:].mean()

    assert 0.3 < score_of_three_pushes(after=0) / score_of_three_pushes(after=4) < 0.7


def test_known_attackers_have_no_weight_even_in_a_sample_that_they_fill():
    rng, state = np.random.default_rng(0), {}
    for rows in rounds(300, 1.0, n=20, f=4, d=200):
        slots = np.sort(rng.choice(20, 9, replace=False))
        verdict = DEFENCE.defend(rows[slots], Round(slots, 4, 0, None, 200, 20, 4), state)
    assert verdict.suspects == (16, 17, 18, 19)
    most = DEFENCE.defend(rows[15:], Round(range(15, 20), 2, 0, None, 200, 20, 4), state)
    assert most.weights.tolist() == [1, 0, 0, 0, 0]
    assert (most.aggregate == rows[15]).all()
    only = DEFENCE.defend(rows[16:], Round(range(16, 20), 1, 0, None, 200, 20, 4), state)
    assert not only.aggregate.any()


def test_an_ally_that_sends_nonsense_does_not_restore_a_slots_weight():
    defence = Aggregator(byzantine=2)
    for rows in rounds(60, 1.0):
        defence(rows)
    rows[9] = np.nan
    defence(rows)
    assert defence.weights[8] < 1e-3


def test_at_most_f_slots_are_ever_named_and_with_none_to_distrust_it_is_the_mean():
    one, none = Aggregator(byzantine=1), Aggregator(byzantine=0)
    for rows in rounds(60):
        rows[7:] += np.array([[1], [-1], [3]])
        one(rows)
        np.testing.assert_allclose(none(rows), rows.mean(axis=0), atol=1e-12)
        assert len(one.suspects) <= 1
        assert none.suspects == ()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 100), (np.float64, 900)])
def test_neither_the_scale_nor_the_origin_matters(dtype, power):
    plain, large, small, moved = (Aggregator(byzantine=2) for _ in range(4))
    for rows in rounds(30, 0.5, dtype=dtype):
        result, factor = plain(rows), dtype(2.0**power)
        np.testing.assert_allclose(large(rows * factor) / factor, result, atol=1e-3)
        np.testing.assert_allclose(small(rows / factor) * factor, result, atol=1e-3)
        np.testing.assert_allclose(moved(rows + 100) - 100, result, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_rows_are_named_and_rows_without_a_spread_leave_the_memory_sound(dtype):
    defence, limits = Aggregator(byzantine=2), np.finfo(dtype)
    for number, rows in enumerate(rounds(60, dtype=dtype)):
        if number % 10 == 3:
            rows[:8] = rows[0]
        elif number % 10 == 6:
            rows *= limits.smallest_subnormal * 8
        rows[8:] = [[limits.max], [limits.min]]
        result = defence(rows)
        assert np.abs(result).max() <= 2 * np.abs(rows[:8]).max()
        assert number % 10 != 3 or (result == rows[0]).all()
    assert defence.suspects == (8, 9)
    assert all(np.isfinite(array).all() for array in defence.state.values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n", "f", "d"), [(1, 0, 3), (2, 0, 3), (3, 1, 1), (40, 19, 2)])
def test_the_smallest_clusters_and_vectors_stay_finite(n, f, d):
    defence = Aggregator(byzantine=f)
    for rows in rounds(100, n=n, f=f, d=d):
        assert np.abs(defence(rows)).max() <= np.abs(rows).max()
    assert np.abs(defence.state["detectors"]).max() < 1e3


def test_a_preview_changes_nothing_and_a_copy_of_the_state_goes_on_alike():
    state, current = {}, Round(range(10), 2, 0, None, 500, 10)
    for rows in rounds(20, 0.5):
        saved = {name: array.copy() for name, array in state.items()}
        preview = DEFENCE.preview(rows, current, state)
        assert (DEFENCE.defend(rows, current, state).aggregate == preview).all()
        DEFENCE.defend(rows, current, saved)
        assert all((saved[name] == state[name]).all() for name in state)


def test_the_exposure_predicts_the_score():
    defence, predicted = Aggregator(byzantine=2), []
    assert exposure(defence.state, None) is None
    for rows in rounds(200, 0.3, f=1):
        if seen := exposure(defence.state, None):
            products = 7 * rows @ seen.directions[9]
            responses = products - np.median(products[:9])
            spread = np.sort(np.abs(responses[:9]))[:7].mean()
            predicted.append(responses[9] / max(seen.spreads[9], spread))
        defence(7 * rows)
    assert np.mean(predicted[-50:]) == pytest.approx(defence.scores[9], rel=0.2)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("masked", [False, True])
def test_the_torch_backend_agrees_with_the_kernels(masked, where, monkeypatch):
    split_finely(monkeypatch)
    monkeypatch.setattr(detectors, "DEVICE_PIECE", 9000)
    host, device = {}, {}
    for number, rows in enumerate(rounds(8, 0.3, n=7, d=5001)):
        slots = [slot for slot in range(7) if slot != number]
        mask = np.arange(number % 2, 5001, 2) if masked else None
        current = Round(slots, 2, 0, mask, 5001, 7)
        rows = np.ascontiguousarray(rows[slots][:, current.columns])
        expected = DEFENCE.defend(rows, current, host)
        tensor = DeviceRows(torch.tensor(rows, device=where))
        verdict = DEFENCE.judge(tensor, current, device, learn=True)
        np.testing.assert_allclose(verdict.aggregate.cpu(), expected.aggregate, atol=1e-8)
        np.testing.assert_allclose(verdict.scores, expected.scores, atol=1e-8)
        np.testing.assert_allclose(device["persistence"], host["persistence"], atol=1e-8)
    assert device["detectors"].device.type == where
    np.testing.assert_allclose(device["detectors"].cpu(), host["detectors"], atol=1e-10)
