"""Each compiled package is imported in a process of its own, by a real interpreter."""

import subprocess
import sys

import pytest

from support.compiled_wheels import OLD_SYMBOL, library
from support.fake_environment import FakeEnvironment
from torchup.environment.locate import environment_at
from torchup.features.verify.packages import check_packages
from torchup.features.verify.result import Verification
from torchup.system.host import Host
from torchup.system.progress import SILENT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the libraries are ELF")
LOAD = "import ctypes, os; ctypes.CDLL(os.path.join(os.path.dirname(__file__), '_C.so'))"


@pytest.fixture
def env(tmp_path):
    return FakeEnvironment(tmp_path / "env").torch()


def add(env, name, init="", binary=None, requires=()):
    path = env.write(f"{name}/_C.so")
    path.write_bytes(binary or library())
    env.package(name, "1.0", files=[env.write(f"{name}/__init__.py", init), path], requires=requires)


def check(env, only=None, timeout_s=60):
    checks, findings = check_packages(
        environment_at(env.prefix), only, Host(), SILENT, gpu=False, timeout_s=timeout_s
    )
    return {each.name: each.status for each in checks}, [(each.id, each.severity) for each in findings]


def test_a_crash_is_one_packages_alone(env):
    add(env, "sound", LOAD)
    add(env, "crashing", "import os; os.abort()")
    env.write("pure/__init__.py", "raise ImportError")
    env.package("pure", "1.0")
    assert check(env) == ({"crashing": "crashed", "sound": "passed"}, [("package-cannot-load", "error")])
    assert check(env, only=["sound"]) == ({"sound": "passed"}, [])


def test_a_hang_is_ended(env):
    add(env, "stuck", "import time; time.sleep(600)")
    assert check(env, timeout_s=1)[0] == {"stuck": "timed-out"}


def test_an_extension_whose_failure_its_package_hides(env):
    add(env, "quiet", f"try:\n    {LOAD}\nexcept OSError:\n    pass", library(needs=(OLD_SYMBOL,)), ["torch"])
    assert check(env) == ({"quiet": "failed"}, [("package-cannot-load", "error")])


def test_a_spare_library_that_cannot_be_loaded_beside_its_twin_is_no_fault(env, tmp_path):
    add(env, "scatter", LOAD, library(links=("libc10.so",)), ["torch"])
    source = "void abort(void); void torch_op(void) __attribute__((weak)); void *use = torch_op;"
    source += "__attribute__((constructor)) static void register_again(void) { abort(); }"
    twin = env.write("scatter/_C_cpu.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", twin], input=source, text=True, check=True)
    env.package("scatter", "1.0", files=[twin, env.write("scatter/__init__.py")], requires=["torch"])
    assert check(env) == ({"scatter": "passed"}, [])


def test_an_optional_plugin_is_left_alone(env):
    plugin = env.write("geometry/torch_ops.so")
    plugin.write_bytes(library(needs=(OLD_SYMBOL,)))
    core = env.write("geometry/_C.so")
    core.write_bytes(library(padding=200_000))
    env.package("geometry", "1.0", files=[env.write("geometry/__init__.py", LOAD), core, plugin])
    assert check(env) == ({"geometry": "passed"}, [])


def test_a_missing_driver_is_no_fault_where_no_gpu_is_used(env):
    add(env, "needy", "raise ImportError('libcuda.so.1: cannot open shared object file')")
    assert check(env) == ({"needy": "skipped"}, [])


def test_a_missing_system_library_is_an_error_unless_another_package_brought_it(env):
    add(env, "viewer", LOAD, library(links=("libabsent.so.1",)))
    assert check(env)[1] == [("package-needs-system-library", "error")]
    env.package("toolbox", "1.0", requires=["viewer>=1"])
    assert check(env)[1] == [("package-needs-system-library", "warning")]


@pytest.mark.parametrize(
    ("text", "is_listed"),
    [
        ("import torch; torch.dropped", True),
        ("import never_declared", True),
        ("raise NotImplementedError('only on GPUs')", False),
        ("", False),
    ],
)
def test_pure_python_on_torch_is_reported_when_it_misses_a_name(env, text, is_listed):
    env.package("force-field", "1.0", files=[env.write("force/__init__.py", text)], requires=["torch"])
    listed = ({"force-field": "failed"}, [("package-cannot-load", "warning")])
    assert check(env) == (listed if is_listed else ({}, []))


def test_a_package_that_was_asked_for_by_name_has_to_import(env):
    env.package("tune", "1.0", files=[env.write("tune/__init__.py", "import gone")], requires=["torch"])
    _, findings = check_packages(environment_at(env.prefix), None, Host(), SILENT, gpu=False, timeout_s=60)
    verification = Verification(True, env.prefix, None, None, (), (), tuple(findings))
    assert [verification.insisting_on([name]).ok for name in ("tune", "other")] == [False, True]
