"""Runs a script or a module in this process, as the ``python`` command would."""

import os
import runpy
import sys
import traceback

from pytest_etdebug._util.quiet import OWN_FOLDER


def run_as_python_would(words: list[str], *, is_module: bool) -> int:
    sys.argv = list(words)
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    try:
        if is_module:
            runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith((OWN_FOLDER, "<frozen runpy")):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
