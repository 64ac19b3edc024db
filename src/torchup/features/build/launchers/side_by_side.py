"""Builds a package's extensions side by side: ``python side_by_side.py setup.py ARGUMENT...``.

A setup.py that turns ninja off compiles one file at a time, and shows no progress. setuptools' own
``--parallel`` uses threads, and PyTorch's builder swaps one shared compiler for each file.
"""

from __future__ import annotations

import os
import runpy
import sys
from importlib import import_module
from typing import Any


def build_extensions(command: Any) -> None:
    jobs, total = int(os.environ.get("MAX_JOBS") or 1), len(command.extensions)
    waiting, failed = list(command.extensions), []
    running: dict[int, Any] = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            extension = waiting.pop(0)
            running[_start(command, extension)] = extension
        child, status = os.wait()
        if child in running:
            failed += [running[child]] if status else []
            del running[child]
            os.write(1, f"[{total - len(waiting) - len(running)}/{total}] extensions\n".encode())
        if failed:
            failed, waiting = [*failed, *waiting], []
    # One may link to another, and so need the usual order. A real error is raised here, in the usual way.
    for extension in (each for each in command.extensions if each in failed):
        with command._filter_build_errors(extension):
            command.build_extension(extension)


def _start(command: Any, extension: Any) -> int:
    sys.stdout.flush()
    child = os.fork()
    if not child:
        status = 1
        try:
            # Two extensions often compile the same file, with different flags.
            command.build_temp = os.path.join(command.build_temp, extension.name)
            command.build_extension(extension)
            status = 0
        finally:
            sys.stdout.flush()
            os._exit(status)
    return child


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    del sys.argv[0]
    import_module("setuptools")  # supplies distutils
    import_module("distutils.command.build_ext").build_ext._build_extensions_serial = build_extensions
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
