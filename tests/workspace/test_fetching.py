import pytest

from defectfarm import api
from defectfarm.errors import NotFoundError, UserError


def test_named_parts_keep_their_paths(trained, tmp_path):
    files = api.fetch(trained.id, "job.yaml", "units/seed1/", out=tmp_path).files
    assert {"job.yaml", "units/seed1/model.safetensors"} < set(files)
    assert not any("seed0" in name for name in files)
    assert all((tmp_path / f).read_bytes() == (trained.folder / f).read_bytes() for f in files)
    with pytest.raises(UserError, match="not an empty folder"):
        api.fetch(trained.id, out=tmp_path)


@pytest.mark.parametrize("part", ["unit", "..", "units/../..", "/", "", "job.yaml/more"])
def test_a_part_that_the_run_lacks_is_refused(trained, tmp_path, part):
    with pytest.raises(NotFoundError, match="has no"):
        api.fetch(trained.id, "job.yaml", part, out=tmp_path)
    assert not any(tmp_path.iterdir())
