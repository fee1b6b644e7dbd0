"""The formulas of the attacks that add up over rounds."""

from dataclasses import replace

import numpy as np
import pytest

from byzmarina.attacks import View, make_attack
from byzmarina.config import AttackConfig
from byzmarina.exposure import Exposure

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
HONEST, OWN, MODEL = RNG.normal(size=(5, 400)) + 1, RNG.normal(size=(2, 400)), RNG.normal(size=400)
MEAN = HONEST.mean(axis=0)
RADIUS = np.median(np.linalg.norm(HONEST - MEAN, axis=1))
ONES = np.full(400, 1 / 20)
VIEW = View(
    1, 400, float, HONEST, range(5), None, 400, 0, lambda vector: MEAN, range(5, 7), MODEL, OWN
)
SCORES = np.full(7, 1.9)
DEVIATIONS = np.linspace(0.5, 2, 400)
DETECTORS = Exposure(
    RNG.normal(size=(7, 400)) + 1, np.arange(1.0, 8), SCORES, 2.0, DEVIATIONS, np.ones(7), 1.0
)
WATCHED = replace(VIEW, detectors=lambda: DETECTORS)


def make(name, **settings):
    return make_attack(AttackConfig(name=name, count=2, **settings), 7, 2)


def rows(name, view=VIEW, **settings):
    return np.broadcast_to(make(name, **settings).craft(view), (2, view.size))


def of(honest):
    honest = np.array(honest, float)
    size = honest.shape[1]
    return replace(VIEW, honest=honest, size=size, dimension=size, defence=lambda _: honest[0])


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("level", {}, 0.3 * np.sqrt(np.mean(HONEST**2))),
        ("drift", {}, MEAN + 0.3 * RADIUS * ONES),
        ("drift", {"direction": "weights"}, MEAN + 0.3 * RADIUS * MODEL / np.linalg.norm(MODEL)),
        ("insider", {}, OWN + 0.3 * RADIUS * ONES),
        ("one-sided-alie", {}, MEAN - 0.3 * HONEST.std(axis=0, ddof=1)),
        ("scaled-backdoor", {}, 0.3 * OWN),
        ("evader", {}, MEAN + 0.3 * RADIUS * ONES),
    ],
)
def test_formulas(name, settings, expected):
    crafted = rows(name, strength=0.3, **settings)
    np.testing.assert_allclose(crafted, np.broadcast_to(expected, crafted.shape))


def test_random_signs_belong_to_the_models_coordinates():
    whole = np.sign(rows("drift", direction="signs")[0] - MEAN)
    assert 160 < (whole > 0).sum() < 240
    some = np.array([3, 50, 51, 200, 399])
    masked = replace(VIEW, round=9, seed=9, size=5, honest=HONEST[:, some], coordinates=some)
    assert (np.sign(rows("drift", masked, direction="signs")[0] - MEAN[some]) == whole[some]).all()


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("bursts", "110011", "110011"),
        ("sleeper", "001111", "001111"),
        ("turns", "110011", "001100"),
    ],
)
def test_who_pushes_in_which_round(name, first, second):
    rounds = [rows(name, replace(VIEW, round=number), period=2) for number in range(1, 7)]
    pushed = (abs(np.array(rounds) - MEAN).max(axis=2) > 1e-9).astype(int)
    assert ["".join(map(str, column)) for column in pushed.T] == [first, second]


def test_veering_changes_its_direction_each_period():
    one, two, three = (rows("veering", replace(VIEW, round=r), period=2)[0] for r in (1, 2, 3))
    assert (one == two).all()
    assert 160 < (one != three).sum() < 240


def test_fang_by_hand():
    seen = of([[1, -1, -2, 2, 1], [3, 3, -4, -4, -1]])
    assert rows("fang", seen)[0].tolist() == [0.5, -2, -1, 4, 0]


def test_hidra_stays_just_under_the_honest_top_variance_in_each_chunk():
    honest = np.random.default_rng(1).normal(size=(5, 1500)) * np.repeat([1, 9], [1000, 500])
    sent = rows("hidra", of(honest))
    for chunk in (slice(1000), slice(1000, None)):
        mean = honest[:, chunk].mean(axis=0)
        along = np.vstack([honest, sent])[:, chunk] @ mean / np.linalg.norm(mean)
        top = np.linalg.svd(honest[:, chunk] - mean, compute_uv=False)[0] ** 2 / 5
        assert along[-1] < along[:5].mean()
        assert 0.7 * top < along.var() <= top


def test_rop_leaves_the_last_aggregate_at_a_right_angle():
    attack = make("rop", strength=0.5)
    attack.craft(VIEW)
    later = replace(VIEW, round=2, honest=HONEST + MODEL)
    push = attack.craft(later) - MEAN
    assert np.linalg.norm(push) == pytest.approx(0.5 * RADIUS)
    assert push @ (MEAN + 0.1 * MODEL) == pytest.approx(0, abs=1e-9)
    assert push.sum() > 0


@pytest.mark.parametrize(("speed", "factor"), [(1, 8), (-1, 8 * 0.7**2)])
def test_poisoned_fl_backs_off_unless_the_model_follows(speed, factor):
    attack = make("poisoned-fl")
    attack.craft(VIEW)
    first = attack.craft(replace(VIEW, round=2))
    np.testing.assert_allclose(abs(first), 8 * abs(MEAN))
    for number in range(3, 103):
        moved = MODEL - speed * number * np.sign(first)
        sent = attack.craft(replace(VIEW, round=number, model=moved))
    assert (np.sign(sent) == np.sign(first)).all()
    assert np.linalg.norm(sent) == pytest.approx(factor * np.linalg.norm(MEAN))


def test_the_hidden_backdoor_keeps_to_the_little_used_half():
    honest = HONEST * np.resize([1, 100], 400)
    sent = rows("hidden-backdoor", of(honest))
    assert (sent[:, ::2] == OWN[:, ::2]).all()
    assert (sent[:, 1::2] == honest.mean(axis=0)[1::2]).all()


def standings(sent):
    """Each detector's response to each row, above the honest median and in its own unit."""
    middle = np.median(HONEST @ DETECTORS.directions.T, axis=0)
    return (sent @ DETECTORS.directions.T - middle) / DETECTORS.spreads


@pytest.mark.parametrize("name", ["evader", "inside-evader"])
def test_evaders_stop_just_under_the_threshold_and_otherwise_change_nothing(name):
    own = np.diag(standings(rows(name, WATCHED, strength=5.0))[:, 5:])
    np.testing.assert_allclose(own, 0.95 * DETECTORS.threshold)
    assert (rows(name, WATCHED, strength=-5.0) == rows(name, strength=-5.0)).all()


def test_the_reversal_opposes_the_running_mean_of_the_honest_rows():
    attack, later = make("reversal", period=4, strength=0.5), replace(VIEW, honest=HONEST + MODEL)
    attack.craft(VIEW)
    recent = 0.75 * MEAN + (MEAN + MODEL)
    expected = MEAN + MODEL - 0.5 * RADIUS * recent / np.linalg.norm(recent)
    np.testing.assert_allclose(np.broadcast_to(attack.craft(later), (2, 400))[1], expected)


@pytest.mark.parametrize("leeway", [1, 3])
def test_the_decoys_cancel_and_keep_to_the_length_allowed(leeway):
    seen = DETECTORS._replace(threshold=1e6, energies=np.full(7, leeway), leeway=leeway)
    lenient = replace(VIEW, detectors=lambda: seen)
    offsets = rows("decoy", lenient, strength=0.3) - MEAN
    np.testing.assert_allclose(offsets.mean(axis=0), offsets.mean(), rtol=0.3)
    assert offsets.mean() > 0.25 * RADIUS * ONES[0]
    longest = np.linalg.norm((HONEST - MEAN) / DEVIATIONS, axis=1).max()
    np.testing.assert_allclose(
        np.linalg.norm(offsets / DEVIATIONS, axis=1), 1.1 * leeway**0.5 * longest, rtol=0.05
    )


def test_framing_calms_the_victims_detectors_and_excites_the_others():
    sent = rows("framing", WATCHED)
    assert standings(sent)[:, :2] == pytest.approx(np.zeros((2, 2)), abs=1e-9)
    assert (abs(np.diff(standings(sent)[:, 2:5], axis=0)) > 10).all()
    assert (sent - MEAN) @ DETECTORS.directions[5:].T == pytest.approx(np.zeros((2, 2)), abs=1e-9)


def test_constant_rows_give_finite_vectors():
    for name in ("drift", "level", "fang", "hidra", "rop", "poisoned-fl", "decoy", "framing"):
        assert not rows(name, of(np.zeros((1, 3)))).any()
