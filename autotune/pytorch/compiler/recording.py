"""Which fused problems a model runs, and how often."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.pytorch.compiler import inductor
from autotune.pytorch.compiler.backend import needs_no_gradients
from autotune.pytorch.compiler.site import Site
from autotune.pytorch.compiler.sites import find_sites

_LONGEST_CHAIN = 4


@dataclass
class Recording:
    counts: Counter[Problem] = field(default_factory=Counter)
    chains: Counter[tuple[Problem, ...]] = field(default_factory=Counter)
    """Runs of sites with constant weights, where each reads the result of the one before."""
    device: str | None = None
    """The GPU that they ran on, if any."""


class _Recorder(Interpreter):  # type: ignore[misc]
    """Runs a graph as it is, so it sees what any dynamic sizes come to."""

    def __init__(self, module: GraphModule, is_inference: bool, recording: Recording) -> None:
        most_fused = [choices[0] for choices in find_sites(module.graph, is_inference)]
        super().__init__(module)  # It notes each value's last use, which finding sites may change.
        self._sites = {s.first.node: s for sites in most_fused for s in sites if not s.refusal}
        self._recording = recording
        self._chain_up_to: dict[Node | None, tuple[Problem, ...]] = {}

    def run(self, *inputs: Any) -> Any:
        """Outputs that stayed here would keep their autograd graph, and its streams, alive."""
        outputs = super().run(*inputs)
        self.env.clear()
        return outputs

    def run_node(self, node: Node) -> Any:
        if site := self._sites.get(node):
            left, right = self.env[site.first.left], self.env[site.first.right]
            with suppress(AutotuneError):  # It is empty, or too large.
                self._count(site, site.problem(left.shape, right.shape))
            if left.is_cuda:
                self._recording.device = str(left.device)
        return super().run_node(node)

    def _count(self, site: Site, problem: Problem) -> None:
        self._recording.counts[problem] += 1
        if site.is_constant:
            chain = (*self._chain_up_to.get(site.follows, ()), problem)[-_LONGEST_CHAIN:]
            self._chain_up_to[site.first.node] = chain
            self._recording.chains[chain] += 1


def record(model: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> Recording:
    recording = Recording()

    def backend(module: GraphModule, examples: Sequence[Any]) -> Any:
        is_inference = needs_no_gradients(examples)
        return inductor.trace_only(
            lambda graph: _Recorder(graph, is_inference, recording).run, module, examples
        )

    with compiling_anew(model) as plain:
        if not isinstance(plain, torch.nn.Module):
            # It may call compiled models, from a loop that would not compile.
            with torch.compiler.set_stance(force_backend=backend):
                plain(*inputs, **named)
        if not recording.counts:
            step_of(plain, inputs, named, backend=backend)()
    return recording


@contextmanager
def compiling_anew(model: Any) -> Iterator[Any]:
    """Gives the model as it was before compiling. Afterwards, models choose their sites anew."""
    if not callable(model):
        raise AutotuneError(f"a model is a module or a function, not a {type(model).__name__}")
    torch.compiler.reset()
    try:
        with inductor.uncompiled(model) as plain:
            yield plain
    finally:
        torch.compiler.reset()


def step_of(
    model: Any, inputs: Sequence[Any], named: Mapping[str, Any], **options: Any
) -> Callable[[], None]:
    """One compiled call. A module that is in training goes backward too, and keeps no gradients."""
    compiled = torch.compile(model, **options)
    is_training = isinstance(model, torch.nn.Module) and model.training
    trained = [p for p in model.parameters() if p.requires_grad] if is_training else []

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        outputs = [x for x in inductor.tensors_in(compiled(*inputs, **named)) if x.requires_grad]
        if outputs and trained:
            loss = next((x for x in outputs if x.dim() == 0), outputs[0])
            torch.autograd.grad(loss, trained, torch.ones_like(loss), allow_unused=True)

    return step
