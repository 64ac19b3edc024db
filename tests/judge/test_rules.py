"""The judge, on small real libraries in wheels."""

import sys
from functools import partial

import pytest

from support.compiled_wheels import NEW_SYMBOL, OLD_SYMBOL, extension, fatbin, library
from support.stub_wheels import stub
from torchup import Gpu, Machine
from torchup.judge.binaries import Binaries
from torchup.judge.faults import Surroundings
from torchup.judge.files import wheel_files
from torchup.judge.rules import cuda_in_name, faults_of, for_cuda
from torchup.judge.store import Store
from torchup.judge.whole_set import overlaps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the libraries are ELF")
BIG = 200_000


def on(capability="9.0", driver="580.95.05"):
    return (Machine(os="linux", driver=driver, gpus=(Gpu("the card", capability),)),)


def around(cuda="13.0", machines=None, **facts):
    major = (cuda or "").partition(".")[0]
    usual = Surroundings(
        "2.14.0",
        cuda,
        lambda symbols: [name for name in symbols if name == OLD_SYMBOL],
        {f"libcudart.so.{major}", f"libcublas.so.{major}", "libcudnn.so.9"},
        {"numpy": "2.3.0"},
        machines or on(),
        "2.34",
    )
    return usual._replace(**facts)


@pytest.fixture
def package(tmp_path):
    def make(files, name="unheard-of", requires=()):
        path = stub(tmp_path, name, "1.0", files=files, requires=requires)
        return Binaries(name, "1.0", partial(wheel_files, None, path.as_uri()))

    return make


def kinds(binaries, surroundings=None):
    return [
        each.kind if each.fatal else f"{each.kind}?" for each in faults_of(binaries, surroundings or around())
    ]


def test_a_symbol_that_torch_lacks_is_named(package):
    (fault,) = faults_of(package({"p/_C.so": extension(OLD_SYMBOL)}), around())
    assert str(fault) == (
        "unheard-of 1.0 was compiled for another PyTorch: _C.so needs c10::before, which torch 2.14.0 lacks"
    )
    assert kinds(package({"p/_C.so": extension(NEW_SYMBOL)})) == []


def test_a_symbol_that_the_package_supplies_itself_is_not_missed(package):
    files = {"p/_C.so": extension(OLD_SYMBOL), "p/libown.so": library(defines=(OLD_SYMBOL,))}
    assert kinds(package(files, requires=["torch"])) == []


def test_libraries_named_for_other_releases_of_torch_are_not_opened(package):
    files = {f"p/addon_torch{release}-cuda.so": extension(OLD_SYMBOL) for release in (28, 29)}
    assert kinds(package(files)) == []
    assert kinds(package({"p/addon_torch29-cuda.so": extension(OLD_SYMBOL)})) == ["torch"]


def test_one_alternative_that_loads_is_enough(package):
    files = {"p/ops_210.so": extension(OLD_SYMBOL), "p/ops_214.so": extension(NEW_SYMBOL)}
    assert kinds(package(files)) == []
    assert kinds(package({**files, "p/other.so": extension(OLD_SYMBOL)})) == ["torch"]


@pytest.mark.parametrize(
    "plugin", [partial(extension, OLD_SYMBOL), partial(library, links=("libcudart.so.11",))]
)
def test_an_optional_plugin_condemns_only_a_package_that_exists_for_it(package, plugin):
    files = {"p/core.so": library(padding=BIG), "p/plugin.so": plugin()}
    assert kinds(package(files)) == []
    assert kinds(package(files, requires=["torch"])) in (["torch"], ["cuda"])


def test_a_plugin_for_what_no_wheel_supplies_is_ignored(package):
    files = {
        "p/cuda.so": library(links=("libcudart.so.13",), padding=BIG),
        "p/tensorrt.so": library(links=("libcudart.so.13", "libnvinfer.so.10")),
    }
    assert kinds(package(files, "runtime-gpu")) == []


def test_another_cuda_is_a_fault_even_when_some_other_package_brings_it(package):
    both = around(libraries={"libcudart.so.12", "libcudart.so.13"})
    (fault,) = faults_of(package({"p/_C.so": extension(cuda=12)}), both)
    assert (fault.kind, fault.cuda_major, fault.too_old) == ("cuda", 12, True)
    assert kinds(package({"p/_C.so": extension(cuda=12)}, requires=["nvidia-cuda-runtime-cu12"]), both) == []


def test_an_older_cudnn_than_torchs(package):
    assert kinds(package({"p/gpu.so": library(links=("libcudnn.so.8",))})) == ["cuda"]


def test_a_part_of_cuda_that_no_package_brings(package):
    random, plain = ({"links": ("libcudart.so.13", *more)} for more in (["libcurand.so.10"], []))
    binaries = package({"p/gpu.so": library(**random, padding=BIG), "p/small.so": library(**plain)})
    (fault,) = faults_of(binaries, around())
    assert "needs libcurand.so.10 from nvidia-curand, which torch 2.14.0 does not bring" in str(fault)
    assert kinds(binaries, around(libraries={"libcudart.so.13", "libcurand.so.10"})) == []
    assert kinds(package({"p/gpu.so": library(**plain, padding=BIG), "p/small.so": library(**random)})) == []


def test_the_driver(package):
    old = around("12.8", on(driver="550.54.15"))
    assert kinds(package({"p/_C.so": extension(cuda=13)}), old) == ["driver"]
    static = package({"p/core.so": library()}, "engine-cu13")
    assert kinds(static, old) == ["driver"]
    assert kinds(static, old._replace(versions={"engine-cu12": "1.0"})) == []


def test_a_library_for_each_cuda_release_must_reach_torchs(package):
    files = {f"p/lib_cuda{tag}.so": library(links=(f"libcudart.so.{tag[:2]}",)) for tag in ("118", "124")}
    assert kinds(package(files), around("12.4")) == []
    assert kinds(package(files), around("12.8")) == ["cuda"]


@pytest.mark.parametrize(
    ("code", "machines", "expected"),
    [
        (fatbin(80, 90), on("8.6"), []),
        (fatbin(80, 90), on("7.5"), ["kernels"]),
        (fatbin(80, 90), on("12.0"), ["kernels"]),
        (fatbin(80, ptx=[80]), on("12.0"), []),
        (fatbin(80, ptx=[80]), on("9.0", "525.60.13"), ["kernels"]),
        (fatbin("90a", 100), on("8.0"), []),
        (fatbin(80, 90), (*on("9.0"), *on("7.0")), ["kernels"]),
    ],
    ids=["minor", "older", "newer", "ptx", "ptx too new", "special", "second machine"],
)
def test_kernels(package, code, machines, expected):
    assert kinds(package({"p/_C.so": extension(cuda=12, kernels=code)}), around("12.8", machines)) == expected


def test_glibc_is_read_from_the_library_whatever_the_tag_says(package):
    needy = package({"p/_C.so": library(links=("libtorch_cpu.so",), needs=("getrandom",))})
    assert kinds(needy, around(glibc="2.17")) == ["glibc"]
    assert kinds(needy, around(glibc="2.28")) == []


def test_a_system_library_is_only_a_remark(package):
    assert kinds(package({"p/_C.so": library(links=("libtorch_cpu.so", "libavcodec.so.61"))})) == ["system?"]


def test_two_wheels_with_one_file(package):
    def owner(name, path):
        return package({path: library(data=name.encode())}, name)

    cudnns = [owner(f"nvidia-cudnn-cu{major}", "nvidia/cudnn/lib/libcudnn.so.9") for major in (12, 13)]
    assert [(each.package, each.fatal) for each in overlaps(cudnns, "13.0")] == [("nvidia-cudnn-cu12", True)]
    twins = [owner(name, "cv2/cv2.abi3.so") for name in ("opencv-python", "opencv-python-headless")]
    assert [each.fatal for each in overlaps(twins, "13.0")] == [False]


def test_a_file_that_is_not_elf_is_passed_over(package):
    assert kinds(package({"p/_C.so": b"a link script", "p/cut.so": extension(OLD_SYMBOL)[:100]})) == []


@pytest.mark.parametrize(
    ("name", "major"),
    [
        ("cupy-cuda12x", 12),
        ("jax-cuda13-plugin", 13),
        ("spconv-cu120", 12),
        ("cute12", None),
        ("mcu12", None),
    ],
)
def test_the_cuda_in_a_name(name, major):
    assert cuda_in_name(name) == major
    assert cuda_in_name(for_cuda(name, 11)) == (major and 11)


def test_a_damaged_cache_file_is_read_anew(tmp_path):
    store = Store(tmp_path)
    assert [store.remember("key", lambda: 1), store.remember("key", lambda: 2)] == [1, 1]
    next(tmp_path.rglob("*.json")).write_text("{")
    assert store.remember("key", lambda: 3) == 3
