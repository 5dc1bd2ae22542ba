"""The half of submit.py that runs on the head.

A job's log is all that comes back from it, so the command's result and files follow its progress
there, each under a heading.
"""

import base64
import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PROGRESS = "--- defectfarm: progress ---"
RESULT = "--- defectfarm: result ---"
FILES = "--- defectfarm: files ---"
EXIT_CODE = "--- defectfarm: exit code ---"
_OUTPUT_OPTIONS = ("--out", "--maps")
_BYTES_A_LINE = 3 * 2**14  # Ray sends the log in whole lines, and limits a message's size


def outputs(arguments: list[str]) -> dict[int, Path]:
    """The paths that the command writes to, by their place among the arguments."""
    return {
        place: Path(value)
        for place, value in enumerate(arguments[1:], 1)
        if arguments[place - 1] in _OUTPUT_OPTIONS and value != "-"
    }


def main(arguments: list[str]) -> int:
    print(PROGRESS, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        given = outputs(arguments)
        for place, path in given.items():
            Path(folder, str(place)).mkdir()
            arguments[place] = str(Path(folder, str(place), path.resolve().name))
        line = [sys.executable, "-m", "defectfarm", *arguments]
        command = subprocess.run(line, stdout=subprocess.PIPE, text=True)
        if command.returncode < 0:
            sys.exit(f"The command was ended by signal {-command.returncode}.")
        result = command.stdout
        for place, path in given.items():
            result = result.replace(arguments[place], str(path))
        print(RESULT, *result.splitlines(), sep="\n")
        if given:
            print(FILES)
            _print_zipped(Path(folder))
    print(EXIT_CODE, command.returncode, sep="\n")
    return command.returncode


def _print_zipped(folder: Path) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    content.seek(0)
    while part := content.read(_BYTES_A_LINE):
        print(base64.b64encode(part).decode())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
