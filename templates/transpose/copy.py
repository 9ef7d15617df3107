"""The baseline: the same bytes copied in order, by the driver or by a kernel if that is faster."""

from autotune import Config, Device, Family, Launch, Plan, Problem, cdiv
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError
from autotune.core.symbolic import Size, evaluate

from ..launch_rules import can_start_early, template_beside


def _bytes(problem: Problem) -> Size:
    rows, cols = problem.shape
    return problem.batch * rows * cols * problem.dtype.size


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    grid = (cdiv(_bytes(problem), 16 * config["block"] * config["packs"]),)
    arguments, early = ("input", "output", _bytes(problem)), can_start_early(device)
    return Plan([Launch("copy", grid, (config["block"],), arguments, starts_early=early)])


def _prepare_memcpy(problem: Problem) -> list[Enqueue]:
    from cuda.bindings.driver import cuMemcpyDtoDAsync

    size = evaluate(_bytes(problem), {})

    def enqueue(addresses: Addresses, stream: int) -> None:
        (status,) = cuMemcpyDtoDAsync(addresses["output"], addresses["input"], size, stream)
        if status:
            raise PeerUnavailableError(f"cuMemcpyDtoDAsync returned {status.name}")

    return [enqueue]


COPY = Family(
    name="copy",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    starts=[{"block": 256, "packs": 1}, {"block": 128, "packs": 2}, {"block": 256, "packs": 4}],
)
MEMCPY = LibraryPeer("copy", _prepare_memcpy)
