"""For `forms.py`: each form's data, its exact result, and how we and each peer are called on it.

A peer is a function that lists its ways of being called, with the data in its own layout. It is
called only when its turn comes, so a library that is missing fails alone.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import autotune

DEVICE, BLOCK = "cuda", 128
BFLOAT16, FLOAT8 = torch.bfloat16, torch.float8_e4m3fn
BYTES_PER_US, BFLOAT16_FLOPS_PER_US, FLOAT8_FLOPS_PER_US, LAUNCH_US = 3.02e6, 810e6, 1550e6, 1.8


class Way(NamedTuple):
    """`function(*tensors)` returns a new result. The tensors are copied to make further sets."""

    function: Callable[..., Any]
    tensors: tuple[torch.Tensor, ...]


class Case(NamedTuple):
    ours: dict[str, torch.Tensor]
    peers: dict[str, Callable[[], list[Way]]]
    exact: torch.Tensor
    nbytes: int
    arithmetic_us: float
    as_matrix: Callable[[Any], torch.Tensor] = torch.Tensor.float
    """A result as it is compared with `exact`."""
    most_error: float = 0.02

    @property
    def floor_us(self):
        return max(self.nbytes / BYTES_PER_US, self.arithmetic_us) + LAUNCH_US


def normal(*shape):
    return torch.randn(shape, device=DEVICE, dtype=BFLOAT16)


def scales(*shape):
    return torch.rand(shape, device=DEVICE) + 0.5


def spread(scale, rows=1, columns=1):
    return scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)


def float8_case(ours, peers, exact):
    (m, k), n = ours["a"].shape, len(ours["b"])
    return Case(ours, peers, exact, n * k + m * k + 2 * m * n, 2 * m * n * k / FLOAT8_FLOPS_PER_US)


def fp8_row(m, n, k):
    a, b, a_scale, b_scale = normal(m, k).to(FLOAT8), normal(n, k).to(FLOAT8), scales(m), scales(n)

    def scaled_mm(**options):
        function = partial(torch._scaled_mm, out_dtype=BFLOAT16, **options)
        return [Way(function, (a, b.T, a_scale[:, None], b_scale[None]))]

    peers = {
        "torch._scaled_mm": scaled_mm,
        # It leaves the whole sum to the tensor cores, which is less accurate.
        "torch._scaled_mm fast_accum": partial(scaled_mm, use_fast_accum=True),
    }
    exact = (a.float() * a_scale[:, None]) @ (b.float() * b_scale[:, None]).T
    return float8_case({"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}, peers, exact)


def fp8_block(m, n, k):
    """Both peers want A's scales for a multiple of 4 rows. They are padded ahead, for free."""
    padded_a, b = normal(-(-m // 4) * 4, k).to(FLOAT8), normal(n, k).to(FLOAT8)
    padded_scale, b_scale = scales(k // BLOCK, len(padded_a)), scales(n // BLOCK, k // BLOCK)
    a, a_scale = padded_a[:m], padded_scale[:, :m].contiguous()

    def scaled_mm():
        def multiply(a, b, a_scale, b_scale):
            return torch._scaled_mm(a, b.T, a_scale.T, b_scale.T, out_dtype=BFLOAT16)[:m]

        return [Way(multiply, (padded_a, b, padded_scale, b_scale))]

    def deep_gemm():
        from deep_gemm import fp8_gemm_nt

        def multiply(a, b, a_scale, b_scale):
            c = a.new_empty((m, n), dtype=BFLOAT16)
            fp8_gemm_nt((a, a_scale[:, :m].T), (b, b_scale), c)
            return c

        return [Way(multiply, (a, b, padded_scale, b_scale))]

    weight = b.float() * spread(b_scale, BLOCK, BLOCK)
    exact = (a.float() * spread(a_scale.T, columns=BLOCK)) @ weight.T
    peers = {"torch._scaled_mm": scaled_mm, "DeepGEMM": deep_gemm}
    return float8_case({"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}, peers, exact)


def int4(m, n, k):
    """Without zero points. Marlin takes only float16, and GemLite's configs were tuned for it."""
    a, scale = normal(m, k), (scales(n, k // BLOCK) / 128).to(BFLOAT16)
    levels = torch.randint(16, (n, k), device=DEVICE, dtype=torch.uint8)
    weight = (levels.float() - 8) * spread(scale.float(), columns=BLOCK)
    checkpoint = {
        "weight_packed": (levels[:, ::2] | levels[:, 1::2] << 4).view(torch.int32),
        "weight_scale": scale,
        "weight_shape": torch.tensor([n, k]),
    }
    packed = autotune.pack_int4(checkpoint, "compressed-tensors")
    peers = {
        "Marlin": lambda: marlin_ways(a.half(), weight.half(), scale.half()),
        "GemLite": lambda: gemlite_ways(a.half(), levels, scale.half()),
        "torch._weight_int4pack_mm": partial(int4pack_ways, a, levels, scale),
        "cuBLAS bfloat16": lambda: [Way(functional.linear, (a, weight.to(BFLOAT16)))],
    }
    ours, nbytes = {"a": a, "b": packed.packed, "b_scale": packed.scale}, n * k * 17 // 32
    arithmetic_us = 2 * m * n * k / BFLOAT16_FLOPS_PER_US
    return Case(ours, peers, a.float() @ weight.T, nbytes + 2 * m * (n + k), arithmetic_us)


def marlin_ways(a, weight, scale):
    import marlin

    n, k = weight.shape
    with torch.device(DEVICE):
        layer = marlin.Layer(k, n, BLOCK)
    layer.pack(SimpleNamespace(weight=weight), scale)

    def multiply(tile, a, b, scale, workspace):
        marlin.mul(a, b, c := a.new_empty((len(a), n)), scale, workspace, *tile)
        return c

    tiles = [(128, 128), (64, 256)] if len(a) <= 16 else [(64, 256)]  # All that it has.
    return [Way(partial(multiply, tile), (a, layer.B, layer.s, layer.workspace)) for tile in tiles]


def gemlite_ways(a, levels, scale):
    """It loads its own configs for the GPU, and tunes a kernel that those lack."""
    import gemlite
    from gemlite.core import GEMLITE_MATMUL_TYPES_MAPPING as KERNELS

    gemlite.set_kernel_caching(True)  # For one row, this zeroes many calls' outputs at once.
    (n, k), half = levels.shape, gemlite.DType.FP16
    # At 64 rows it chooses one kernel, but ships configs for the other.
    kernels = [-1, KERNELS["GEMM_SPLITK"]] if len(a) == 64 else [-1]

    def multiply(settings, kernel, a, *tensors):
        return gemlite.forward_functional(a, None, list(tensors), settings, kernel)

    ways = []
    for zero_point in (8, torch.full_like(scale, 8)):  # Fewer bytes, or fewer instructions.
        layer = gemlite.GemLiteLinear(4, BLOCK, k, n, input_dtype=half, output_dtype=half)
        layer.pack(levels, scale, zero_point)
        settings, tensors = layer.get_meta_args(), (a, *layer.get_tensor_args())
        ways += [Way(partial(multiply, settings, kernel), tensors) for kernel in kernels]
    return ways


def int4pack_ways(a, levels, scale):
    def multiply(a, b, scales_and_offsets):
        return torch._weight_int4pack_mm(a, b, BLOCK, scales_and_offsets)

    b = torch._convert_weight_to_int4pack(levels[:, ::2] << 4 | levels[:, 1::2], 8)
    scales_and_offsets = torch.stack([scale.T, torch.zeros_like(scale.T)], dim=2).contiguous()
    return [Way(multiply, (a, b, scales_and_offsets))]


def grouped(experts, m, n, k):
    """Each row goes to an expert at random."""
    counts = torch.randint(experts, (m,)).bincount(minlength=experts)
    a, b, offsets = normal(m, k), normal(experts, n, k), counts.cumsum(0).to(DEVICE, torch.int32)
    pairs = zip(a.split(counts.tolist()), b, strict=True)
    exact = torch.cat([rows.float() @ weight.float().T for rows, weight in pairs])
    peers = {"torch._grouped_mm": lambda: [Way(torch._grouped_mm, (a, b.mT, offsets))]}
    nbytes = 2 * (int(counts.count_nonzero()) * n * k + m * (n + k))
    arithmetic_us = 2 * m * n * k / BFLOAT16_FLOPS_PER_US
    return Case({"a": a, "b": b, "offsets": offsets}, peers, exact, nbytes, arithmetic_us)


def quantize(m, k, *, blockwise):
    x, length = normal(m, k) * scales(m, 1).to(BFLOAT16), BLOCK if blockwise else k

    def formula(x):
        groups = x.float().view(m, -1, length)
        amax = groups.abs().amax(dim=2, keepdim=True).clamp(min=2.0**-100)
        output = (groups * (448 / amax)).clamp(-448, 448).to(FLOAT8)
        return output.view(m, k), (amax[:, :, 0] / 448).T.contiguous()

    def compiled():
        torch.compiler.reset()
        return [Way(torch.compile(formula, dynamic=False), (x,))]

    def dequantised(result):
        output, scale = result
        return output.float() * spread(scale.view(-1, m).T, columns=length)

    nbytes = 3 * m * k + 4 * m * k // length
    # Rounding to float8 alone leaves an error of 2.7%.
    return Case({"input": x}, {"torch.compile": compiled}, x.float(), nbytes, 0, dequantised, 0.04)
