"""Verified variants a second, beside Kernel Tuner, for the same tiled kernels at 1024³.

Each figure is a whole process with empty caches: python benchmarks/against_kernel_tuner.py
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

SIZE, ROUNDS = 1024, 3
KERNEL = """
extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  constexpr int tile = block_size_x;
  __shared__ float a_tile[tile][tile + pad], b_tile[tile][tile + pad];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * tile + y, col = blockIdx.x * tile + x;
  float sum = 0;
  for (int first = 0; first < k; first += tile) {
    a_tile[y][x] = !bounds_check || (row < m && first + x < k) ? a[row * k + first + x] : 0;
    b_tile[y][x] = !bounds_check || (first + y < k && col < n) ? b[(first + y) * n + col] : 0;
    __syncthreads();
    for (int i = 0; i < tile; ++i) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();
  }
  if (!bounds_check || (row < m && col < n)) c[row * n + col] = sum;
}
"""


def kernel_tuner_process(backend):
    import numpy as np
    from kernel_tuner import tune_kernel

    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    started = time.perf_counter()
    results, _ = tune_kernel(
        "matmul",
        KERNEL,
        (SIZE, SIZE),
        [a, b, np.zeros_like(a), *[np.int32(SIZE)] * 3],
        {
            "block_size_x": list(range(2, 33)),
            "block_size_y": list(range(2, 33)),
            "pad": [0, 1],
            "bounds_check": [0, 1],
        },
        restrictions=[
            "block_size_x == block_size_y",
            f"bounds_check == 1 or {SIZE} % block_size_x == 0",
        ],
        answer=[None, None, a @ b, None, None, None],
        atol=1e-2,
        lang=backend,
        quiet=True,
    )
    verified = sum(isinstance(result["time"], float) for result in results)
    print(f"measured {verified} configs in {time.perf_counter() - started:.2f}")


def time_process(*arguments):
    """The variants, the seconds, and those spent in Kernel Tuner's own call."""
    with tempfile.TemporaryDirectory() as folder:
        empty = {
            name: f"{folder}/{name}"
            for name in ("AUTOTUNE_CACHE", "AUTOTUNE_DB", "CUDA_CACHE_PATH")
        }
        started = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, *arguments], cwd=folder, env=os.environ | empty, text=True
        )
        seconds = time.perf_counter() - started
    assert "Failures: none" in printed or "autotune" not in arguments, printed
    count, tuning = re.search(r"measured (\d+) configs(?: in (\S+))?", printed).groups()
    return int(count), seconds, float(tuning or seconds)


def main():
    ours = ["-m", "autotune", "run", "matmul", f"{SIZE}x{SIZE}x{SIZE}", "--family", "tiled"]
    runs = {
        "autotune, NVRTC": ([*ours, "--compiler", "nvrtc"], ROUNDS),
        "Kernel Tuner, NVRTC": ([__file__, "NVCUDA"], ROUNDS),
        "autotune, nvcc": ([*ours, "--compiler", "nvcc"], 1),
        "Kernel Tuner, PyCUDA": ([__file__, "PYCUDA"], 1),
    }
    times = {name: [] for name in runs}
    for turn in range(ROUNDS):
        for name, (arguments, rounds) in runs.items():
            if turn < rounds:
                times[name].append(time_process(*arguments))
    print("| Tuner | Variants | Seconds | Variants a second | Without its imports |")
    for name, results in times.items():
        count, seconds, tuning = map(statistics.median, zip(*results, strict=True))
        print(
            f"| {name} | {count} | {seconds:.2f} | {count / seconds:.1f} | {count / tuning:.1f} |"
        )


if __name__ == "__main__":
    kernel_tuner_process(sys.argv[1]) if sys.argv[1:] else main()
