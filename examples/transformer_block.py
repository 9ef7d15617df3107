"""Times a transformer block before and after its linear layers are tuned.

python examples/transformer_block.py [TOKENS...]
"""

import copy
import statistics
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

import autotune

WIDTH, HEADS = 4096, 32
SECONDS_PER_SHAPE = 4


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.before_attention(x)).view(1, len(x), 3, HEADS, -1)
        attended = nn.functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
        return x + self.down(nn.functional.gelu(self.up(self.before_mlp(x))))


def captured(block: nn.Module, x: Tensor) -> Callable[[], object]:
    block(x)  # Kernels compile and load on their first call.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(x)
    replay: Callable[[], object] = graph.replay
    return replay


def time_in_turns(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Microseconds for each. Taking turns lets throttling slow them all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(21):
        for index in range(len(calls))[:: -1 if turn % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            calls[index]()
            start.record()
            for _ in range(10):
                calls[index]()
            end.record()
            end.synchronize()
            times[index].append(start.elapsed_time(end) * 100)
    return [statistics.median(series) for series in times]


def compare(original: nn.Module, tokens: int) -> None:
    layers = [layer for layer in original.modules() if isinstance(layer, nn.Linear)]
    shapes = [(tokens, layer.out_features, layer.in_features) for layer in layers]
    autotune.tune(
        "matmul", *shapes, dtype="bfloat16", layout="nt", epilogue="bias", seconds=SECONDS_PER_SHAPE
    )
    tuned, for_graphs = copy.deepcopy(original), copy.deepcopy(original)
    autotune.replace_linears(tuned)
    print("Replaced:", autotune.replace_linears(for_graphs, graphs=True))

    x = torch.randn(tokens, WIDTH, device="cuda", dtype=torch.bfloat16)
    difference = (for_graphs(x) - original(x)).abs().max().item()
    eager = time_in_turns([lambda: original(x), lambda: tuned(x)])
    graphs = time_in_turns([captured(original, x), captured(for_graphs, x)])
    for mode, (before, after) in (("eager", eager), ("graph", graphs)):
        print(
            f"{tokens} tokens, {mode}: {before:.1f} us before, {after:.1f} us after "
            f"({before / after:.2f}x); outputs differ by up to {difference:.2g}"
        )


if __name__ == "__main__":
    with torch.no_grad():
        block = Block().to("cuda", torch.bfloat16)
        for count in sys.argv[1:] or ["16", "512"]:
            compare(block, int(count))
