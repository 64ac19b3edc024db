"""The Python that a build is for."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from torchup.environment.distributions import distributions_in
from torchup.environment.guest_calls import failure_of
from torchup.environment.installed_build import torch_files
from torchup.features.build.facts import Python
from torchup.system.errors import UsageError
from torchup.system.files import names_in, text_of
from torchup.system.host import Host

_OLD_CAST = "caster.operator typename make_caster<T>::template"
_MARK = "torchup:"
_SCRIPT = f"""
import sys
sys.path[:] = filter(None, sys.path)
import json, os, platform, sysconfig
paths = sysconfig.get_paths()
try:
    import ctypes
    ctypes.CDLL("libstdc++.so.6")
    mapped = [line for line in open("/proc/self/maps") if "/libstdc++" in line]
    libstdcxx = mapped[0].split(None, 5)[5].strip()
except (ImportError, OSError, IndexError):
    libstdcxx = None
print("\\n{_MARK}" + json.dumps(dict(
    version="%d.%d" % sys.version_info[:2] + "t" * ("t" in getattr(sys, "abiflags", "")),
    arch=platform.machine(), site=paths["platlib"], path=sys.path, libstdcxx=libstdcxx,
    has_headers=os.path.exists(os.path.join(paths["include"], "Python.h")),
)))
"""


def read_python(path: Path, host: Host, variables: Mapping[str, str]) -> Python:
    result = host.run([path, "-B", "-c", _SCRIPT], env=variables, timeout_s=60)
    line = next((line for line in result.stdout.splitlines() if line.startswith(_MARK)), None)
    if line is None:
        raise UsageError(
            f"{path} does not start: {failure_of(result)}", "name a working environment with --env"
        )
    answer = json.loads(line[len(_MARK) :])
    folders = [Path(folder) for folder in answer.pop("path") if os.path.isdir(folder)]
    torch = next((folder / "torch" for folder in folders if (folder / "torch/version.py").is_file()), None)
    version, archs, _ = torch_files(host, torch.parent) if torch else (None, (), ())
    nvidia = [each for folder in folders for each in sorted(folder.glob("nvidia/[!_]*"))]
    return Python(
        str(path),
        **answer,
        packages={
            each.name: each.version
            for folder in reversed(folders)
            for each in reversed(distributions_in(folder))
        },
        torch=version,
        torch_dir=str(torch) if torch else None,
        torch_archs=archs,
        nvidia_dirs=tuple(map(str, nvidia)),
        nvidia_headers=frozenset(name for each in nvidia for name in names_in(each / "include")),
        has_old_pybind=bool(torch and _OLD_CAST in text_of(torch / "include/pybind11/cast.h")),
    )
