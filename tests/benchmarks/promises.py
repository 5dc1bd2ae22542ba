"""Whether the review threshold and the false-alarm rate keep their promises, on real data.

python -m tests.benchmarks.promises DATA [--no-false-alarms]
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.thresholds import alarm_threshold, class_thresholds, review_threshold
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.scoring import predict_rows
from tests.benchmarks.harness import cold_workspace, defectfarm, show, timed
from tests.benchmarks.real_data import served_accuracy

RESAMPLINGS = 200
COUNTS = (10, 30, 100, 300, 1000)


def resamplings(table, count):
    """Whole blocks, drawn with replacement until there are `count` images."""
    rng, blocks = np.random.default_rng(0), list(table.groupby("block").indices.values())
    for _ in range(RESAMPLINGS):
        drawn = [blocks[number] for number in rng.integers(len(blocks), size=count)]
        numbers = np.repeat(np.arange(count), [*map(len, drawn)])
        yield table.iloc[np.concatenate(drawn)[:count]].assign(block=numbers[:count])


def held_out_answers(name):
    dataset = Dataset.open(name)
    rows = np.concatenate([dataset.labelled(split) for split in ("validation", "test")])
    answers = pd.DataFrame(map(vars, predict_rows(Bundle.open(name), dataset, rows)), rows)
    truth = dataset.table.iloc[rows]
    return answers.assign(right=answers.label == truth.label, block=truth.block, split=truth.split)


def review_promise(name):
    """The model's held-out answers are the population, so each threshold's precision is known."""
    answers = held_out_answers(name)
    test = answers[answers.split == "test"]
    show(data=name, automatic=1 - test.review.mean(), precision=test.right[~test.review].mean())
    familiar = answers[~answers.unfamiliar]
    for precision in (0.98, 0.9):
        found = {}
        for count in COUNTS:
            outcomes = [outcome(s, familiar, precision) for s in resamplings(familiar, count)]
            failed, taken, classes = zip(*outcomes, strict=True)
            promised = [has_failed for own in classes for has_failed in own]
            found[count] = {
                "failed": np.mean(failed),
                "automatic": np.mean(taken) / len(answers),
                "classes_failed": f"{sum(promised)} of {len(promised)}",
            }
        show(data=name, asked=precision, by_checks=found)


def outcome(sample, population, precision):
    """Whether the promise fails, how many answers are automatic, and each pure class's failure."""
    checks = [sample[column].to_numpy() for column in ("confidence", "right", "block")]
    shared = review_threshold(*checks, precision)
    own, pure = class_thresholds(*checks, sample.label.to_numpy(str), precision, shared)
    limits = {name: own.get(name, shared) for name in population.label.unique()}
    taken = population[population.confidence >= population.label.map(limits).astype(float)]
    failures = [taken.right[taken.label == name].mean() < precision for name in pure]
    return taken.right.mean() < precision, len(taken), failures


def false_alarm_promise(run):
    for unit in sorted(Path(run, "units").iterdir()):
        margins = pd.read_parquet(unit / "margins.parquet")
        good = margins[~margins.defective].join(Dataset.open("open").table.block, on="row")
        thresholds = [
            alarm_threshold(sample.margin.to_numpy(), sample.block.to_numpy(), 0.01)
            for sample in resamplings(good, int((good.split == "validation").sum()))
        ]
        test = margins[margins.split == "test"]
        show(
            unit=unit.name,
            false_alarms=(test.margin[~test.defective] > 0).mean(),
            recall=(test.margin[test.defective] > 0).mean(),
            failed=np.mean(
                [(good.margin > t.score).mean() > t.false_alarm_rate for t in thresholds]
            ),
        )


def main(data: Path, false_alarms: bool = True):
    data = data.resolve()
    with cold_workspace():
        for name in ("deeppcb", "wafer-optical"):
            defectfarm("import", manifest := data / name / "manifest.csv", "--name", name)
            run = defectfarm("run", "train", f"dataset={name}", "crop=64")
            seconds, model = timed(defectfarm, "promote", run["run"], "--as", name)
            show(data=name, verdict=run["verdict"], promotion=seconds, summary=model["summary"])
            show(data=name, served_accuracy=served_accuracy(manifest, name))
            review_promise(name)
        if not false_alarms:
            return
        api.import_dataset(data / "deeppcb/good-or-open.csv", name="open")
        job = ["recognisers=compact", "augmentations=classic", "false_alarm_rate=0.01"]
        run = defectfarm("run", "compare", "dataset=open", *job)
        show(verdict=run["verdict"])
        false_alarm_promise(run["path"])


if __name__ == "__main__":
    typer.run(main)
