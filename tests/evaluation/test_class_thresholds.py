"""Promises for each class, on synthetic answers whose true rates are known."""

import numpy as np
import pytest

from defectfarm.registry.evidence import Evidence
from defectfarm.registry.review import Policy, Review

CLASSES = ["easy", "fair", "hard", "rare"]


def answers(seed, count):
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, count, p=[0.6, 0.25, 0.14, 0.01])
    logits = rng.normal(size=(count, 4))
    logits[np.arange(count), truth] += np.array([5, 3, 1.5, 2])[truth]
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return Evidence(
        confidence=chances.max(1).tolist(),
        right=(chances.argmax(1) == truth).tolist(),
        unfamiliar=[False] * count,
        blocks=list(range(count)),
        classes=CLASSES,
        probabilities=chances.tolist(),
        truth=truth.tolist(),
    )


@pytest.fixture(scope="module")
def population():
    found = answers(1000, 10_000)
    return found, np.array(found.right), np.array([label for label, _ in found.answers()])


def test_a_poor_class_does_not_hide_among_good_ones(population):
    everything, right, answered = population
    kept, overall, poor, shared = [], [], [], []
    for seed in range(12):
        review = Review.fit(answers(seed, 2000), Policy(precision=0.95))
        taken = ~np.array(review.marks(everything))
        assert "easy" in review.pure_classes
        kept += [right[taken & (answered == name)].mean() >= 0.95 for name in review.pure_classes]
        overall.append(right[taken].mean() >= 0.95)
        poor.append(np.sum(~right & taken & (answered == "rare")))
        shared.append(
            np.sum(
                ~right & (np.array(everything.confidence) >= review.below) & (answered == "rare")
            )
        )
    assert min(np.mean(kept), np.mean(overall)) >= 0.9
    assert np.mean(poor) < np.mean(shared) / 3


def test_a_killers_escapes_are_bounded_or_everything_else_is_marked(population):
    everything, right, answered = population
    is_killer = np.array(everything.truth) == CLASSES.index("hard")

    def escapes(seed, **asked):
        review = Review.fit(answers(seed, 2000), Policy().changed(below=0, **asked))
        return (~np.array(review.marks(everything)) & ~right)[is_killer].mean(), review

    assert escapes(0)[0] > 0.2
    bounded = [escapes(seed, killers=["hard"], escape_rate=0.05) for seed in range(12)]
    assert np.mean([rate <= 0.05 for rate, _ in bounded]) >= 0.8
    assert min(review.automatic_share for _, review in bounded) > 0.5
    unproven = escapes(0, killers=["rare"], escape_rate=0.05)[1]
    assert (np.array(unproven.marks(everything)) == (answered != "rare")).all()
    assert "every answer of another class is marked" in unproven.sentence(True)
