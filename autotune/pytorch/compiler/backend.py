"""`torch.compile(model, backend="autotune")`: our kernels where they win, Inductor elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.trial import digest
from autotune.pytorch.compiler import inductor
from autotune.pytorch.compiler.nodes import value_of
from autotune.pytorch.compiler.rewrite import rewrite
from autotune.pytorch.compiler.selection import Verdict, select_sites
from autotune.pytorch.compiler.site import Site
from autotune.pytorch.compiler.sites import find_sites
from autotune.runtime.targets import gpu_at
from autotune.store.database import database_path
from autotune.store.shipped import SHIPPED_HASHES

OWN_GRAPH = "autotune.graphs"
"""The option that says that the caller captures the model in a CUDA graph of its own."""


class Backend:
    def __init__(self, observe: Callable[[list[Verdict]], None] | None = None) -> None:
        self._observe = observe

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        settings = inductor.options_of(mode, options or {})
        has_graphs = bool(settings.pop(OWN_GRAPH, False)) or inductor.uses_cuda_graphs(settings)
        is_inference = needs_no_gradients(inputs)

        def take_sites(graph: Graph) -> None:
            verdicts = select_sites(find_sites(graph, is_inference), _gpu_of, has_graphs)
            if self._observe:
                self._observe(verdicts)
            rewrite(graph, [verdict.site for verdict in verdicts if not verdict.reason])

        key = None if self._observe else _cache_key(has_graphs, is_inference)
        return inductor.compile_after(take_sites, key, module, inputs, settings)

    def reset(self) -> None:
        inductor.forget_cuda_graphs()


def needs_no_gradients(inputs: Sequence[Any]) -> bool:
    return not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs))


def _gpu_of(site: Site) -> Device:
    place = value_of(site.first.node).device
    if place.type != "cuda" or torch.version.hip:
        raise AutotuneError("it does not run on an NVIDIA GPU")
    return gpu_at((place.index, 0)).device


def _cache_key(*settings: bool) -> str:
    """All that the choice of sites depends on, beside the graph and the GPU."""
    sources = [path.read_text() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    database = database_path(None)
    tuned = (str(database.resolve()), database.stat().st_mtime_ns) if database.exists() else ()
    return digest(repr((settings, sources, SHIPPED_HASHES.read_text(), tuned)))


BACKEND = Backend()
