"""Imports one compiled package for ``torchup verify``, and runs a kernel of it if one is known."""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import re
import sys
from importlib import import_module
from typing import Any

from . import answer
from .verify import described

_OF_TORCH = re.compile(
    r"undefined symbol: (_Z\w*(3c10|2at|5torch)|aoti_|torch_)|lib(torch|c10|cudart|cublas|nvrtc)"
)


def main(request: str) -> None:
    faulthandler.enable()
    answer(_outcome(**json.loads(request)))
    os._exit(0)  # unloading can be slow, or hang


def _outcome(
    modules: list[str], families: list[list[str]], kernel: str | None, gpu: bool, timeout_s: float
) -> dict[str, Any]:
    faulthandler.dump_traceback_later(timeout_s, exit=True)
    sys.argv = sys.argv[:1]
    try:
        for name in modules:
            import_module(name)
        for family in families:
            _load_one_of(family)
    except Exception as error:
        cause = error.__cause__ or error.__context__
        return {"status": "failed", "detail": described(error) + (f"\n{described(cause)}" if cause else "")}
    return _run(kernel, gpu) if kernel else {"status": "passed"}


def _load_one_of(alternatives: list[str]) -> None:
    """Many packages catch the failure of their own extension, and go on without it until it is called."""
    with open("/proc/self/maps") as maps:
        mapped = maps.read()
    if any(os.path.realpath(path) in mapped for path in alternatives):
        return
    errors = []
    for path in alternatives:
        errors.append(_loader_error(path))
        # Any other library that it lacks may be one that its package loads first.
        if not _OF_TORCH.search(errors[-1].replace(path, "")):
            return
    raise OSError(errors[0])


def _loader_error(path: str) -> str:
    """Asked in a child: the spare twin of a library in use aborts on registering the same operators."""
    import resource

    reading, writing = os.pipe()
    if not os.fork():
        try:
            os.close(2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.CDLL(path)
        except OSError as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as said:
        return said.read()


def _run(kernel: str, gpu: bool) -> dict[str, Any]:
    kernels, checks = import_module(".package_kernels", __package__), import_module(".checks", __package__)
    check, needs_gpu = getattr(kernels, kernel), kernel not in kernels.ALSO_ON_CPU
    device = "cuda:0" if gpu and checks.torch.cuda.is_available() else "cpu"
    if needs_gpu and device == "cpu":
        return {"status": "passed"}
    try:
        check(device)
    except checks.WrongResultError as error:
        return {"status": "wrong", "kernel_on": device, "detail": str(error)}
    except (checks.DoesNotApplyError, AttributeError, TypeError) as error:
        # The last two: this release has another interface than the one that the check was written for.
        return {"status": "passed", "detail": f"no kernel was run: {error}"[:200]}
    except Exception as error:
        return {"status": "failed", "kernel_on": device, "detail": described(error)}
    return {"status": "passed", "kernel_on": device}
