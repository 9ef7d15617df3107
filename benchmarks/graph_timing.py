"""CUDA graphs that take turns, for the benchmarks that have PyTorch as their peer."""

import statistics

import torch

ROUNDS = 15


def capture(work):
    """Its first calls are on the graph's own stream, as autograd requires."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph


def in_turns(graphs):
    """Median microseconds. Each timed replay follows one of the same graph."""
    times = {name: [] for name in graphs}
    for turn in range(ROUNDS):
        for name in sorted(graphs, reverse=turn % 2):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            graphs[name].replay()
            start.record()
            graphs[name].replay()
            end.record()
            end.synchronize()
            times[name].append(1e3 * start.elapsed_time(end))
    return {name: statistics.median(each) for name, each in times.items()}
