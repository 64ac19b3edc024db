"""plan --resolve and install, with real uv, against an index on loopback."""

import json
import subprocess
import sys
from itertools import product

import pytest

import torchup
from support.compiled_wheels import NEW_SYMBOL, OLD_SYMBOL, extension, fatbin, library
from support.stub_wheels import ARCH, stub, torch_stub
from torchup.environment.installers import MiscompiledError

CUDA_12_DRIVER = {"driver": "550.54.15"}


def resolved(shelf, *packages, machine=None, **options):
    machines = [{**shelf.world.machine, **(machine or {})}]
    return torchup.plan(machines, with_packages=packages, resolve=True, **options)


def relaxed(shelf, tmp_path, *lines, relax=True, **options):
    (tmp_path / "requirements.txt").write_text("\n".join(lines))
    return resolved(shelf, requirements=[tmp_path / "requirements.txt"], relax=relax, **options)


def versions(plan, *names):
    return [plan.packages.get(name) for name in ("torch", *names)]


def test_an_older_release_for_an_older_driver_and_install_agrees(shelf):
    shelf.add("codec", "1.0", extension(OLD_SYMBOL, cuda=12), date="2026-02-01")
    shelf.add("codec", "2.0", extension(NEW_SYMBOL, cuda=12), date="2026-09-05")
    shelf.add("codec", "3.0", extension(NEW_SYMBOL, cuda=13))
    plan = resolved(shelf, "codec", machine=CUDA_12_DRIVER)
    assert versions(plan, "codec", "nvidia-cudnn-cu12") == ["2.10.0", "1.0", "9.0"]
    assert "codec 1.0 was chosen, since codec 3.0 is for CUDA 13, and driver 550.54.15" in plan.warnings[-1]
    assert "codec==1.0" in plan.steps[-1].argv
    assert shelf.world.index.downloads == []
    shelf.world.install({**shelf.world.machine, **CUDA_12_DRIVER}, with_packages=["codec"])
    assert shelf.world.installed() == plan.packages


@pytest.mark.parametrize(
    "only_release",
    [
        {"files": extension(OLD_SYMBOL), "date": "2026-02-01"},
        {"files": extension(cuda=12)},
        {"requires": ["torch==2.10.0"]},
        {"requires": ["nvidia-cudnn-cu12"]},
    ],
    ids=["symbols", "cuda", "pin", "shared files"],
)
def test_torch_moves_for_a_package(shelf, only_release):
    shelf.add("kernels", "1.0", **only_release)
    plan = resolved(shelf, "kernels")
    assert versions(plan, "torchvision", "kernels") == ["2.10.0", "0.25.0", "1.0"]
    assert "needed by kernels" in plan.rejected[0].reason


def test_torch_moves_to_a_release_that_brings_what_a_package_links(shelf):
    shelf.add("nvidia-curand", "10.0", {"nvidia/lib/libcurand.so.10": library()})
    shelf.torch("2.13.0", "0.28.0", "13.0", NEW_SYMBOL, "2026-07-01", requires=["nvidia-curand"])
    shelf.add("runtime-gpu", "1.0", library(links=("libcudart.so.13", "libcurand.so.10")))
    assert versions(resolved(shelf, "runtime-gpu")) == ["2.13.0"]
    assert "needs libcurand.so.10 from nvidia-curand" in resolved(shelf, "runtime-gpu", torch="2.14").summary
    assert versions(resolved(shelf, "runtime-gpu", "nvidia-curand")) == ["2.14.0"]


def test_a_conda_package_whose_source_does_not_build_is_named_and_relax_leaves_it_out(shelf, tmp_path):
    backend = "def build_wheel(*given):\n    raise SystemExit('cairo.pc was not found')\n"
    files = {
        "PKG-INFO": "Metadata-Version: 2.2\nName: drawing\nVersion: 1.2\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n',
        "own.py": f"import warnings\nwarnings.warn('licences have changed')\n{backend}",
    }
    shelf.source("drawing", "1.2", files)
    shelf.add("plain", "1.0")
    project = tmp_path / "environment.yml"
    project.write_text("dependencies:\n  - plain\n  - drawing=1.2\n")
    with pytest.raises(torchup.TorchupError) as caught:
        shelf.world.install(requirements=[project])
    assert caught.value.message.endswith(
        "environment.yml:3: drawing==1.2 has no wheel here, and its build failed:\n    cairo.pc was not found"
    )
    assert "--relax leaves it out" in caught.value.hint
    result = shelf.world.install(requirements=[project], relax=True)
    assert [(each.name, each.given) for each in result.changes] == [("drawing", "")]
    assert shelf.world.installed() == result.packages
    assert "plain" in result.packages


def test_torch_moves_before_a_package_goes_back_years(shelf):
    shelf.add("boost", "1.0", date="2023-01-01")
    shelf.add("boost", "3.0", requires=["nvidia-cudnn-cu12"])
    assert versions(resolved(shelf, "boost"), "boost") == ["2.10.0", "3.0"]
    held = resolved(shelf, "boost", torch="2.14")
    assert held.build is None
    assert "boost would go back years, to 1.0, since nvidia-cudnn-cu12" in held.summary
    assert versions(resolved(shelf, "boost==1.0", torch="2.14"), "boost") == ["2.14.0", "1.0"]


def test_a_release_that_is_years_old_comes_with_the_reason(shelf):
    shelf.add("boost", "1.0", date="2023-01-01")
    shelf.add("boost", "3.0", requires=["absent"])
    assert "boost 1.0 is years older than 3.0: absent was not found" in resolved(shelf, "boost").warnings[-1]


def test_a_package_for_another_cuda_points_to_its_twin(shelf):
    shelf.add("arrays-cuda13x", "1.0", library(links=("libcudart.so.13",)))
    plan = resolved(shelf, "arrays-cuda13x", machine=CUDA_12_DRIVER)
    assert "ask for arrays-cuda12x in place of arrays-cuda13x" in str(plan.ways_forward)


def test_when_nothing_loads_the_exit_code_is_1_and_nothing_is_installed(shelf, tmp_path):
    shelf.add("kernels", "0.0.0.dev0")
    shelf.add("kernels", "0.1", date="2021-01-01")
    shelf.add("kernels", "1.0", extension(cuda=13, kernels=fatbin(70, 80)))
    (tmp_path / "gpu.json").write_text(json.dumps(shelf.world.machine))
    for command in (["plan", "--resolve"], ["install", "--env", shelf.world.env]):
        argv = [
            sys.executable,
            "-m",
            "torchup",
            *command,
            "--machine",
            tmp_path / "gpu.json",
            "--with=kernels",
        ]
        result = subprocess.run([*argv, "--json"], capture_output=True, text=True)
        answer = json.loads(result.stdout)
        assert (result.returncode, answer["build"]) == (1, None)
        assert (
            "kernels 1.0 has no kernels for H100 (compute capability 9.0), only sm_70 sm_80"
            in answer["summary"]
        )
    assert not shelf.world.site.exists()


def test_a_pin_of_a_torch_that_cannot_run_is_refused_for_that_reason(shelf):
    shelf.world.release("2.6.0", "0.21.0", "12.4", sass=(80, 90))
    shelf.add("server", "0.8", requires=["torch==2.6.0"])
    plan = resolved(shelf, "server==0.8", machine={"gpus": [{"name": "RTX 5090"}]})
    assert plan.build is None
    assert plan.summary == (
        "server==0.8 (--with) needs torch 2.6.0, which has no code for RTX 5090 (compute capability 12.0)"
    )


def test_what_was_built_for_numpy_1_gets_it(shelf):
    for version in ("1.26.4", "2.3.0"):
        shelf.add("numpy", version)
    old = library(data=b"module compiled against API version")
    path = shelf.add("vision", "4.6", old, requires=["numpy"])
    shelf.backdate(path)
    assert versions(resolved(shelf, "vision"), "vision", "numpy") == ["2.14.0", "4.6", "1.26.4"]


def test_a_second_run_reads_no_binary_again(shelf, monkeypatch):
    shelf.add("kernels", "1.0", extension(NEW_SYMBOL, cuda=13, kernels=fatbin(90)))
    first = resolved(shelf, "kernels")
    monkeypatch.setattr("torchup.indexes.http.RemoteFile.__init__", lambda *_: pytest.fail("it read a wheel"))
    assert resolved(shelf, "kernels") == first


def test_a_server_without_ranges_leaves_wheels_unjudged_and_says_so(shelf):
    shelf.add("kernels", "1.0", extension(OLD_SYMBOL))
    shelf.world.index.ranges = False
    assert "were not judged" in resolved(shelf, "kernels").warnings[-1]


def test_an_installed_package_is_replaced_when_torch_leaves_it_behind(shelf):
    shelf.add("codec", "1.0", extension(OLD_SYMBOL), date="2026-02-01")
    shelf.add("codec", "2.0", extension(NEW_SYMBOL))
    shelf.world.install(with_packages=["codec"], torch="2.10")
    assert shelf.world.installed()["codec"] == "1.0"
    shelf.world.install(with_packages=["codec"], upgrade=True)
    assert [shelf.world.installed()[name] for name in ("torch", "codec")] == ["2.14.0", "2.0"]


@pytest.mark.parametrize("has_source", [False, True])
def test_a_project_gets_the_python_that_its_pins_have_wheels_for(shelf, tmp_path, has_source):
    for python in ("cp312", "cp313"):
        torch_stub(shelf.world.pypi, "2.14.1", "13.0", tag=f"{python}-{python}-manylinux_2_17_{ARCH}")
    shelf.add("tokens", "0.12", library(), platform=f"cp312-cp312-manylinux_2_17_{ARCH}")
    if has_source:
        shelf.source("tokens", "0.12", {"PKG-INFO": "Metadata-Version: 2.2\nName: tokens\nVersion: 0.12\n"})
    options = {"machine": {"python": "3.13"}, "without": ["torchvision", "torchaudio"]}
    plan = relaxed(shelf, tmp_path, "tokens==0.12", **options)
    assert (plan.python, plan.packages["tokens"], plan.changes) == ("3.12", "0.12", ())
    assert any("requirements.txt:1) has no wheel for Python 3.13" in note for note in plan.warnings)
    assert relaxed(shelf, tmp_path, "tokens==0.12", python="3.13", **options).python == "3.13"


def test_variants_of_a_package_get_one_version_and_the_wanted_one_keeps_its_files(shelf):
    for name, version in product(("vision", "vision-headless"), ("4.6", "4.11")):
        shelf.add(name, version, {"cv/_C.so": library(data=f"{name} {version}".encode())})
    shelf.add("cutout", "1.0", requires=["vision-headless"])
    plan = shelf.world.install(with_packages=["vision==4.6", "cutout"])
    assert versions(plan, "vision", "vision-headless") == ["2.14.0", "4.6", "4.6"]
    assert b"vision 4.6" in (shelf.world.site / "cv/_C.so").read_bytes()
    assert "pylock.last.toml" in plan.steps[-1].argv


def test_an_old_torch_gets_the_setuptools_that_it_imports(shelf):
    shelf.world.release("2.1.0", "0.16.0", "12.1")
    for name, version in [("numpy", "1.26.4"), ("setuptools", "80.1"), ("setuptools", "82.0")]:
        shelf.add(name, version)
    assert versions(resolved(shelf, torch="2.1.0", python="3.11"), "setuptools") == ["2.1.0", "80.1"]


def test_an_old_pin_gets_a_setuptools_that_has_pkg_resources_if_it_can(shelf):
    for version in ("80.9", "84.0"):
        shelf.add("setuptools", version)
    shelf.add("trainer", "1.9", date="2023-04-01")
    shelf.add("modern", "1.0", requires=["setuptools>=84"])
    assert resolved(shelf, "trainer==1.9").packages["setuptools"] == "80.9"
    assert resolved(shelf, "trainer==1.9", "modern").packages["setuptools"] == "84.0"
    assert "setuptools" not in resolved(shelf, "trainer").packages


class TestSource:
    def test_a_script_that_imports_pkg_resources_is_built_with_it(self, shelf, tmp_path):
        shelf.add("setuptools", "80.9", {"pkg_resources.py": ""}, platform="py3-none-any")
        shelf.add("setuptools", "84.0")
        wheel = stub(tmp_path, "speech", "1.0")
        backend = f"import pkg_resources, shutil\ndef build_wheel(to, *_):\n shutil.copy({str(wheel)!r}, to)"
        files = {
            "PKG-INFO": "Metadata-Version: 2.2\nName: speech\nVersion: 1.0\n",
            "pyproject.toml": '[build-system]\nrequires=["setuptools"]\n'
            'build-backend="setup"\nbackend-path=["."]',
            "setup.py": f"{backend}\n return {wheel.name!r}",
        }
        shelf.source("speech", "1.0", files)
        shelf.world.install(with_packages=["speech"])
        assert shelf.world.installed()["speech"] == "1.0"

    def compiling(self, shelf, tmp_path, requires="einops"):
        shelf.add("einops", "0.8")
        shelf.add("fused", "0.3.1.dev1", date="2020-01-01")
        shelf.add("fused", "0.3.1", date="2020-01-01")
        script = (
            f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom torch.utils.cpp_extension import CUDAExtension\n"
        )
        files = {
            "PKG-INFO": "Metadata-Version: 1.0\nName: fused\nVersion: 2.0\n",
            "fused.egg-info/requires.txt": f"torch\n{requires}\n",
            "setup.py": script
            + "from setuptools import setup\nsetup(ext_modules=[CUDAExtension('f', ['f.cu'])])",
        }
        shelf.source("fused", "2.0", files)
        return files

    @pytest.mark.parametrize("arch", [ARCH, "aarch64" if ARCH == "x86_64" else "x86_64"])
    def test_the_newest_source_beats_an_ancient_wheel_and_is_not_run(self, shelf, tmp_path, arch):
        self.compiling(shelf, tmp_path)
        shelf.world.release("2.13.0", "0.28.0", arch=arch)
        plan = resolved(shelf, "fused", machine={"arch": arch})
        assert [plan.packages["fused"], plan.packages["einops"]] == ["2.0", "0.8"]
        assert plan.steps[-1].argv[:3] == ("torchup", "build", "fused==2.0")
        assert not (tmp_path / "ran").exists()

    def test_a_backend_of_its_own_is_not_run_either(self, shelf, tmp_path):
        files = {
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n',
            "own.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
        }
        shelf.source("odd", "1.0", files)
        assert "only in code" in resolved(shelf, "odd").warnings[-1]
        assert not (tmp_path / "ran").exists()

    def test_it_asks_for_torchs_cuda_and_not_its_packers(self, shelf, tmp_path):
        self.compiling(shelf, tmp_path, requires="core-cu13")
        for major in (12, 13):
            shelf.add(f"core-cu{major}", "1.0", library(links=(f"libcudart.so.{major}",)))
        plan = resolved(shelf, "fused", machine=CUDA_12_DRIVER)
        assert versions(plan, "core-cu12", "core-cu13") == ["2.10.0", "1.0", None]

    def test_a_download_says_that_there_is_only_source(self, shelf, tmp_path):
        self.compiling(shelf, tmp_path)
        with pytest.raises(torchup.TorchupError, match="fused has no wheel for the target"):
            shelf.world.install(with_packages=["fused"], download=tmp_path / "wheels")

    def test_it_is_built_once_torch_is_there(self, shelf, tmp_path, monkeypatch):
        self.compiling(shelf, tmp_path)
        seen = []

        def package_wheel(requirement, env, **options):
            seen.append((requirement, "torch" in shelf.world.installed()))
            return shelf.add("fused", "2.0", extension(NEW_SYMBOL)).rename(
                tmp_path / "fused-2.0-py3-none-any.whl"
            )

        monkeypatch.setattr("torchup.features.build.package_wheel", package_wheel)
        shelf.world.install(with_packages=["fused"])
        assert (seen, shelf.world.installed()["fused"]) == ([("fused==2.0", True)], "2.0")

    def test_relax_lifts_a_pin_that_does_not_compile(self, shelf, tmp_path, monkeypatch):
        self.compiling(shelf, tmp_path)
        about = "Metadata-Version: 2.2\nName: fused\nVersion: 1.5\n"
        shelf.source("fused", "1.5", {"PKG-INFO": about, "setup.py": "import torch"})
        project, tried = tmp_path / "requirements.txt", []
        project.write_text("fused==1.5")

        def package_wheel(requirement, env, **options):
            tried.append(requirement)
            if requirement != "fused==2.0":
                raise MiscompiledError("fused", "'CHECK_LT' was not declared", "correct it")
            return shelf.add("fused", "2.0").rename(tmp_path / "fused-2.0-py3-none-any.whl")

        monkeypatch.setattr("torchup.features.build.package_wheel", package_wheel)
        with pytest.raises(torchup.TorchupError, match=r"requirements\.txt:1: 'CHECK_LT'") as caught:
            shelf.world.install(requirements=[project])
        assert caught.value.hint.endswith("--relax tries its newest release")
        for _ in range(2):
            result = shelf.world.install(requirements=[project], relax=True)
            assert [(each.asked, each.given) for each in result.changes] == [("==1.5", "2.0")]
        assert tried == ["fused==1.5", "fused==1.5", "fused==2.0"]

    def test_a_repository_is_read_and_not_run(self, shelf, tmp_path):
        shelf.add("einops", "0.8")
        folder = tmp_path / "repository"
        folder.mkdir()
        script = (
            "from setuptools import setup\nsetup(name='tool', version='1.2', install_requires=['einops'])"
        )
        (folder / "setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{script}")
        git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["tag", "v1"]):
            subprocess.run([*git, *words], check=True)
        plan = resolved(shelf, f"git+{folder.as_uri()}@v1")
        assert versions(plan, "tool", "einops") == ["2.14.0", "1.2", "0.8"]
        assert not (tmp_path / "ran").exists()

    def test_pygs_extensions_are_compiled_where_pyg_has_no_wheel(self, shelf, tmp_path):
        shelf.source(
            "torch-scatter", "2.1.2", {"setup.py": "import torch", "PKG-INFO": "Name: torch-scatter"}
        )
        plan = resolved(shelf, "torch-scatter")
        assert versions(plan, "torch-scatter") == ["2.14.0", "2.1.2"]
        assert any("torch-scatter has no wheel here, and is built" in note for note in plan.warnings)

    def test_a_recent_wheel_beats_a_compile(self, shelf, tmp_path):
        self.compiling(shelf, tmp_path)
        shelf.add("fused", "1.9", extension(NEW_SYMBOL), date="2026-09-02")
        assert resolved(shelf, "fused").packages["fused"] == "1.9"


class TestRelax:
    @pytest.fixture(autouse=True)
    def codecs(self, shelf):
        shelf.add("codec", "0.1", extension("_ZN3c104goneEv"), date="2025-01-01")
        shelf.add("codec", "0.2", extension(OLD_SYMBOL, cuda=12), date="2026-02-01")
        shelf.add("codec", "0.3", extension(OLD_SYMBOL, cuda=12), date="2026-03-01")
        shelf.add("codec", "0.4", extension(NEW_SYMBOL, cuda=13))

    def test_without_it_the_line_is_named(self, shelf, tmp_path):
        plan = relaxed(shelf, tmp_path, "torch==2.10.0", "codec==0.1", relax=False)
        assert plan.build is None
        assert "codec 0.1 was compiled for another PyTorch" in plan.summary
        assert "requirements.txt:2" in plan.summary

    @pytest.mark.parametrize(("asked", "given"), [("==0.1", "0.2"), ("==0.4", "0.3"), (">=0.4", "0.3")])
    def test_a_pin_moves_to_the_nearest_release_that_loads(self, shelf, tmp_path, asked, given):
        plan = relaxed(shelf, tmp_path, "torch==2.10.0", f"codec{asked}")
        assert [(each.name, each.asked, each.given) for each in plan.changes] == [("codec", asked, given)]

    def test_an_unpinned_torch_moves_before_a_pin_does(self, shelf, tmp_path):
        plan = relaxed(shelf, tmp_path, "torch", "codec==0.2")
        assert (versions(plan, "codec"), plan.changes) == (["2.10.0", "0.2"], ())

    def test_a_source_release_without_its_kernels_gives_way_to_one_with_them(self, shelf, tmp_path):
        script = "import torch\nURL = 'https://example.org/releases/download/x'\nSOURCES = ['csrc/scan.cu']"
        for version, more in [
            ("1.0", {}),
            ("1.1", {}),
            ("1.2", {"csrc/scan.cu": ""}),
            ("2.0", {"csrc/scan.cu": ""}),
        ]:
            about = f"Metadata-Version: 2.2\nName: scan\nVersion: {version}\n"
            shelf.source("scan", version, {"setup.py": script, "PKG-INFO": about, **more}, date="2025-01-01")
        refused = relaxed(shelf, tmp_path, "torch==2.10.0", "scan==1.0", relax=False)
        assert refused.build is None and "scan 1.0 predates torch 2.10.0" in refused.summary
        assert relaxed(shelf, tmp_path, "torch==2.10.0", "scan==1.0").packages["scan"] == "1.2"

    def test_a_pin_that_must_move_does_not_take_others_along(self, shelf, tmp_path):
        script = "import torch\nURL = 'https://example.org/releases/download/x'\nSOURCES = ['scan.cu']"
        for version, more in [("1.0", {}), ("1.1", {"scan.cu": ""})]:
            about = f"Metadata-Version: 2.2\nName: scan\nVersion: {version}\n"
            shelf.source("scan", version, {"setup.py": script, "PKG-INFO": about, **more}, date="2025-01-01")
        plan = relaxed(shelf, tmp_path, "codec==0.2", "scan==1.0")
        assert versions(plan, "codec", "scan") == ["2.10.0", "0.2", "1.1"]

    def test_a_torch_that_a_pin_demands_moves_least_too(self, shelf, tmp_path):
        shelf.world.release("2.6.0", "0.21.0", "12.4", sass=(80, 90))
        for version, torch in [("0.6", "==2.6.0"), ("0.7", ">=2.7")]:
            shelf.add("loader", version, requires=[f"torch{torch}"])
        plan = relaxed(shelf, tmp_path, "torch>=2.6", "loader==0.6", machine={"gpus": [{"name": "RTX 5090"}]})
        assert versions(plan, "loader") == ["2.10.0", "0.7"]

    def test_only_the_pin_at_fault_moves_and_the_rest_stay_newest(self, shelf, tmp_path):
        shelf.add("arrays", "1.0", library(), platform=f"cp27-cp27m-manylinux_2_17_{ARCH}")
        for name, version in [("arrays", "1.5"), ("arrays", "2.0"), ("plots", "1.0"), ("plots", "2.0")]:
            shelf.add(name, version, library(), requires=["arrays"] if name == "plots" else [])
        plan = relaxed(shelf, tmp_path, "arrays==1.0", "plots>=1", "codec==0.4")
        assert versions(plan, "arrays", "plots") == ["2.14.0", "1.5", "2.0"]
        assert [each.name for each in plan.changes] == ["arrays"]
