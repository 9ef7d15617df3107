"""Times unmodified `transformers` models under the backend, in turns with Inductor.

python benchmarks/models.py \
    --without-graphs results/models-without-graphs-h100.csv > results/models-h100.csv
python benchmarks/models.py --held-out --seconds 0 > results/models-held-out-h100.csv
python benchmarks/models.py bert-base gpt2 --layers 4 --seconds 0    # while you work

Each side is one CUDA graph. `untuned_us` is ours before `tune_model`. Each case starts with an
empty database, and has an equal share of its model's `--seconds`.
"""

import argparse
import csv
import os
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

import torch
from graph_timing import capture, in_turns
from model_cases import ALL, HELD_OUT, MODELS, build, inputs_of, precision, step

import autotune
from autotune.runtime.prepared_call import forget_results

COLUMNS = ["model", "case", "time_us", "peer_us", "untuned_us"]
WITHOUT_GRAPHS = ["model", "case", "time_us", "peer_us", "peak_mib", "peer_peak_mib"]
IN_OWN_GRAPH = {"autotune.graphs": True}


def compile_step(model, inputs, backend, options=None):
    compiled = torch.compile(model, backend=backend, dynamic=False, options=options)
    return partial(step, model, compiled, inputs)


def peak_mib(model, inputs, call):
    """The weights and any key-value cache, and the most that a call allocates."""
    layers = inputs["past_key_values"].layers if "past_key_values" in inputs else []
    kept = [*model.parameters(), *(x for layer in layers for x in (layer.keys, layer.values))]
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (sum(x.nbytes for x in kept) + torch.cuda.max_memory_allocated() - before) / 2**20


def measure(model, case, seconds, without_graphs):
    """The values of `COLUMNS`, and perhaps those of `WITHOUT_GRAPHS`."""
    torch.compiler.reset()
    inputs = inputs_of(model, case)
    compiled = partial(compile_step, model, inputs)
    ours = compiled("autotune", IN_OWN_GRAPH)
    tuned = untuned = capture(ours)
    if seconds:
        with precision(model):
            autotune.tune_model(model, seconds=seconds, **inputs)
        ours = compiled("autotune", IN_OWN_GRAPH)
        tuned = capture(ours)
    peer = compiled("inductor")
    graphs = {"time_us": tuned, "peer_us": capture(peer), "untuned_us": untuned}
    times = list(in_turns(graphs).values())
    if not without_graphs:
        return times, None
    del graphs, tuned, untuned
    calls = {"time_us": compiled("autotune"), "peer_us": peer}
    # Either choice of sites must keep within Inductor's memory.
    peak = max(peak_mib(model, inputs, call) for call in (ours, calls["time_us"]))
    launched = in_turns({name: SimpleNamespace(replay=call) for name, call in calls.items()})
    return times, [*launched.values(), peak, peak_mib(model, inputs, peer)]


def write_row(file, *cells):
    table = csv.writer(file, lineterminator="\n")
    table.writerow(f"{cell:.1f}" if isinstance(cell, float) else cell for cell in cells)
    file.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ALL))
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--without-graphs", type=argparse.FileType("w"), metavar="FILE")
    given = parser.parse_args()
    write_row(sys.stdout, *COLUMNS)
    if given.without_graphs:
        write_row(given.without_graphs, *WITHOUT_GRAPHS)
    for name in given.models or (HELD_OUT if given.held_out else MODELS):
        model, cases = build(name, given.layers), ALL[name].cases
        for case in cases:
            with tempfile.TemporaryDirectory() as folder, torch.set_grad_enabled(model.training):
                os.environ["AUTOTUNE_DB"] = f"{folder}/autotune.db"
                forget_results()
                times, more = measure(model, case, given.seconds / len(cases), given.without_graphs)
            write_row(sys.stdout, name, case, *times)
            if more:
                write_row(given.without_graphs, name, case, *more)


if __name__ == "__main__":
    main()
