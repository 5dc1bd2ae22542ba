import pytest
from typer.testing import CliRunner

from defectfarm.cli import app
from defectfarm.errors import UserError
from defectfarm.workspace.outputs import output_path


@pytest.mark.parametrize(
    "line",
    [
        "predict wafers in.png --out answers.csv",
        "inspect in.png --maps maps.html",
        "generate demo-epoxy drops",
        "jobs --out jobs",
        "report RUN --out report.html",
        "label wafers --out batch",
        "log wafers --out marked",
    ],
)
def test_no_command_of_a_submitted_job_writes_into_its_upload(trained, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "would vanish" in str(CliRunner().invoke(app, line.replace("RUN", trained.id)).exception)
    assert not any(tmp_path.iterdir())


def test_only_an_absolute_path_outside_the_upload_is_taken(monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert str(output_path("/shared/answers.csv")) == "/shared/answers.csv"
    for path in ("/tmp/ray/session/runtime_resources/working_dir_files/a.csv", "s3://fab/a.csv"):
        with pytest.raises(UserError, match=r"would vanish|is an address"):
            output_path(path)
