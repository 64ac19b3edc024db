"""Each check is silent on a healthy machine, and speaks when its one thing is broken."""

import json
import shutil
from pathlib import Path

import pytest

from support.source_trees import CUDA_CMAKE, GH200, H100, PROJECTS, program, torch_tree, write_files
from torchup.catalogue.companions import pythons_of
from torchup.features.build.preflight import libraries
from torchup.features.build.toolchain import tools
from torchup.features.build.toolchain.compilers import compiler_limits


def only(findings, id, severity="error"):
    assert list(findings) == [(id, severity)]
    return findings[id, severity]


@pytest.mark.parametrize("options", [{}, {"static_cuda": True}, {"cpu": True}, {"ptx": True}])
def test_a_healthy_machine(bench, options):
    assert bench.findings(**options) == {}


def test_an_error_stops_the_build_before_anything_is_written(bench):
    bench.set_compiler("g++ (GCC) 14.2.0")
    assert bench.build().state == "refused"
    assert not (bench.root / "work").exists()


def test_gcc_too_new_names_one_that_would_do(bench):
    bench.set_compiler("g++ (GCC) 14.2.0")
    older = program(bench.root / "bin/g++-13", "")
    assert f"CXX={older}" in only(bench.findings(), "build-gcc-too-new").fix
    assert bench.findings(variables={"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}) == {}


@pytest.mark.parametrize(
    "complaint",
    [
        'error: exception specification is incompatible with that of previous function "cospi"',
        "math_functions.hpp:2982:17: error: sinpi is missing exception specification throw()",
    ],
)
def test_headers_that_clash_with_glibc_are_found_by_compiling(bench, complaint):
    nvcc = bench.cuda / "bin/nvcc"
    failing = f"case $* in *-DMENDED*) ;; *trial.cu) echo '{complaint}' >&2; exit 1;; esac\n"
    nvcc.write_text(f"{nvcc.read_text()}\n{failing}")
    assert only(bench.findings(), "build-glibc-too-new").evidence[1] == complaint
    assert bench.findings(variables={"CUDAFLAGS": "-DMENDED"}) == {}
    assert bench.findings(cpu=True) == {}


def test_any_other_failure_of_the_trial_stops_the_build(bench):
    nvcc, complaint = bench.cuda / "bin/nvcc", "std_function.h:435: error: parameter packs not expanded"
    nvcc.write_text(f"{nvcc.read_text()}\ncase $* in *trial.cu) echo '{complaint}'; exit 1;; esac\n")
    assert only(bench.findings(), "build-trial-failed").evidence[1] == complaint


def test_the_toolkits_own_limit_outranks_the_table(bench):
    write_files(bench.cuda, {"include/crt/host_config.h": "#if __GNUC__ > 11\n\n#error too new\n#endif\n"})
    assert "gcc 11 at most" in only(bench.findings(), "build-gcc-too-new").evidence[1]


def test_a_wrapper_script_leads_to_its_toolkit(bench):
    del bench.environ["CUDA_HOME"]
    program(bench.root / "bin/nvcc", f'exec {bench.cuda}/bin/nvcc "$@"')
    assert bench.plan().env["CUDA_HOME"] == str(bench.cuda)


@pytest.mark.real
def test_the_limits_of_a_real_toolkit(bench):
    bench.environ["CUDACXX"] = shutil.which("nvcc")
    header = Path(bench.plan().env["CUDA_HOME"], "include/crt/host_config.h").read_text()
    limits = compiler_limits(header)
    assert f"later than {limits['gcc']} are not supported" in header
    assert limits["clang"] >= 17


def test_gcc_too_old(bench):
    bench.set_compiler("g++ (GCC) 8.5.0 20210514 (Red Hat 8.5.0-22)")
    only(bench.findings(), "build-gcc-too-old")


@pytest.mark.parametrize("variable", ["CXX", "CUDA_HOME"])
def test_a_missing_tool(bench, variable):
    only(bench.findings(variables={variable: "/no/such"}, cudnn=False), "build-tool-missing")


@pytest.mark.parametrize("listed", ["75 80 90", ""])
def test_an_architecture_that_nvcc_lacks(bench, listed):
    bench.set_nvcc("12.6", listed)
    assert "CUDA 12.8" in only(bench.findings(archs="12.0"), "build-unsupported-gpu-arch").fix


def test_a_toolkit_outside_the_releases_range(bench):
    bench.set_nvcc("13.0", "90")
    only(bench.findings(), "build-cuda-mismatch", "warning")
    bench.set_nvcc("10.2", "90")
    assert "11.0 or newer" in bench.findings()["build-cuda-mismatch", "error"].summary


def test_the_toolkit_asked_for_is_not_there(bench):
    only(bench.findings(cuda="12.1"), "build-cuda-mismatch")


def test_a_driver_too_old_for_the_toolkit_or_for_its_ptx(bench):
    only(bench.findings(machines={**H100, "driver": "520.61.05"}), "driver-too-old")
    assert bench.findings(machines={**H100, "driver": "535.54.03"}) == {}
    only(bench.findings(machines={**H100, "driver": "535.54.03"}, ptx=True), "driver-too-old", "warning")


def test_cudnn_too_old(bench):
    bench.set_cudnn(8, 0)
    only(bench.findings(), "build-cudnn-too-old")
    assert bench.findings(cudnn=False) == {}


def test_cudnn_whose_version_the_tree_cannot_read(bench):
    write_files(bench.tree, {"cmake/public/cuda.cmake": "file(READ ${DIR}/cudnn.h TEXT)\n"})
    only(bench.findings(), "build-cudnn-version-unread")


def test_cudnn_is_not_left_out_silently(bench, monkeypatch):
    monkeypatch.setattr(tools, "_SYSTEM_PREFIXES", ())
    (bench.cuda / "include/cudnn.h").unlink()
    only(bench.findings(), "build-library-left-out", "warning")
    only(bench.findings(cudnn=True), "build-header-missing")


@pytest.mark.parametrize(
    ("file", "id"),
    [
        ("include/cusparse.h", "build-header-missing"),
        ("lib64/libcublasLt_static.a", "build-static-library-missing"),
    ],
)
def test_a_missing_file(bench, file, id):
    (bench.cuda / file).unlink()
    assert Path(file).name in only(bench.findings(static_cuda=True), id).evidence[0]


def test_headers_that_torchs_own_headers_include(bench, tmp_path):
    bench.set_torch("12.6")
    (bench.cuda / "include/cusparse.h").unlink()
    assert bench.findings(PROJECTS / "doubler") == {}
    files = {"setup.py": "import torch", "op.cu": "#include <ATen/cuda/CUDAContext.h>\n"}
    only(bench.findings(write_files(tmp_path / "extension", files)), "build-header-missing")


def test_python_without_headers_or_of_the_wrong_version(bench, monkeypatch):
    answer = '{"version": "%s", "arch": "%s", "site": "/s", "path": [], "has_headers": %s}'

    def python(version, headers):
        return program(
            bench.root / "env/bin/python", f"echo 'torchup:{answer % (version, H100['arch'], headers)}'"
        )

    monkeypatch.setattr(libraries, "pythons_of", pythons_of)
    only(bench.findings(env=python("3.11", "false")), "build-header-missing")
    only(bench.findings(env=python("3.8", "true")), "build-python-unsupported")
    other = {**H100, "python": "3.12"}
    only(bench.findings(env=python("3.11", "true"), machines=other), "build-python-unsupported", "warning")


@pytest.mark.parametrize(("cuda", "id"), [(None, "build-needs-torch"), ("11.8", "build-cuda-mismatch")])
def test_an_extension_and_its_torch(bench, cuda, id):
    bench.set_torch(cuda)
    only(bench.findings(PROJECTS / "doubler"), id)


def test_gcc_12_is_too_new_where_nvcc_garbles_the_pybind11_of_torch(bench):
    bench.set_torch("12.1")
    bench.set_nvcc("12.1", "80 90")
    assert ("build-gcc-too-new", "error") not in bench.findings(PROJECTS / "doubler")
    cast = "return caster.operator typename make_caster<T>::template cast_op_type<T>();"
    write_files(bench.site, {"torch/include/pybind11/cast.h": cast})
    found = bench.findings(PROJECTS / "doubler")["build-gcc-too-new", "error"]
    assert found.evidence[1] == "nvcc 12.1 accepts gcc 11 at most with this torch's pybind11"
    assert "gxx_impl_linux-64=11" in str(bench.plan(PROJECTS / "doubler", toolchain="conda").steps)


def test_missing_submodules(bench):
    (bench.tree / "third_party/one/LICENSE").unlink()
    assert only(bench.findings(), "build-submodules-missing").evidence == ("empty: third_party/one",)
    assert bench.findings(variables={"USE_SYSTEM_LIBS": "1"}) == {}


@pytest.mark.parametrize("text", [None, CUDA_CMAKE.replace("CUDA::cublas CUDA::cublasLt CUDA", "other CUDA")])
def test_a_tree_that_the_static_edit_does_not_fit(bench, tmp_path, text):
    tree = torch_tree(tmp_path / "fork", {"cmake/public/cuda.cmake": text})
    only(bench.findings(tree, static_cuda=True), "build-edit-does-not-fit")


def test_memory_sets_the_job_count(bench, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    bench.environ["SLURM_MEM_PER_NODE"] = "5000"
    assert (bench.plan().jobs, bench.plan(cpu=True).jobs) == (1, 2)
    assert only(bench.findings(jobs=64), "build-out-of-memory").fix == "pass --jobs 1"
    only(bench.findings(variables={"MAX_JOBS": "2"}), "build-out-of-memory", "warning")


def test_too_little_disk(bench, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    only(bench.findings(), "build-disk-too-small")


def test_many_architectures_in_a_static_build(bench):
    only(bench.findings(archs="8.0,9.0", static_cuda=True), "build-relocation-overflow", "warning")


def test_a_cpu_build_is_never_a_silent_default(bench):
    assert (
        "CPU only" in only(bench.findings(machines={"gpus": []}), "build-target-unknown", "warning").summary
    )


def test_another_architecture_can_be_planned_but_not_built(bench):
    other = GH200 if H100["arch"] == "x86_64" else {**H100, "arch": "x86_64"}
    only(bench.findings(machines=other), "build-wrong-machine", "warning")
    assert bench.build(machines=other).state == "refused"


def test_options_that_do_not_apply(bench):
    bench.set_torch("12.6")
    only(bench.findings(PROJECTS / "doubler", nccl=True), "build-option-unsupported")
    bench.set_compiler("Debian clang version 17.0.6")
    assert "clang" in only(bench.findings(openmp="gnu"), "build-option-unsupported").summary


@pytest.mark.parametrize(("revision", "gcc", "warned"), [(25, 13, True), (29, 11, False), (34, 13, False)])
def test_condas_gcc_suits_the_environments_libstdcxx(bench, revision, gcc, warned):
    library = f"/lib/libstdc++.so.6.0.{revision}"
    answer = {"version": "3.11", "arch": H100["arch"], "site": "/s", "path": [], "libstdcxx": library}
    python = program(bench.root / "env/bin/python", f"echo 'torchup:{json.dumps(answer)}'")
    plan = bench.plan(env=python, toolchain="conda")
    assert any(word.startswith("gxx") and word.endswith(f"={gcc}") for word in plan.steps[0].argv)
    assert [found.id for found in plan.findings] == ["libstdcxx-too-old"] * warned
    assert (f'INPUT("{library}")\n' in plan.files.values()) != warned


@pytest.mark.parametrize("lld", [{"LDFLAGS": "-fuse-ld=lld"}, {"CMAKE_LINKER_TYPE": "LLD"}])
def test_prioritised_text_with_lld(bench, lld):
    layout = "USE_PRIORITIZED_TEXT_FOR_LD"
    assert list(bench.findings(variables={**lld, layout: "1"})) == [("build-option-unsupported", "error")]
    assert bench.findings(variables={**lld, layout: "0"}) == {}
