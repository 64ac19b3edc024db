"""One small kernel of each well-known compiled package, compared with PyTorch's result on the CPU."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any, Callable

import torch
from torch.nn import functional

from .checks import TOLERANCE, DoesNotApplyError, compare, put, sample

ALSO_ON_CPU = ("torch_scatter", "torch_cluster", "onnxruntime")
_HALF = TOLERANCE[torch.float16]
# An ONNX model, y = Neg(x), for four floats: written out so that the onnx package is not needed.
_NEGATION = (
    b"\x08\x07\x3a\x32\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg\x12\x01g"
    b"\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
    b"\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04\x42\x02\x10\x0d"
)


def _attention(kernel: Callable[..., Any], device: str) -> None:
    """For kernels that take batch, position, head and feature, in half precision."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        raise DoesNotApplyError("needs compute capability 8.0")
    inputs = [sample(2, 128, 4, 64) for _ in range(3)]
    query, key, value = (each.transpose(1, 2) for each in inputs)
    expected = torch.softmax(query @ key.transpose(-2, -1) / math.sqrt(64), dim=-1) @ value
    found = kernel(*(put(each, device, torch.float16) for each in inputs))
    compare("attention", found, expected.transpose(1, 2), _HALF)


def flash_attn(device: str) -> None:
    _attention(import_module("flash_attn").flash_attn_func, device)


def xformers(device: str) -> None:
    _attention(import_module("xformers.ops").memory_efficient_attention, device)


def bitsandbytes(device: str) -> None:
    quantising, values = import_module("bitsandbytes.functional"), sample(4096)
    packed, state = quantising.quantize_blockwise(put(values, device))
    compare("the 8-bit round trip", quantising.dequantize_blockwise(packed, state), values, 0.02)


def causal_conv1d(device: str) -> None:
    values, weights = sample(2, 16, 64), sample(16, 4)
    found = import_module("causal_conv1d").causal_conv1d_fn(put(values, device), put(weights, device))
    expected = functional.conv1d(values, weights.unsqueeze(1), padding=3, groups=16)[..., :64]
    compare("the convolution", found, expected)


def mamba_ssm(device: str) -> None:
    scans = import_module("mamba_ssm.ops.selective_scan_interface")
    inputs = (
        sample(1, 8, 32),
        sample(1, 8, 32).abs(),
        -sample(8, 4).abs(),
        sample(1, 4, 32),
        sample(1, 4, 32),
    )
    found = scans.selective_scan_fn(*(put(each, device) for each in inputs))
    compare("the scan", found, scans.selective_scan_ref(*(each.float() for each in inputs)), _HALF)


def vllm(device: str) -> None:
    import_module("vllm._custom_ops")
    values, found = sample(8, 128), torch.empty(8, 64, device=device, dtype=torch.float16)
    torch.ops._C.silu_and_mul(found, put(values, device, torch.float16))
    compare("silu_and_mul", found, functional.silu(values[:, :64]) * values[:, 64:], _HALF)


def transformer_engine(device: str) -> None:
    layer, values = import_module("transformer_engine.pytorch").LayerNorm(64), sample(16, 64)
    compare("layer norm", layer(put(values, device)), functional.layer_norm(values, (64,)), _HALF)


def torch_scatter(device: str) -> None:
    values, groups = sample(64), torch.arange(64) // 8
    found, _ = import_module("torch_scatter").scatter_max(put(values, device), groups.to(device))
    compare("scatter_max", found, values.view(8, 8).amax(1))


def torch_cluster(device: str) -> None:
    points = put(torch.arange(8.0).view(8, 1), device)
    found = import_module("torch_cluster").knn(points, points + 0.25, 1)
    compare("the nearest points", found[1], torch.arange(8))


def cupy(device: str) -> None:
    arrays, values = import_module("cupy"), sample(64, 64)
    on_gpu = arrays.asarray(values.numpy())
    compare("sin(x) @ x", torch.from_numpy((arrays.sin(on_gpu) @ on_gpu).get()), values.sin() @ values)


def jax(device: str) -> None:
    library, values = import_module("jax"), sample(1024)
    found = library.numpy.sin(library.device_put(values.float().numpy(), library.devices("gpu")[0]))
    compare("sin(x)", torch.tensor(found.tolist()), values.sin())


def onnxruntime(device: str) -> None:
    provider, values = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider", sample(4)
    runtime = import_module("onnxruntime")
    if device != "cpu" and hasattr(runtime, "preload_dlls"):  # for the parts of CUDA that torch does not load
        runtime.preload_dlls()
    session = runtime.InferenceSession(_NEGATION, providers=[provider])
    if provider not in session.get_providers():  # It only logs the failure, and takes the CPU.
        raise RuntimeError(f"onnxruntime could not start its {provider}")
    compare("-x", torch.from_numpy(session.run(None, {"x": values.float().numpy()})[0]), -values)
