"""The least time that a tiling can take, which tells the search what is not worth compiling."""

from dataclasses import replace

from autotune import Config, Device, Problem, cdiv
from autotune.core.symbolic import evaluate

from ..definition.input_steps import int4_group, is_constant
from ..definition.operation import count_flops

# What one SM of an H100 can do in a microsecond, at its highest clock.
_CYCLES = 1980
_LOAD_BYTES = 96 * _CYCLES
FMA_FLOPS = 256 * _CYCLES


def _clock(device: Device) -> float:
    """Relative to that. No other card's SMs do more in a cycle, but some run at nearly 3 GHz."""
    return 1 if device.generation == 90 else 1.5


def tensor_flops(problem: Problem) -> float:
    return FMA_FLOPS if problem.dtype.size == 8 else 8192 * _CYCLES / problem.dtype.size


def least_us(
    problem: Problem, device: Device, tile: tuple[int, int], flops: float, *, split: bool = False
) -> float:
    """The busiest SM must load and multiply its tiles. With `split`, SMs share the work evenly."""
    m, n, k, batch = (evaluate(size, {}) for size in (*problem.shape, problem.batch))
    height, width = tile
    tiles = cdiv(m, height) * cdiv(n, width) * batch
    waves = tiles / device.sm_count if split else cdiv(tiles, device.sm_count)
    of_b = min(n, width) / (4 if int4_group(problem) else 1)
    loading = (min(m, height) + of_b) * problem.dtype.size / _LOAD_BYTES
    starting = 0 if is_constant(problem) else 2 if split else 1
    return waves * k * max(2 * height * width / flops, loading) / _clock(device) + starting


def wgmma_bound(
    problem: Problem, config: Config, device: Device, split: bool = False, slices: int = 1
) -> float:
    """With `slices`, each tile is so many blocks' work."""
    (m, n, k), tile = problem.shape, (config["block_m"], config["block_n"])
    if slices > 1:
        problem = replace(problem, shape=(m, n, k // slices), batch=problem.batch * slices)
    return least_us(problem, device, tile, tensor_flops(problem), split=split)


def load_factor(config: Config) -> float:
    """Moving elements one by one takes instructions from the arithmetic."""
    scalar = [config.get("aligned") == 0, config.get("vector") == 1, config.get("vector_a") == 1]
    return 0.93 ** sum(scalar)


def thread_tile_bound(problem: Problem, config: Config, device: Device) -> float:
    """Each word that a thread reads from shared memory costs about half a multiplication's time."""
    words = 1 / config["thread_m"] + 1 / config["thread_n"]
    tile, split = (config["block_m"], config["block_n"]), bool(config["split_k"])
    flops = FMA_FLOPS / (1 + words / 2) * load_factor(config)
    return least_us(problem, device, tile, flops, split=split)


def textbook_bound(problem: Problem, config: Config, device: Device) -> float:
    """With a load for every multiplication, the load units set the pace."""
    work = evaluate(count_flops(problem), {})
    return work / (FMA_FLOPS / 4 * device.sm_count * _clock(device)) + 1
