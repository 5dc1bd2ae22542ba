import pandas as pd
import pytest

from defectfarm import api


@pytest.fixture(scope="package")
def address(ray_cluster, promoted):
    with api.serve(port=0, replicas=1, log_mb=0.3, audit_share=0.1) as address:
        yield address


@pytest.fixture(scope="package")
def defects(manifest):
    """Image files with their places, and what `predict` says of them."""
    table = pd.read_csv(manifest).head(40)
    return table.assign(file=[(manifest.parent / name).read_bytes() for name in table.image])


@pytest.fixture(scope="package")
def defect(defects):
    return defects.file[0], defects[["pixel_x", "pixel_y"]].iloc[0].to_dict()
