"""The host's time for one call, beside each library's own: python benchmarks/host_cost.py"""

import statistics
import time

import cupy
import torch

import autotune

CALLS = 100  # Few enough that the queue of launches never fills up.
SHAPES = {"128x128x128": (128, 128, 128), "1024³": (1024,) * 3, "64x64x65536": (64, 64, 65536)}
SHAPES["630x840x1001"] = (630, 840, 1001)


def microseconds(*calls):
    times = [[] for _ in calls]
    for _ in range(15):
        for series, call in zip(times, calls, strict=True):
            call()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            series.append((time.perf_counter() - start) / CALLS * 1e6)
    return " | ".join(f"{statistics.median(series):.1f}" for series in times)


def compare(name, m, n, k):
    x, w, bias = (torch.randn(s, device="cuda").bfloat16() for s in ((m, k), (n, k), (n,)))
    b, a32, b32 = w.T, cupy.ones((m, k), "float32"), cupy.ones((k, n), "float32")
    operator = torch.ops.autotune.linear
    asked = {"dtype": "bf16", "layout": "nt", "gpu": torch.cuda.get_device_name()}
    [winner] = autotune.query("matmul", (m, n, k), **asked).to_dict("records")
    figures = microseconds(
        lambda: autotune.matmul(x, b),
        lambda: torch.mm(x, b),
        lambda: autotune.linear(x, w, bias),
        lambda: torch.nn.functional.linear(x, w, bias),
        lambda: operator(x, w, bias, None, None, None),
        lambda: autotune.matmul(a32, b32),
        lambda: cupy.matmul(a32, b32),
    )
    print(f"| {name} | `{winner['family']}` | {figures} |")


if __name__ == "__main__":
    autotune.replace_linears(torch.nn.Identity())  # This registers the operators.
    print(
        "| Shape | Family | matmul | torch.mm | linear | F.linear | operator | CuPy | cupy.matmul |"
    )
    for name, shape in SHAPES.items():
        compare(name, *shape)
    x = torch.ones(1024, 1024, device="cuda")
    print("transpose | PyTorch's:", microseconds(lambda: autotune.transpose(x), x.T.contiguous))
