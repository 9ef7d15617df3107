"""The shape of a cluster, as in `tile.j2`."""

from dataclasses import dataclass

from autotune import Config, Device, require
from autotune.core.plan import Scalar
from autotune.core.symbolic import Size

from ....launch_rules import count_tiles
from .tile import Tile

# A cluster stays within one GPC, so some SMs are left over. By its size: how many of 132 are not.
_USABLE = {1: 132, 2: 132, 3: 117, 4: 120, 8: 120}


@dataclass(frozen=True)
class Cluster:
    down: int
    """Blocks that share the right operand."""
    across: int
    """Blocks that share the left one."""
    k: int
    """Blocks that share a tile, each with a slice of K."""

    @property
    def blocks(self) -> int:
        return self.down * self.across * self.k

    def at_once(self, device: Device, resident: int) -> Size:
        return resident * device.sm_count * _USABLE.get(self.blocks, 102) // (132 * self.blocks)

    def patches(self, tile: Tile) -> Size:
        """How many clusters' tiles cover C."""
        rows, cols = tile.sides()
        height, width = self.down * tile.left_span, self.across * tile.right_span
        return count_tiles(rows, cols, height, width, tile.problem.batch)

    def constants(self) -> dict[str, Scalar]:
        return {"cluster_across": self.across, "cluster_k": self.k}


def plan_cluster(config: Config) -> Cluster:
    cluster = Cluster(
        config["cluster"], config.get("cluster_across", 1), config.get("cluster_k", 1)
    )
    require(cluster.blocks <= 8, "a cluster has up to 8 blocks")
    return cluster
