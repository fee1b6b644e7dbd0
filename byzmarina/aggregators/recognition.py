"""The rule that remembers each slot, and lowers the weight of those that keep pushing one way."""

import numpy as np

from byzmarina.aggregators.base import Round, StatefulRule, Verdict
from byzmarina.aggregators.detectors import Detectors, DeviceDetectors, HostDetectors
from byzmarina.aggregators.frame import Frame
from byzmarina.aggregators.kernels.distance import UNIT
from byzmarina.aggregators.reputation import LATEST_KNEE, NAMED, Peers, Reputation, leeway
from byzmarina.aggregators.rows import Mix, Rows
from byzmarina.aggregators.spectral import filtered_weights
from byzmarina.arrays import Array, Floats, Indices, Mask, State, index, namespace, take
from byzmarina.errors import UserError
from byzmarina.exposure import Exposure

SLACK = 1.25
"""Rows are clipped at this many times the radius that holds n − f of them.

Without it the f longest are cut in every round, and those are the batches with most to teach.
"""
VARIANCE_RATE, FASTEST_VARIANCE_RATE = 0.02, 0.2
"""How much of a round goes into the running variance, if it has every coordinate, and at most."""
VARIANCE_FLOOR = 0.01
"""Added to each coordinate's variance, of which the mean is about 1."""


class Recognition(StatefulRule):
    """Learns a linear detector for each slot, and distrusts those that it recognises too well.

    docs/recognition.md gives the steps and their reasons. Needs 2f < n.
    """

    commutes_with_translation = True
    pairwise = True
    kept_vectors = ("variance", "detectors")

    def judge(self, rows: Rows, current: Round, state: State, *, learn: bool) -> Verdict:
        reputation = Reputation(state if learn else dict(state), current.workers)
        slots, f = np.array(current.slots, np.intp), current.byzantine
        peers, left_out = Peers(slots, f), slots[:0]
        if current.among_all is not None:
            # A sample may be mostly attackers, so the known ones get no say in its centre.
            known = np.union1d(reputation.seen(), slots)
            peers = Peers(known, min(current.among_all, (len(known) - 1) // 2))
            kept = reputation.excess(peers)[slots] < NAMED
            slots, left_out = slots[kept], slots[~kept]
            f = min(f, (len(slots) - 1) // 2)
            if len(slots) and len(left_out):
                rows = rows.mixed(Mix.means(np.flatnonzero(kept)[:, None]))

        if len(slots):
            aggregate, lengths = _clipped_mean(rows, reputation.trust(peers)[slots], f)
        else:
            aggregate, lengths = rows.weighted_sum(np.zeros(rows.count)), None
        if not learn:
            return Verdict(aggregate)
        _make_room(state, current, rows.data)
        # A slot stands out only from a crowd, and only where the crowd has a spread.
        if lengths is not None and len(slots) > 2:
            detectors = _facing(rows, aggregate, lengths, slots, current.coordinates, state)
            if detectors:
                _observe(detectors, f, reputation, peers, state)
        reputation.pardon(left_out)
        return Verdict(aggregate, None, state["scores"].copy(), reputation.suspects())


def exposure(state: State, coordinates: Mask) -> Exposure | None:
    """From the state of `recognition`, in the rows' own units. None until it has learnt."""
    if "variance" not in state or not state["rounds"].any():
        return None
    deviations = np.sqrt(np.maximum(take(state["variance"], coordinates), VARIANCE_FLOOR))
    return Exposure(
        state["detectors"][:, index(deviations, coordinates)] / deviations,
        state["noise"] / state["scale"][0],
        state["signal"].copy(),
        float(state["threshold"][0]),
        deviations,
        state["energy"].copy(),
        leeway(float(state["threshold"][0])),
    )


def _clipped_mean(rows: Rows, trust: Floats, f: int) -> tuple[Array, Floats | None]:
    """Two steps of centered clipping from CAF's centre, with each row weighted by its trust.

    Also returns each row's distance from the centre, or the clipping radius if that is more; but
    None if most rows are equal.
    """
    frame = Frame(rows, rows.count - f)
    if not frame.spread:
        return frame.central_row(), None
    weights = filtered_weights(frame.gram, f) * (trust + 1e-3)
    weights /= weights.sum()
    for _ in range(2):
        along = frame.gram @ weights
        distances = np.sqrt(np.maximum(frame.gram.diagonal() - 2 * along + weights @ along, 1e-30))
        radius = SLACK * np.sort(distances)[-f - 1]
        lengths = np.maximum(distances, radius)
        pulls = trust * radius / lengths / trust.sum()
        weights = pulls + max(1 - pulls.sum(), 0) * weights
    weights *= trust
    return frame.point(weights / weights.sum()), frame.true_lengths(lengths)


def _make_room(state: State, current: Round, like: Array) -> None:
    """Starts the vectors that the rule remembers, or adds detectors for slots that are new."""

    def zeros(*shape: int) -> Array:
        return namespace(like).zeros(shape, dtype=like.dtype, device=like.device)

    d = current.dimension
    if "variance" not in state:
        state.update(variance=zeros(d), detectors=zeros(0, d))
        state.update(passes=np.zeros(1), scale=np.zeros(1))
    state.setdefault("secret", np.array([current.seed % 2**63]))
    detectors = state["detectors"]
    # The kernels check no bounds.
    for vectors in (state["variance"], detectors):
        if (vectors.shape[-1], vectors.dtype) != (d, like.dtype):
            raise UserError(
                f"the state of recognition is for vectors of {vectors.shape[-1]} numbers of "
                f"{vectors.dtype}, not of {d} of {like.dtype}"
            )
    if len(detectors) < current.workers:
        state["detectors"] = zeros(current.workers, d)
        state["detectors"][: len(detectors)] = detectors


def _facing(
    rows: Rows,
    centre: Array,
    lengths: Floats,
    slots: Indices,
    coordinates: Indices | None,
    state: State,
) -> Detectors | None:
    """Deviations are clipped and measured in radii, so the memory knows no scale.

    None if the rows are so close that their type cannot hold the factor.
    """
    matrix = rows.adopt(rows.matrix()) if rows.mixes else rows.data
    root = matrix.shape[1] ** 0.5 / UNIT
    if lengths.min() < 4 * root / float(namespace(matrix).finfo(matrix.dtype).max):
        return None
    kind = HostDetectors if isinstance(matrix, np.ndarray) else DeviceDetectors
    if coordinates is not None:
        coordinates = np.require(coordinates, np.intp, ["C", "W"])
    return kind(
        matrix, centre, root / lengths, state["detectors"], state["variance"], slots, coordinates
    )


def _observe(
    detectors: Detectors, f: int, reputation: Reputation, peers: Peers, state: State
) -> None:
    """Scores the slots on rows that their detectors have not seen, and then learns from them."""
    n, share = len(detectors.slots), detectors.rows.shape[1] / len(detectors.variance)
    state["passes"] += share
    state["scale"][0] = detectors.scales.max()
    rate = max(min(VARIANCE_RATE / share, FASTEST_VARIANCE_RATE), 1 / max(state["passes"][0], 1))
    # A site with features of its own would stand out the more, the less it counted in the variance.
    counts = np.minimum(LATEST_KNEE / reputation.excess(peers)[detectors.slots], 1) ** 9
    responses, gram, sketches = detectors.respond(
        counts / counts.sum(), float(rate), VARIANCE_FLOOR, int(state["secret"][0])
    )
    if not (usual := np.sort(gram.diagonal())[-f - 1]):
        return
    others = responses[~np.eye(n, dtype=bool)].reshape(n, n - 1)
    middle = np.median(others, axis=1, keepdims=True)
    spread = np.sort(np.abs(others - middle))[:, : n - 1 - f].mean(axis=1)
    responses -= middle
    reputation.follow(detectors.slots, sketches, share, f, peers)
    reputation.record(detectors.slots, responses, spread, gram.diagonal() / usual, peers)
    # An implicit least-squares step, which is stable however alike the rows are.
    detectors.learn(np.linalg.solve(gram + usual * np.eye(n), _errors(responses, f).T).T)


def _errors(responses: Floats, f: int) -> Floats:
    """How each detector's responses should change: up for its own row, and to 0 for the others."""
    n = len(responses)
    errors = -responses
    # The f − 1 others with the highest responses may be allies, and must not unteach the detector.
    ranked = np.argsort(np.where(np.eye(n, dtype=bool), np.inf, errors))
    allies = np.arange(n)[:, None], ranked[:, : max(f - 1, 0)]
    errors[allies] = errors[allies].clip(min=0)
    # With a target for its own response, an attacker could stop the learning by meeting it.
    np.fill_diagonal(errors, 1)
    errors -= errors.mean(axis=1, keepdims=True)
    return errors
