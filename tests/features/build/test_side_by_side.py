"""A package that turns ninja off, under real setuptools and a real compiler."""

import os
import subprocess

import pytest

from support.source_trees import program, write_files
from torchup.features.build.launchers import side_by_side

SETUP_PY = """
from setuptools import Extension, setup
setup(name="twins", version="1", ext_modules=[
    Extension(name, ["shared.c"], define_macros=[("NAME", name)]) for name in ("for_cpu", "for_gpu")
])
"""
# Each compile goes on only once the other has started.
MEETING = """
case "$*" in *" -c "*) touch "$0.$$"; for _ in $(seq 300); do
    [ "$(ls "$0".* | wc -l)" -ge 2 ] && exec cc "$@"; sleep 0.1
done; exit 1;; esac
exec cc "$@"
"""


def built(torch_env, folder, source, compiler="cc"):
    write_files(folder, {"setup.py": SETUP_PY, "shared.c": source})
    argv = [torch_env / "bin/python", side_by_side.__file__, "setup.py", "build_ext", "--inplace"]
    variables = {**os.environ, "MAX_JOBS": "2", "CC": str(compiler)}
    return subprocess.run(argv, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.real
def test_twins_of_one_file_are_compiled_at_once_and_kept_apart(torch_env, tmp_path):
    result = built(torch_env, tmp_path, "void NAME(void) {}", program(tmp_path / "bin/meeting", MEETING))
    assert result.returncode == 0, result.stderr
    assert "[2/2] extensions" in result.stdout
    for name, other in [("for_cpu", b"for_gpu"), ("for_gpu", b"for_cpu")]:
        assert other not in next(tmp_path.glob(f"{name}.*so")).read_bytes()


@pytest.mark.real
def test_an_error_still_fails_the_build(torch_env, tmp_path):
    result = built(torch_env, tmp_path, "#error not today")
    assert result.returncode == 1 and "not today" in result.stderr


def test_only_a_package_that_turns_ninja_off_gets_it(bench, tmp_path):
    bench.set_torch("12.6")
    for option, expected in [("use_ninja=False", True), ("", False)]:
        source = write_files(
            tmp_path / "ops", {"setup.py": f"import torch\nBuildExtension.with_options({option})"}
        )
        assert bench.plan(source).steps[-1].argv[1].endswith("side_by_side.py") == expected
