"""Packages by name, address or folder. The index is a folder, and the package only pretends to compile."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import binaries
from support.index_server import IndexServer
from support.source_trees import H100, program, write_files
from torchup.environment.installers import MiscompiledError
from torchup.features.build import compiles_against_torch, package_wheel, read_package
from torchup.features.build.facts import BuildResources
from torchup.features.build.launchers.target_gpus import for_targets
from torchup.features.build.packages.fetch import package_named
from torchup.system.errors import TorchupError, UsageError
from torchup.system.host import Host

SETUP_PY = """\
import json, os, sys, zipfile
if False:
    import torch
    setup(name="fast_op", install_requires=["einops"], setup_requires=["ninja"])
BASE_WHEEL_URL = "https://example.invalid/fast/releases/download/{tag_name}/{wheel_name}"
FORCE_BUILD = os.getenv("FAST_OP_FORCE_BUILD", "FALSE") == "TRUE"
FLAGS = ["-gencode", "arch=compute_80,code=sm_80"]
if "FAIL_WITH" in os.environ:
    sys.exit(os.environ["FAIL_WITH"])
version = open("VERSION").read()
os.mkdir(sys.argv[-1])
with zipfile.ZipFile(f"{sys.argv[-1]}/fast_op-{version}-py3-none-any.whl", "w") as wheel:
    wheel.writestr("fast_op/forced", str(FORCE_BUILD))
    wheel.writestr(f"fast_op-{version}.dist-info/METADATA", f"Name: fast_op\\nVersion: {version}\\n")
    wheel.writestr(f"fast_op-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
    wheel.writestr(f"fast_op-{version}.dist-info/RECORD", "")
"""
PYTHON = "cp{}{}".format(*sys.version_info)
TAGS = f"{PYTHON}-{PYTHON}-linux_{os.uname().machine}"


def source_tree(folder, version="1.0", name="fast-op", script=SETUP_PY):
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return write_files(folder, {"setup.py": script, "VERSION": version, "PKG-INFO": about, "op.cu": ""})


def publish(bench, version, name="fast-op", attributes="", **tree):
    page, stem = bench.root / "index" / name, f"{name.replace('-', '_')}-{version}"
    source_tree(bench.root / "trees" / stem, version, name, **tree)
    archive = shutil.make_archive(page / stem, "gztar", bench.root / "trees", stem)
    with open(archive, "rb") as stream, open(page / "index.html", "a") as links:
        digest = hashlib.sha256(stream.read()).hexdigest()
        links.write(f'<a href="{stem}.tar.gz#sha256={digest}" {attributes}>{stem}.tar.gz</a>')


@pytest.fixture
def bench(bench):
    bench.set_torch("12.6")
    bench.environ["TORCHUP_MIRROR_PYPI"] = (bench.root / "index").as_uri()
    publish(bench, "1.0")
    return bench


@pytest.fixture
def publisher(bench):
    server = IndexServer(bench.root / "served")
    bench.environ.update(TORCHUP_MIRROR_RELEASES=server.url, TORCHUP_MIRROR_PYG=server.url)
    yield server
    server.stop()


def offer(folder, name, archs):
    folder.mkdir(parents=True, exist_ok=True)
    library = binaries.library(archs, machine=os.uname().machine)
    binaries.wheel(folder, {"op/_C.so": library}, name.partition("-")[0], TAGS).rename(folder / name)


def wheel_of(bench, requirement):
    return package_wheel(str(requirement), sys.executable, machines=[H100], host=Host(bench.environ))


def test_a_package_is_built_once_for_each_torch_and_gpu(bench):
    first = bench.build("Fast_Op")
    assert (first.state, first.taken_from, first.archs) == ("built", None, ("9.0",))
    assert zipfile.ZipFile(first.wheel).read("fast_op/forced") == b"True"
    assert " 90 " in first.env["PYTORCH_NVCC"]
    again = bench.build("fast-op==1.0", output_dir=bench.root / "out")
    assert (again.taken_from, again.wheel.read_bytes()) == ("cache", first.wheel.read_bytes())
    assert again.wheel.parent == bench.root / "out"
    assert bench.build("fast-op", archs="8.0").taken_from is None
    bench.set_torch("12.4")
    assert bench.build("fast-op").taken_from is None


def test_the_newest_release_that_fits_is_taken(bench):
    publish(bench, "1.10")
    publish(bench, "1.9")
    publish(bench, "2.0rc1")
    publish(bench, "2.1", attributes="data-yanked")
    publish(bench, "2.2", attributes='data-requires-python="&gt;=4"')
    assert [bench.build(each).version for each in ("fast-op", "fast-op<1.10")] == ["1.10", "1.9"]
    with pytest.raises(UsageError, match=r"no source of fast-op>5 for Python .*newest is 2\.2"):
        bench.build("fast-op>5")


def test_a_slip_of_the_pen_runs_no_strangers_code(bench):
    publish(bench, "1.0", name="kernels", script="raise SystemExit(open('ran', 'w'))")
    with pytest.raises(UsageError, match="does not compile against PyTorch"):
        bench.build("kernels")
    assert not list(bench.root.rglob("ran"))
    assert not any(map(package_named, ("./kernels", "src/ext", "ext.tar.gz", "2.6.x", "", "~/ext")))


def test_a_dry_run_fetches_nothing(bench, publisher):
    bench.environ["TORCHUP_MIRROR_PYPI"] = publisher.url
    assert (bench.plan("fast-op").state, publisher.requests) == ("planned", [])


@pytest.mark.parametrize(("archs", "taken_from"), [("sm_80 sm_90", "publisher"), ("sm_80", None)])
def test_the_publishers_wheel_is_taken_if_it_runs_on_the_gpu(bench, publisher, archs, taken_from):
    write_files(bench.site, {"torch/share/cmake/Torch/TorchConfig.cmake": "-D_GLIBCXX_USE_CXX11_ABI=0"})
    release = publisher.root / "fast/releases/download/v1.0"
    offer(release, f"fast_op-1.0+cu12torch2.6cxx11abiTRUE-{TAGS}.whl", "sm_90")
    offer(release, f"fast_op-1.0+cu122torch2.6cxx11abiFALSE-{TAGS}.whl", archs)
    result = bench.build("fast-op")
    assert (result.state, result.taken_from) == ("built", taken_from)
    assert ("abiFALSE" in result.wheel.name) == bool(taken_from)
    assert bench.build("fast-op", debug=True).taken_from is None


def test_pygs_wheel_is_taken(bench, publisher):
    publish(bench, "1.0", name="torch-scatter")
    offer(publisher.root / "torch-2.6.0+cu126", f"torch_scatter-1.0+pt26cu126-{TAGS}.whl", "sm_90")
    assert bench.build("torch-scatter").taken_from == "publisher"


def test_a_folder_is_built_again_only_when_it_has_changed(bench):
    folder = source_tree(bench.root / "my op #1")
    first = wheel_of(bench, folder)
    os.utime(folder / "op.cu", (0, 0))
    bench.environ["FAIL_WITH"] = "op.cu(1): error: no such thing"
    assert wheel_of(bench, folder) == first
    (folder / "op.cu").write_text("// changed")
    with pytest.raises(TorchupError, match=r"(?s)cannot build fast-op.*no such thing.*build\.log"):
        wheel_of(bench, folder)


def test_a_folder_of_a_repository_at_a_revision(bench):
    repository = source_tree(bench.root / "repository/ext").parent
    git = ["git", "-C", repository, "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for words in ("init", "add .", "commit -m One", "tag one", "rm -r ext", "commit -m Two"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    address = f"git+{repository.as_uri()}"
    assert wheel_of(bench, f"fast-op @ {address}@one#subdirectory=ext").name.startswith("fast_op-1.0")
    with pytest.raises(UsageError, match="has no folder ext"):
        wheel_of(bench, f"{address}#subdirectory=ext")
    with pytest.raises(TorchupError, match=r"cannot fetch .*three"):
        wheel_of(bench, f"{address}@three")


def test_a_source_is_read_without_running_it(bench):
    found = read_package("fast-op", host=Host(bench.environ))
    assert (found.name, found.version, found.requires) == ("fast-op", "1.0", ("einops",))
    assert compiles_against_torch(found.path)
    plain = source_tree(bench.root / "plain", script="setup(install_requires=['torch'])")
    assert not compiles_against_torch(plain)


@pytest.mark.parametrize(
    ("nvcc", "micromamba", "sources", "fetched"),
    [
        ("12.6", True, "pypi,conda-forge", False),
        ("12.8", True, "pypi,conda-forge", True),
        ("13.0", True, "pypi,conda-forge", True),
        ("12.8", True, "pypi", False),
        ("12.8", False, "pypi,conda-forge", True),
    ],
)
def test_an_nvcc_of_torchs_own_release_is_fetched(bench, nvcc, micromamba, sources, fetched):
    bench.set_nvcc(nvcc, "90")
    bench.environ["TORCHUP_SOURCES"] = sources
    if micromamba:
        program(bench.root / "bin/micromamba", "exit 1")
    folder = write_files(source_tree(bench.root / "op"), {"op.cu": "#include <cusparse.h>"})
    plan = bench.plan(folder, toolchain="auto")
    assert plan.cuda == ("12.6" if fetched else nvcc)
    assert ({"cuda-version=12.6", "libcusparse-dev"} <= set(plan.steps[0].argv)) == fetched


def test_cutlass_gets_fewer_compilers(bench, monkeypatch):
    monkeypatch.setattr(
        "torchup.features.build.session.read_resources", lambda *_: BuildResources(64, 24 * 2**30)
    )
    folder = source_tree(bench.root / "op")
    assert bench.plan(folder).jobs == 8
    assert bench.plan(write_files(folder, {"op.cu": "#include <cutlass/cutlass.h>"})).jobs == 4


@pytest.mark.parametrize(
    ("given", "targets", "compiled"),
    [
        (
            "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 --threads 4",
            "90",
            "sm_90",
        ),
        ("-gencode=arch=compute_70,code=[sm_70,compute_70]", "86,120+", "sm_86 sm_120 compute_120"),
        ("-gencode arch=compute_80,code=sm_80 --generate-code=arch=compute_90a,code=sm_90a", "90", "sm_90a"),
        ("-gencode arch=compute_90a,code=sm_90a", "80,90,100", "sm_90a"),
        ("-arch sm_90", "75", "sm_90"),
        ("-arch=native -t=8", "89", "sm_89"),
    ],
)
def test_a_packages_own_architectures_give_way_to_the_targets(given, targets, compiled):
    first, second, *codes = for_targets(["-c", *given.split(), "a.cu"], targets.split(","))
    assert (first, second) == ("-c", "a.cu")
    assert [code.rpartition("=")[2] for code in codes] == compiled.split()


@pytest.mark.parametrize(
    ("said", "is_the_sources"),
    [
        ("csrc/utils.h:39:3: error: 'CHECK_LT' was not declared in this scope", True),
        ('op.cu(12): error: identifier "THCState" is undefined', True),
        ("op.cpp:4:10: fatal error: THC/THC.h: No such file or directory", True),
        ("error: could not create 'build': No space left on device", False),
    ],
)
def test_a_rejected_source_is_told_from_other_failures(bench, said, is_the_sources):
    bench.environ["FAIL_WITH"] = said
    with pytest.raises(TorchupError) as caught:
        wheel_of(bench, "fast-op")
    assert isinstance(caught.value, MiscompiledError) == is_the_sources
