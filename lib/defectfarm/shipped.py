"""The job files that come with the package."""

from pathlib import Path

from defectfarm.errors import UserError

_FOLDER = Path(__file__).with_name("jobs")


def shipped_jobs() -> dict[str, Path]:
    files = sorted(_FOLDER.glob("*.yaml"))
    return {file.stem: file for file in files if file.name != "runtime-env.yaml"}


def copy_jobs(folder: Path) -> None:
    """A file that is there already may have been edited, and stays."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in shipped_jobs().values():
            if not (folder / file.name).exists():
                (folder / file.name).write_bytes(file.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
