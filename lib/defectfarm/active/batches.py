"""Strategies that spread a batch over the pool. None holds a pool × pool matrix."""

import heapq
from collections.abc import Callable

import numpy as np

from defectfarm.active.candidates import Candidates, Vectors
from defectfarm.data.store.datasets import Rows

_SHORTLIST = 3000
_CLUSTERED = 4096
_NEIGHBOURS = 20
_MEMBERS = 1000
_CELLS_AT_ONCE = 2**22


def badge(pool: Candidates) -> Rows:
    """Ash et al. (2020): k-means++ on the last layer's gradients, kept as their two factors.

    As in scikit-activeml, no gradient at all counts as one more centre.
    """
    points, errors = pool.embeddings, pool.probabilities.astype(np.float32)
    errors[np.arange(len(errors)), errors.argmax(1)] -= 1
    lengths = _lengths(errors) * _lengths(points)

    def draw(gains: Vectors, is_first: bool) -> int:
        total = np.cumsum(gains.clip(0), dtype=float)
        if is_first or not total[-1]:
            return int(gains.argmax())
        return int(total.searchsorted(pool.random.random() * total[-1], "right"))

    def distances(pick: int) -> Vectors:
        return np.asarray(
            lengths + lengths[pick] - 2 * (errors @ errors[pick]) * (points @ points[pick])
        )

    return _spread(pool, lengths, distances, draw)


def core_set(pool: Candidates) -> Rows:
    """Sener and Savarese (2018): always the image that is furthest from all that have a label."""
    points, lengths = pool.embeddings, _lengths(pool.embeddings)
    nearest = _nearest(points, pool.labelled_embeddings)[0]
    return _spread(
        pool,
        nearest,
        lambda pick: lengths + lengths[pick] - 2 * (points @ points[pick]),
        lambda gains, _: int(gains.argmax()),
    )


def _spread(
    pool: Candidates,
    nearest: Vectors,
    distances: Callable[[int], Vectors],
    choose: Callable[[Vectors, bool], int],
) -> Rows:
    picks: list[int] = []
    while len(picks) < pool.batch_size:
        gains = nearest.clip(0) * pool.weights
        gains[picks] = -1
        picks.append(choose(gains, not picks))
        nearest = np.minimum(nearest, distances(picks[-1]))
    return pool.led_by(picks)


def typiclust(pool: Candidates) -> Rows:
    """Hacohen et al. (2022): the most typical image of each large cluster that has no label."""
    from sklearn.cluster import KMeans

    points, labelled = pool.embeddings, pool.labelled_embeddings
    sample = np.unique(np.concatenate([labelled[:_CLUSTERED], points[:_CLUSTERED]]), axis=0)
    wanted = min(
        len(labelled) + pool.batch_size, len(sample), max(_CLUSTERED // 4, pool.batch_size)
    )
    centres = (
        KMeans(wanted, n_init=1, random_state=pool.random.integers(2**31))
        .fit(sample)
        .cluster_centers_
    )
    clusters = _nearest(points, centres)[1]
    sizes = np.bincount(clusters, minlength=wanted)
    labels = np.bincount(_nearest(labelled, centres)[1], minlength=wanted)
    order = [cluster for cluster in np.lexsort([-sizes, labels]) if sizes[cluster]]
    picks = []
    for cluster in order[: pool.batch_size]:
        members = np.flatnonzero(clusters == cluster)[:_MEMBERS]
        nearby = np.sort(np.sqrt(_squares(points[members], points[members])), 1)[
            :, 1 : _NEIGHBOURS + 1
        ]
        picks.append(int(members[np.argmin(nearby.sum(1) / pool.weights[members])]))
    return pool.led_by(picks)


def herding(pool: Candidates) -> Rows:
    """Bae et al. (2025), uncertainty herding: each pick covers the most doubt that is left."""
    # Squared, or the slight doubt about many sure images would outweigh the real doubts.
    doubt = ((1 - pool.margins) ** 2 + 1e-9) * pool.weights
    places = np.arange(len(doubt))
    if len(places) > _SHORTLIST:  # drawn by their doubt, so each then counts the same
        places = pool.random.choice(places, _SHORTLIST, replace=False, p=doubt / doubt.sum())
        doubt = np.ones(_SHORTLIST)
    picks = herd(pool.embeddings[places], doubt, pool.labelled_embeddings, pool.batch_size)
    return pool.led_by(places[picks].tolist())


def herd(
    points: Vectors, weights: Vectors, labelled: Vectors, count: int, gamma: float | None = None
) -> list[int]:
    """Greedily raises each point's likeness to its nearest label, summed by `weights`.

    Without `gamma`, the kernel is as wide as the gaps that the labels and the batch will leave.
    """
    if gamma is None:
        gaps = _nearest(points, np.concatenate([labelled, points[:count]]))[0]
        gamma = 1 / max(float(np.mean(gaps)), 1e-9)
    likeness = np.exp(-gamma * _squares(points, points))
    covered, weights = np.exp(-gamma * _nearest(points, labelled)[0]), weights.astype(np.float32)
    # A gain only ever shrinks, so only the leader's needs to be fresh.
    queue = [(-gain, place) for place, gain in enumerate((likeness - covered).clip(0) @ weights)]
    heapq.heapify(queue)
    picks: list[int] = []
    while queue and len(picks) < count:
        place = heapq.heappop(queue)[1]
        gain = (likeness[place] - covered).clip(0) @ weights
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, place))
        else:
            picks.append(place)
            covered = np.maximum(covered, likeness[place])
    return picks


def nearest_of(points: Vectors, others: Vectors, count: int) -> Rows:
    """For each point, the places of its closest `others`."""
    return np.argsort(_squares(points, others), 1)[:, :count]


def _nearest(points: Vectors, others: Vectors) -> tuple[Vectors, Rows]:
    """The squared distance to the closest of `others`, and its place."""
    if not len(others) or not len(points):
        return np.full(len(points), np.inf, np.float32), np.zeros(len(points), np.int64)
    parts = np.array_split(points, 1 + len(points) * len(others) // _CELLS_AT_ONCE)
    found = [
        (squares.min(1), squares.argmin(1)) for squares in (_squares(p, others) for p in parts)
    ]
    return np.concatenate([d for d, _ in found]), np.concatenate([place for _, place in found])


def _squares(points: Vectors, others: Vectors) -> Vectors:
    squares: Vectors = points @ (-2 * others.T)
    squares += _lengths(points)[:, None]
    squares += _lengths(others)
    return np.maximum(squares, 0, out=squares)


def _lengths(points: Vectors) -> Vectors:
    return np.asarray(np.einsum("ij,ij->i", points, points))
