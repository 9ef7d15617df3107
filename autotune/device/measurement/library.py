"""A vendor routine as a baseline, with our own kernels for what it leaves undone."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from autotune.core.operation import Addresses, Enqueue, LibraryPeer, Tensor
from autotune.core.plan import Launch, Plan, workspace_bytes
from autotune.device.program import Program
from autotune.device.protocols import Action


class LibrarySequence:
    """Launches that are given no output can only prepare the routine's input, so they go first."""

    def __init__(self, peer: LibraryPeer, ours: Program | None, tensors: Sequence[Tensor]) -> None:
        self._ours, plan = ours, ours.plan if ours else Plan([])
        outputs = {tensor.name for tensor in tensors if tensor.is_written}
        first = list(takewhile(lambda step: outputs.isdisjoint(Plan([step]).names), plan.steps))
        self._first = len(first)
        before = [step.entry for step in first if isinstance(step, Launch)]
        after = [peer.then.name] if peer.then and plan.steps[len(first) :] else []
        self.name = "+".join([*before, peer.name, *after])
        self.workspaces = workspace_bytes(plan)
        self.workspaces["workspace"] = peer.workspace_bytes

    def bind(self, enqueue: Enqueue, stream: int, addresses: Addresses) -> Action:
        actions = self._ours.bind_steps(addresses, self.workspaces) if self._ours else []
        actions.insert(self._first, partial(enqueue, addresses, stream))
        return lambda: [action() for action in actions]
