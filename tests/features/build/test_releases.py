"""What differs from one PyTorch release to the next."""

import pytest

from support.source_trees import H100, PROJECTS, program, torch_tree, write_files
from torchup.catalogue.companions import releases
from torchup.catalogue.reported import reported_builds
from torchup.features.build.recipe_tables import release_needs
from torchup.system.errors import TorchupError


def tree_of(tmp_path, version, requires):
    pyproject = f"[build-system]\nrequires = {requires!r}\n"
    return torch_tree(tmp_path / version, {"version.txt": version, "pyproject.toml": pyproject})


@pytest.mark.parametrize("release", releases())
def test_a_releases_toolkits_are_among_those_it_was_published_for(release):
    builds = reported_builds("linux-x86_64")
    published = {build.cuda for build in builds if (build.source, build.torch) == ("pytorch", release)}
    assert set(release_needs(release).cuda) <= published


@pytest.mark.parametrize(
    ("gcc", "last", "first", "cuda"),
    [("8.5.0", "2.2.1", "2.2.2", "12.1"), ("11.2.0", "2.11", "2.12", "12.6")],
)
def test_the_release_that_outgrew_a_gcc(bench, gcc, last, first, cuda):
    bench.set_compiler(f"g++ (GCC) {gcc}")
    bench.set_nvcc(cuda, "90")
    assert bench.findings(last) == {}
    assert list(bench.findings(first)) == [("build-gcc-too-old", "error")]


@pytest.mark.parametrize(("gcc", "severity"), [("9.4.0", "error"), ("11.2.0", "warning")])
def test_an_extension_may_do_with_an_older_gcc_that_has_cxx20(bench, gcc, severity):
    bench.set_compiler(f"g++ (GCC) {gcc}")
    write_files(bench.site, {"torch/version.py": "__version__ = '2.12.0'\ncuda = '12.6'\n"})
    assert list(bench.findings(PROJECTS / "doubler")) == [("build-gcc-too-old", severity)]


@pytest.mark.parametrize(("clang", "refused"), [("14.0.6", True), ("16.0.0", False)])
def test_a_trees_oldest_clang(bench, clang, refused):
    bench.set_compiler(f"Debian clang version {clang}")
    write_files(bench.tree, {"CMakeLists.txt": 'message(FATAL_ERROR "Clang-16 or newer is required")'})
    assert (("build-gcc-too-old", "error") in bench.findings()) == refused


def test_a_toolkit_too_old_for_a_release_is_refused_before_the_fetch(bench):
    bench.set_nvcc("12.4", "90")
    assert bench.findings("2.13") == {}
    assert "12.6 or newer" in bench.findings("2.14")["build-cuda-mismatch", "error"].summary


def test_a_toolkit_that_the_release_rejects_is_not_suggested(bench):
    volta = {**H100, "gpus": [{"name": "V100", "compute_capability": "7.0"}], "driver": "535.104.05"}
    with pytest.raises(TorchupError) as error:
        bench.plan("2.15", machines=volta, toolchain="conda")
    assert "--cuda 12.9" in error.value.hint


def test_a_cudnn_that_cmake_accepts_and_the_readme_does_not(bench):
    bench.set_cudnn(8, 9)
    assert bench.findings("2.11") == {}
    assert list(bench.findings("2.12")) == [("build-cudnn-too-old", "warning")]


@pytest.mark.parametrize(("arch", "last", "first"), [("9.0a", "2.3", "2.4"), ("10.0f", "2.8", "2.9")])
def test_the_release_that_learnt_to_read_an_architecture(bench, arch, last, first):
    bench.set_nvcc("12.9", "90 100")
    assert list(bench.findings(last, archs=arch)) == [("build-unsupported-gpu-arch", "error")]
    assert bench.findings(first, archs=arch) == {}


def test_a_tree_may_be_patched_to_read_more_architectures(bench, tmp_path):
    bench.set_nvcc("12.8", "120")
    tree = tree_of(tmp_path, "2.5.1", ["setuptools"])
    assert list(bench.findings(tree, archs="12.0")) == [("build-unsupported-gpu-arch", "warning")]


def test_the_published_static_recipe_for_2_0_1(bench):
    bench.set_nvcc("11.7", "80")
    bench.set_compiler("g++ (GCC) 11.4.0")
    plan = bench.plan("2.0.1", static_cuda=True, archs="8.0", cuda="11.7", nccl=False, cudnn=False)
    assert plan.findings == ()
    assert [plan.env[name] for name in ("CUDA_SEPARABLE_COMPILATION", "USE_NCCL", "USE_CUDNN")] == [
        "1",
        "0",
        "0",
    ]
    assert "CUDA_SEPARABLE_COMPILATION" not in bench.plan("2.1.0", static_cuda=True, archs="8.0").env


def test_cuda_13_has_another_static_cufft(bench):
    (bench.cuda / "lib64/libcufft_static_nocallback.a").unlink()
    assert list(bench.findings("2.14.1", static_cuda=True)) == [("build-static-library-missing", "error")]
    bench.set_nvcc("13.0", "90")
    assert bench.findings("2.14.1", static_cuda=True) == {}
    (bench.cuda / "lib64/libcufft_static.a").unlink()
    assert list(bench.findings("2.14.1", static_cuda=True)) == [("build-static-library-missing", "error")]


def test_a_backport_does_not_hide_the_standard_library(bench, tmp_path):
    argv = bench.plan(tree_of(tmp_path, "2.2.2", ["dataclasses", "astunparse"])).steps[0].argv
    assert "astunparse" in argv and "dataclasses" not in argv


@pytest.mark.parametrize(("version", "bounded"), [("2.2.2", True), ("2.3.0", False)])
def test_an_old_tree_is_kept_from_numpy_2(bench, tmp_path, version, bounded):
    (bench.site / "numpy-2.1.0.dist-info").mkdir()
    plan = bench.plan(tree_of(tmp_path, version, ["numpy"]))
    assert ("numpy<2" in plan.steps[0].argv) == bounded


@pytest.mark.parametrize(
    ("version", "requires", "cmake", "bound"),
    [
        ("2.14.0", ["scikit-build-core"], "3.25.1", "cmake>=3.27"),
        ("2.1.0", ["cmake"], "3.18.4", "cmake>=3.19"),
    ],
)
def test_a_cmake_too_old_for_a_tree_that_names_no_version(bench, tmp_path, version, requires, cmake, bound):
    program(bench.root / "bin/cmake", f"echo cmake version {cmake}")
    tree = write_files(tree_of(tmp_path, version, requires), {"CMakeLists.txt": ""})
    assert bound in bench.plan(tree, static_cuda=True).steps[0].argv
