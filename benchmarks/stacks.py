"""How many common stacks load as ``plan --resolve`` chooses them, and how many as plain uv does.

    python benchmarks/stacks.py FOLDER [--only TEXT] [--machines NAME...] [--resolve-only]

Every stack is resolved for five machines, from PyPI alone. Each set for x86_64 is then really installed, and
checked by means that share nothing with torchup's judge. A set loads when:

- its modules import, after torch, and the libraries that they would open on a GPU open;
- no two of its packages own one CUDA library;
- its torch has code for the machine's GPU, and no CUDA runtime that was loaded is too new for its driver;
- no library that was loaded from it needs a newer glibc than the machine's.

No GPU is used: a stub stands in for the driver, no kernel runs, and only torch's own architectures are
checked. Sets for aarch64 are only resolved. FOLDER keeps the results, so a run can be continued. It needs
FFmpeg's libraries, libGL, readelf, a C compiler and about 40 GB for uv's cache.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

from uv import find_uv_bin

import torchup

PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
MACHINES = {
    "h100": ("H100", "9.0", "580.95.05", "2.34", "x86_64"),
    "rtx5090": ("RTX 5090", "12.0", "580.95.05", "2.34", "x86_64"),
    "a100": ("A100", "8.0", "550.54.15", "2.34", "x86_64"),
    "v100": ("V100", "7.0", "535.104.05", "2.31", "x86_64"),
    "gh200": ("GH200 480GB", "9.0", "580.95.05", "2.34", "aarch64"),
}
# Packages, then what must import; a name with ".so" is a pattern for libraries of which one must open.
STACKS = {
    "transformers accelerate": "transformers.models.llama.modeling_llama accelerate",
    "diffusers transformers": "diffusers.models",
    "peft bitsandbytes": "peft bitsandbytes bitsandbytes/libbitsandbytes_cuda{cuda}.so",
    "bitsandbytes": "bitsandbytes bitsandbytes/libbitsandbytes_cuda{cuda}.so",
    "xformers": "xformers.ops",
    "xformers==0.0.35": "xformers.ops xformers/_C*.so",
    "torchcodec": "torchcodec.decoders",
    "datasets torchcodec": "datasets torchcodec.decoders",
    "torchao": "torchao.quantization torchao/_C*abi3.so",
    "onnxruntime-gpu": "onnxruntime onnxruntime/capi/libonnxruntime_providers_cuda.so",
    "jax[cuda12]": "jax jax_cuda12_plugin",
    "cupy-cuda12x": "cupy cupy.cuda.cufft",
    "jax[cuda12] cupy-cuda12x": "jax cupy cupy.cuda.cufft",
    "faiss-gpu-cu12": "faiss",
    "faiss-cpu sentence-transformers": "faiss sentence_transformers",
    "lightning torchmetrics": "lightning",
    "timm opencv-python-headless": "timm cv2",
    "opencv-python-headless==4.8.1.78": "cv2",
    "kornia": "kornia",
    "torch-geometric": "torch_geometric",
    "deepspeed": "deepspeed",
    "xgboost": "xgboost",
    "faster-whisper": "faster_whisper",
    "numba scipy": "numba scipy.linalg",
    "tensordict torchrl": "tensordict torchrl",
    "monai": "monai",
    "ultralytics": "ultralytics",
    "liger-kernel": "liger_kernel.ops.rms_norm",
    "nvidia-dali-cuda120": "nvidia.dali",
    "vllm": "vllm vllm/_C*.so",
}
DRIVER_STUB = "int cuInit(unsigned flags) { return 100; }"
TRIAL = r"""
import collections, ctypes, glob, importlib, json, os, re, subprocess, sys, sysconfig
import importlib.metadata as md
site = sysconfig.get_path("purelib")
import torch
for name in sys.argv[1:]:
    if ".so" not in name:
        importlib.import_module(name)
        continue
    paths = glob.glob(os.path.join(site, name.format(cuda=torch.version.cuda.replace(".", ""))))
    if "{cuda}" in name and not paths:
        sys.exit(f"no {name} for CUDA {torch.version.cuda}")
    for path in paths[:1]:
        ctypes.CDLL(os.path.join(os.path.dirname(path), "libonnxruntime_providers_shared.so"),
                    os.RTLD_GLOBAL) if "onnx" in path else None
        # The stub driver gets the functions that it calls. Those of torch are then asked for one by one.
        table = subprocess.run(["readelf", "-W", "--dyn-syms", path], capture_output=True, text=True).stdout
        calls = "".join(f"void {name}() {{}}" for name in re.findall(r"UND (cu[A-Z]\w+)", table))
        shim = os.path.abspath(f"calls-{len(calls)}.so")
        subprocess.run(["cc", "-shared", "-o", shim, "-xc", "-"], input=calls, text=True, check=True)
        ctypes.CDLL(shim, os.RTLD_GLOBAL)
        libc = ctypes.CDLL(None)
        libc.dlopen.restype, libc.dlerror.restype, libc.dlsym.restype = (
            ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        handle = libc.dlopen(path.encode(), os.RTLD_LAZY) or sys.exit(libc.dlerror().decode())
        for symbol in re.findall(r"GLOBAL \w+ +UND (_ZNK?(?:3c10|2at|5torch)\w+|aoti_\w+|torch_\w+)", table):
            if not libc.dlsym(ctypes.c_void_p(handle), symbol.encode()):
                sys.exit(f"{path} needs {symbol}")
owners = collections.Counter(
    line.partition(",")[0] for each in md.distributions()
    for line in (each.read_text("RECORD") or "").splitlines() if re.match(r"nvidia/[^,]*\.so", line))
if max(owners.values(), default=0) > 1:
    sys.exit(f"two packages own {owners.most_common(1)[0][0]}")
mapped = {line.split()[-1] for line in open("/proc/self/maps") if site in line and ".so" in line}
needs = subprocess.run(["readelf", "-W", "-d", "-V", *(p for p in mapped if "/nvidia/" not in p)],
                       capture_output=True, text=True).stdout
print(json.dumps({
    "archs": torch._C._cuda_getArchFlags().split(),
    "cuda": max(map(int, re.findall(r"libcudart\.so\.(\d+)", " ".join(mapped)))),
    "glibc": max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs))),
}))
os._exit(0) if not sys.stdout.flush() else None
"""


def remembered(folder, key, work):
    """Without ``work``, None for what has not been done."""
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if work and not path.exists():
        path.write_text(json.dumps({**work(), "key": key}))
    return json.loads(path.read_text()) if path.exists() else None


def by_torchup(folder, machine, stack):
    gpu, capability, driver, glibc, arch = MACHINES[machine]
    facts = {"os": "linux", "arch": arch, "glibc": glibc, "python": PYTHON, "driver": driver}
    file = folder / f"{machine}.machine"
    file.write_text(json.dumps({**facts, "gpus": [{"name": gpu, "compute_capability": capability}]}))
    try:
        plan = torchup.plan(file, with_packages=stack.split(), resolve=True)
    except torchup.TorchupError as error:
        return {"refused": error.message}
    if plan.build is None:
        return {"refused": plan.summary}
    pins = sorted(f"{name}=={version}" for name, version in plan.packages.items())
    return {"pins": pins, "notes": plan.warnings}


def by_uv(machine, stack):
    *_, glibc, arch = MACHINES[machine]
    platform = f"{arch}-manylinux_{glibc.replace('.', '_')}"
    argv = [
        find_uv_bin(),
        "pip",
        "compile",
        "-q",
        "--no-annotate",
        "--no-header",
        "--python-platform",
        platform,
    ]
    wanted = "\n".join(["torch", "torchvision", "torchaudio", *stack.split()])
    result = subprocess.run([*argv, "-"], input=wanted, capture_output=True, text=True)
    return {"refused": result.stderr[:200]} if result.returncode else {"pins": sorted(result.stdout.split())}


def trial(env, pins, checks):
    """One environment serves every set, so that only what differs is linked and compiled again."""
    uv, stub = find_uv_bin(), env.with_suffix(".stub") / "libcuda.so.1"
    if not stub.exists():
        stub.parent.mkdir()
        subprocess.run(["cc", "-shared", "-o", stub, "-xc", "-"], input=DRIVER_STUB, text=True, check=True)
    subprocess.run([uv, "venv", "-q", "--allow-existing", "--python", sys.executable, env], check=True)
    # Packages that share files take each other's with them when they go.
    shared = (pin.partition("==")[0] for pin in pins if pin.startswith(("nvidia-", "opencv", "onnxruntime")))
    again = [word for name in shared for word in ("--reinstall-package", name)]
    argv = [uv, "pip", "sync", "-q", "--python", env, *again, "-"]
    result = subprocess.run(argv, input="\n".join(pins), capture_output=True, text=True)
    if not result.returncode:
        path = os.pathsep.join(filter(None, (str(stub.parent), os.environ.get("LD_LIBRARY_PATH"))))
        variables = {**os.environ, "LD_LIBRARY_PATH": path, "HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true"}
        argv = [env / "bin" / "python", "-c", TRIAL, *checks.split()]
        result = subprocess.run(argv, capture_output=True, text=True, env=variables, cwd=stub.parent)
    if result.returncode:
        return {"error": (result.stderr.strip().splitlines() or ["it crashed"])[-1][:200]}
    return json.loads(result.stdout.splitlines()[-1])


def verdict(machine, seen):
    """Why the set does not load there; empty if it does."""
    _, capability, driver, glibc, _ = MACHINES[machine]
    major, minor = capability.split(".")
    if "error" in seen:
        return seen["error"]
    if not any(f"sm_{major}{older}" in seen["archs"] for older in range(int(minor) + 1)):
        return "torch has no code for the GPU"
    if seen["cuda"] > (13 if int(driver.split(".")[0]) >= 580 else 12):
        return f"CUDA {seen['cuda']} needs a newer driver"
    return f"needs glibc 2.{seen['glibc']}" if seen["glibc"] > int(glibc.split(".")[1]) else ""


def resolved(folder, stacks, machines):
    cases = {}
    for stack, machine in product(stacks, machines):
        ours, plain = partial(by_torchup, folder, machine, stack), partial(by_uv, machine, stack)
        cases["torchup", machine, stack] = remembered(folder, f"torchup {machine} {stack}", ours)
        cases["uv", machine, stack] = remembered(folder, f"uv {MACHINES[machine][3:]} {stack}", plain)
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", default="", help="stacks with this in their name")
    parser.add_argument("--machines", nargs="+", default=list(MACHINES), choices=MACHINES)
    parser.add_argument("--resolve-only", action="store_true", help="count only the sets tried earlier")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(exist_ok=True)
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        os.environ.pop(name, None)
    os.environ.update(PIP_CONFIG_FILE=os.devnull, TORCHUP_SOURCES="pypi")
    cases = resolved(folder, [stack for stack in STACKS if options.only in stack], options.machines)
    counts = {"torchup": Counter(), "uv": Counter()}

    def torch_of(case):
        return [pin for pin in cases[case].get("pins", ()) if pin.startswith("torch==")]

    for case in sorted(cases, key=torch_of, reverse=True):
        (tool, machine, stack), pins = case, cases[case].get("pins")
        work = partial(trial, folder / options.machines[0], pins, STACKS[stack])
        can_run = not options.resolve_only and MACHINES[machine][-1] == "x86_64"
        key = f"{MACHINES[machine][-1]} {pins} {STACKS[stack]}"
        seen = remembered(folder, key, work if can_run else None) if pins else None
        said = verdict(machine, seen) if seen else cases[case].get("refused", "")
        kind = "refused" if not pins else "only resolved" if not seen else "fails" if said else "loads"
        counts[tool][kind] += 1
        print(f"{tool:8}{machine:8}{stack:34}{' '.join(torch_of(case)):15}{kind} {said}", flush=True)
    for tool, row in counts.items():
        print(f"{tool}: " + ", ".join(f"{count} {kind}" for kind, count in row.items()))


if __name__ == "__main__":
    main()
