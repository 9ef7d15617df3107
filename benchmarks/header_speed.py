"""The C++ example beside the same kernels launched from Python, by the same method, in turns.

python benchmarks/header_speed.py build/tuned_matmul
"""

import itertools
import statistics
import subprocess
import sys

import torch

import autotune

ROUNDS = 5


def from_cpp(program):
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return {words[0]: float(words[2]) for words in map(str.split, printed.splitlines())}


def from_python(shape):
    m, n, k = map(int, shape.split("x"))
    sets = min(64, 75_000_000 // (m * k + n * k + m * n) + 1)

    def matrix(*sizes):
        return torch.empty(sizes, device="cuda", dtype=torch.bfloat16).uniform_(-1, 1)

    calls = [(matrix(m, k), matrix(n, k).T, matrix(m, n)) for _ in range(sets)] * max(1, 16 // sets)
    autotune.matmul(*calls[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            autotune.matmul(*call)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in itertools.pairwise(marks)]
    return statistics.median(times) * 1000 / len(calls)


if __name__ == "__main__":
    cpp, python = [], []
    for _ in range(ROUNDS):
        cpp.append(from_cpp(sys.argv[1]))
        python.append({shape: from_python(shape) for shape in cpp[0]})
    print("| Shape | C++, µs | Python, µs | Ratio |")
    for shape in cpp[0]:
        ours, theirs = (statistics.median(r[shape] for r in rounds) for rounds in (cpp, python))
        print(f"| {shape} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.3f} |")
