"""Launch rules that the families of every operation share."""

from collections.abc import Callable, Mapping
from pathlib import Path

from autotune import Config, Device, cdiv, require
from autotune.core.device import MAX_GRID, MAX_STATIC_SHARED, MAX_THREADS
from autotune.core.symbolic import Size

REGISTER_FILE = 65536
"""An SM's registers."""
WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}
"""By size, the types for kernels that only move bits."""


def template_beside(module_file: str) -> Path:
    return Path(module_file).with_suffix(".cu.j2")


def can_start_early(device: Device) -> bool:
    """Whether `await_previous_kernel()` in `early_start.cuh` really waits."""
    return device.generation >= 90


def count_tiles(rows: Size, cols: Size, height: int, width: Size, batch: Size = 1) -> Size:
    """How many tiles cover a batch of matrices; `tile_coord.cuh` numbers them along a 1-D grid."""
    tiles = cdiv(rows, height) * cdiv(cols, width) * batch
    require(tiles <= MAX_GRID[0], "the grid would have too many blocks")
    return tiles


def require_block(threads: int, static_shared: int = 0) -> None:
    require(threads <= MAX_THREADS, f"a block has at most {MAX_THREADS} threads")
    require(static_shared <= MAX_STATIC_SHARED, "the tiles exceed 48 KiB of shared memory")


def require_powers_of_two(*sizes: int) -> None:
    require(all(size.bit_count() == 1 for size in sizes), "tile sizes are powers of two")


def require_whole_tiles(tile: int, *dimensions: Size) -> None:
    for dimension in dimensions:
        require(dimension % tile == 0, "without bounds checks the tile must divide the shape")


def config_factory(space: Mapping[str, object], **usual: int) -> Callable[..., Config]:
    """A function that makes configs from keywords. Parameters in `usual` may be left out."""

    def make(**given: int) -> Config:
        values = usual | given
        if values.keys() != space.keys():
            raise TypeError(f"a config takes {', '.join(space)}, not {', '.join(values)}")
        return {name: values[name] for name in space}

    return make
