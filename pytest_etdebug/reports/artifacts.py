"""Keeps the files of a failing case."""

import shlex
import shutil
from pathlib import Path

from pytest_etdebug._util.files import shown
from pytest_etdebug.data.checked import Files


def keep(files: Files, folder: Path) -> list[str]:
    """Returns the commands that open them."""
    try:
        return copy_files(files, folder)
    except OSError as error:
        return [f"can't keep the artifacts in {shown(folder)}: {error.strerror}"]


def copy_files(files: Files, folder: Path) -> list[str]:
    def kept(path: Path) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / path.name).exists() or not path.samefile(folder / path.name):
            shutil.copyfile(path, folder / path.name)
        return shown(folder / path.name)

    for path in filter(None, (files.program, *files.weights)):
        kept(path)
    dumps = {method: ["--etdump", kept(path)] for method, path in files.dumps.items()}
    for method, path in files.debug_buffers.items():
        dumps[method] += ["--debug-buffer", kept(path)]
    if files.record is None:
        return [f"kept {shown(folder)}, without a record"] if files.program else []
    command = ["etdebug", "show", kept(files.record)]
    if files.program:  # it names the kernels, and holds the delegates' own graphs
        dumps = {method: [*arguments, "--pte", kept(files.program)] for method, arguments in dumps.items()}
    if len(dumps) > 1:
        return [shlex.join([*command, *arguments, "--method", method]) for method, arguments in dumps.items()]
    return [shlex.join([*command, *next(iter(dumps.values()), [])])]
