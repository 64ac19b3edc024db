"""A build's variables, from the recipe's layers."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from torchup.features.build.recipe.situation import Situation
from torchup.features.build.recipe_tables import target_row

LOCAL_LABEL = "local"

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# The caller's variables that reach CMake or the compilers, and so belong to the recipe.
_INHERITED = re.compile(
    r"(USE|BUILD|CMAKE)_\w+|(C|CXX|CPP|LD|CUDA)FLAGS|NVCC_(APPEND|PREPEND)_FLAGS|DEBUG|REL_WITH_DEB_INFO"
)
_FORCE_BUILD = re.compile(r"[A-Z][A-Z0-9_]*_FORCE_BUILD")
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY", re.IGNORECASE)


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in environ if _INHERITED.fullmatch(name) and not is_secret(name)}


def breaking_cmake_lists(environ: Mapping[str, str]) -> list[str]:
    """PyTorch 2.12 and 2.13 read the whole environment as a CMake list.

    A lone bracket or a last backslash, as in a prompt or an exported ``module`` function, joins the entries
    that follow to it, and their USE_* settings are lost.
    """
    return [
        name
        for name, value in environ.items()
        if value.count("[") != value.count("]") or value.endswith("\\")
    ]


def fill(template: str, values: Mapping[str, str | None]) -> str | None:
    """None when a placeholder has no value."""
    if not all(values[name] for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(lambda match: values[match[1]] or "", template)


def build_variables(situation: Situation, values: Mapping[str, str | None]) -> dict[str, str]:
    environ = situation.environ
    env = inherited(environ)
    # Left unset, such a setup.py downloads a wheel itself, unchecked and whatever the allowed sources.
    env.update(dict.fromkeys(filter(_FORCE_BUILD.fullmatch, situation.project.script.strings), "TRUE"))
    env.update(situation.options.variables)
    extended = set()
    # Build systems split flags into words as a shell does.
    quoted = {name: value and shlex.quote(value) for name, value in values.items()}
    for layer in situation.rows("layer"):
        for how in ("env", "default", "append", "prepend"):
            for name, template in layer.get(how, {}).items():
                value = fill(template, quoted if how == "append" else values)
                if value is not None:
                    env[name] = _combined(how, env.get(name, environ.get(name)), value)
                    extended.update([name] if how in ("append", "prepend") else [])
    last = {name: value for name, value in situation.options.variables.items() if name not in extended}
    return dict(sorted({**env, **last}.items()))


def _combined(how: str, old: str | None, new: str) -> str:
    if not old or how == "env":
        return new
    return {"default": old, "append": f"{old} {new}", "prepend": f"{new}{os.pathsep}{old}"}[how]


def wheel_version(situation: Situation) -> str | None:
    """The label keeps installers from taking the wheel for a published one."""
    cuda = f"cu{situation.cuda.replace('.', '')}" if situation.cuda else "cuda"
    flavour = cuda if situation.target.archs else "cpu"
    return situation.project.version and f"{situation.project.version}+{flavour}.{LOCAL_LABEL}"


def placeholders(situation: Situation) -> dict[str, str | None]:
    """What the tables' ``{name}`` stand for."""
    folders, target, tools = situation.folders, situation.target, situation.tools
    values: dict[str, str | None] = {
        "python": situation.python.path,
        "version": wheel_version(situation),
        "jobs": str(situation.jobs),
        "arch": target.arch,
        "archs": target.arch_list,
        "cmake_archs": target.cmake_archs,
        "blas": situation.blas,
        "cc": tools.cc.path,
        "cxx": tools.cxx.path,
        "cuda_host": tools.cuda_host.path,
        "conda": str(situation.conda) if situation.conda else None,
        "dist": str(folders / "dist"),
        "side_by_side": str(folders.launcher("side_by_side")),
        "draft_compiler": str(folders.launcher("draft_compiler")),
        "links": str(folders / "links"),
        "packages": str(folders / "packages"),
    }
    switches = {
        f"use_{name}": str(int(name in situation.traits)) for name in ("cudnn", "nccl", "magma", "acl")
    }
    return {**values, **switches, **_toolkit_places(situation), **_library_places(situation)}


def cross_toolkit(situation: Situation) -> Path | None:
    """Where a toolkit is put together when the installed one has no libraries for the target."""
    toolkit = situation.tools.toolkit
    if not (situation.is_cross and situation.target.archs and toolkit):
        return None
    return (
        None
        if target_row(situation.target.name).cuda_folder in toolkit.targets
        else situation.folders / "cuda"
    )


def _toolkit_places(situation: Situation) -> dict[str, str | None]:
    toolkit = situation.tools.toolkit if situation.target.archs else None
    path = [str(situation.folders / "packages" / "bin"), os.path.dirname(situation.python.path)]
    home, nvcc = (toolkit.home, toolkit.nvcc) if toolkit else (None, None)
    assembled = cross_toolkit(situation)
    if assembled:
        home, nvcc = str(assembled), str(assembled / "bin" / "nvcc")
    if nvcc:
        # conda's nvcc, when started through its link under targets/, finds cicc only on PATH.
        bin_dir = os.path.dirname(nvcc)
        path += [bin_dir, os.path.join(os.path.dirname(bin_dir), "nvvm", "bin")]
    inherited = situation.environ.get("PATH", "").split(os.pathsep)
    added = [folder for folder in dict.fromkeys(path) if folder not in ("/usr/bin", "/bin", *inherited)]
    held = _held_to_target(situation, nvcc) if nvcc else None
    return {"cuda_home": home, "nvcc": nvcc, "held_nvcc": held, "path": os.pathsep.join(added)}


def _held_to_target(situation: Situation, nvcc: str) -> str:
    target, script = situation.target, str(situation.folders.launcher("target_gpus"))
    archs = ",".join(arch.sass_name[3:] + "+" * (arch in target.ptx) for arch in target.archs)
    cache = ["ccache"] if "ccache" in situation.traits else []
    return shlex.join([situation.python.path, "-IS", script, archs, *cache, nvcc])


def _library_places(situation: Situation) -> dict[str, str | None]:
    files = situation.tools.files

    def above(name: str, levels: int = 1) -> str | None:
        return str(Path(files[name]).parents[levels - 1]) if name in files else None

    in_wheels = (path for path in files.values() if path.startswith(situation.python.nvidia_dirs))
    header_dirs = sorted({os.path.dirname(path) for path in in_wheels if path.endswith(".h")})
    return {
        "cudnn_include": above("cudnn.h"),
        "cudnn_lib": above("libcudnn.so"),
        "nccl_include": above("nccl.h"),
        "nccl_lib": above("libnccl.so"),
        "magma_home": above("magma.h", 2),
        "acl_home": above("arm_compute/graph.h", 2),
        "libomp_dir": above("libomp.so"),
        "header_dirs": os.pathsep.join(header_dirs) if situation.target.archs else None,
    }
