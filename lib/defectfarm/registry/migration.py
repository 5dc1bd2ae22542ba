"""Works out what a bundle of format 1 lacks, from the data set that it was trained on."""

from defectfarm.data.store.datasets import Dataset
from defectfarm.data.store.lineage import training_names
from defectfarm.errors import StorageError, UserError
from defectfarm.registry.evidence import Evidence
from defectfarm.workspace.storage import Location


def evidence_and_training_names(
    answers: bytes, name: str, version: str, unit: str, root: Location
) -> tuple[Evidence, bytes | None]:
    """`answers` are those to the validation split. The other arguments are the bundle's origin."""
    evidence = Evidence.model_validate_json(answers)
    try:
        dataset = Dataset.open(name, version, root)
    except StorageError:
        raise
    except UserError:  # without it, the answers may all be from one wafer
        evidence.blocks = [0] * len(evidence.right)
        return evidence, None
    validation = dataset.labelled("validation")[: len(evidence.right)]
    evidence.blocks = dataset.table.block.iloc[validation].tolist()
    return evidence, training_names(dataset, cross_validated="-fold" in unit)
