"""Times a decoder layer without its attention, as four fused launches, in turns with Inductor.

python benchmarks/layers.py > results/layers-h100.csv
python benchmarks/layers.py --workload > layers.csv    # its problems, for `autotune run`

Each side is one CUDA graph over several layers, whose weights far exceed L2. The peer is the faster
of Inductor's default mode and max-autotune. Every time, and both sides' errors, go to stderr.
`--held-out` takes other models and token counts, and `--default-mode` skips max-autotune.
"""

import csv
import sys
from functools import partial
from typing import NamedTuple

import torch
from graph_timing import capture, in_turns
from torch.nn import functional

import autotune


class Model(NamedTuple):
    name: str
    hidden: int
    inner: int
    qkv: int
    layers: int

    def shapes(self):
        """Of the weights: the attention's output, gates and ups, down, and q, k and v."""
        hidden, inner = self.hidden, self.inner
        return (hidden, hidden), (2 * inner, hidden), (hidden, inner), (self.qkv, hidden)


TUNED = [Model("llama-1b", 2048, 8192, 3072, 8), Model("llama-8b", 4096, 14336, 6144, 4)]
HELD_OUT = [Model("qwen2.5-1.5b", 1536, 8960, 2048, 8), Model("phi-3-mini", 3072, 8192, 9216, 4)]
TOKENS, HELD_OUT_TOKENS = (1, 32, 512, 4096), (1, 8, 100, 1500)
STEPS = ("residual", "rms_norm+swiglu", "residual", "rms_norm")
MAX_AUTOTUNE = "max-autotune-no-cudagraphs"
MAX_AUTOTUNE_LOST = {("llama-1b", 32), ("llama-1b", 512)}
"""Rows where it took 5% longer than the default mode. It compiles slowly, so they leave it out."""
EPS, BYTES_PER_US, FLOPS_PER_US = 1e-5, 3.02e6, 810e6


def fused(x, attended, output, gate_and_up, down, qkv, first_norm, second_norm):
    def linear(x, weight, **steps):
        return autotune.linear(x, weight, constant_weight=True, **steps)

    x = linear(attended, output, residual=x)
    gated = linear(x, gate_and_up, activation="swiglu", norm_weight=first_norm, eps=EPS)
    x = linear(gated, down, residual=x)
    return x, linear(x, qkv, norm_weight=second_norm, eps=EPS)


def unfused(x, attended, output, gate_and_up, down, qkv, first_norm, second_norm):
    def normed(x, weight):
        return functional.rms_norm(x, weight.shape, weight, EPS)

    x = x + functional.linear(attended, output)
    gates, ups = functional.linear(normed(x, first_norm), gate_and_up).chunk(2, dim=-1)
    x = x + functional.linear(functional.silu(gates) * ups, down)
    return x, functional.linear(normed(x, second_norm), qkv)


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def run_layers(layer, x, attended, weights):
    for own in weights:
        x, _ = layer(x, attended, *own)


def error_ratio(model, tokens, weights, outlier):
    """Our root-mean-square error against float64, over that of PyTorch's own bfloat16.

    It pools 256 rows or more, since a few roundings of outliers decide a single row's error.
    """
    x, attended = (normal(max(tokens, 256 // tokens * tokens), model.hidden) for _ in range(2))
    x[:, 5 :: model.hidden // 4] *= outlier
    exact = unfused(x.double(), attended.double(), *(weight.double() for weight in weights))

    def errors(layer):
        calls = zip(x.split(tokens), attended.split(tokens), strict=True)
        outputs = zip(*(layer(*rows, *weights) for rows in calls), strict=True)
        return [(torch.cat(a) - b).norm().item() for a, b in zip(outputs, exact, strict=True)]

    return max(a / b for a, b in zip(errors(fused), errors(unfused), strict=True))


def measure(model, tokens, weights):
    modes = ["default"]
    if "--default-mode" not in sys.argv and (model.name, tokens) not in MAX_AUTOTUNE_LOST:
        modes.append(MAX_AUTOTUNE)
    torch.compiler.reset()
    sides = {"ours": fused} | {m: torch.compile(unfused, dynamic=False, mode=m) for m in modes}
    x, attended = normal(tokens, model.hidden), normal(tokens, model.hidden)
    graphs = {
        name: capture(partial(run_layers, f, x, attended, weights)) for name, f in sides.items()
    }
    times = {name: us / model.layers for name, us in in_turns(graphs).items()}
    errors = [f"{error_ratio(model, tokens, weights[0], outlier):.2f}" for outlier in (1, 1000)]
    timed = (f"{name} {us:.1f}" for name, us in times.items())
    print(model.name, tokens, *timed, "error ratios", *errors, file=sys.stderr)
    size = sum(rows * cols for rows, cols in model.shapes())
    floor_us = max(2 * size / BYTES_PER_US, 2 * tokens * size / FLOPS_PER_US)
    return times["ours"], min(times[mode] for mode in modes), floor_us


def main():
    models, counts = (HELD_OUT, HELD_OUT_TOKENS) if "--held-out" in sys.argv else (TUNED, TOKENS)
    table = csv.writer(sys.stdout, lineterminator="\n")
    if "--workload" in sys.argv:
        table.writerow(["op", "m", "n", "k", "dtype", "layout", "epilogue"])
        table.writerows(
            ["matmul", tokens, *shape, "bfloat16", "nt", f"constant_weight+{steps}"]
            for model in models
            for tokens in counts
            for shape, steps in zip(model.shapes(), STEPS, strict=True)
        )
        return
    table.writerow(["model", "tokens", "time_us", "peer_us", "floor_us"])
    for model in models:
        weights = [
            [*(0.02 * normal(*shape) for shape in model.shapes()), *normal(2, model.hidden)]
            for _ in range(model.layers)
        ]
        torch.cuda.synchronize()  # From here on they are constant.
        for tokens in counts:
            times = measure(model, tokens, weights)
            table.writerow([model.name, tokens, *(f"{us:.1f}" for us in times)])


if __name__ == "__main__":
    with torch.no_grad():
        main()
