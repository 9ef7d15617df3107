"""Runs models with every site taken, which on the CPU no user would want."""

import copy

import torch

from autotune.pytorch.compiler import backend, inductor, selection
from autotune.pytorch.compiler.backend import needs_no_gradients
from autotune.pytorch.compiler.nodes import value_of
from autotune.pytorch.compiler.products import MATMULS
from autotune.pytorch.compiler.rewrite import rewrite
from autotune.pytorch.compiler.sites import find_sites


class Rewritten:
    """The rewritten graphs run as they are, without Inductor. `steps` lists each site's."""

    def __init__(self, model, *, runs=True, **options):
        torch.compiler.reset()
        self.steps, self.refusals, self.graphs, self._runs = [], [], 0, runs
        self._compiled = torch.compile(model, backend=self._backend, **options)

    def __call__(self, *inputs, **named):
        return self._compiled(*inputs, **named)

    def _backend(self, module, inputs):
        is_inference = needs_no_gradients(inputs)
        return inductor.trace_only(lambda graph: self._take(graph, is_inference), module, inputs)

    def _take(self, module, is_inference):
        self.graphs += 1
        sites = [site for choices in find_sites(module.graph, is_inference) for site in choices[0]]
        self.refusals += [site.refusal for site in sites if site.refusal]
        taken = [site for site in sites if not site.refusal]
        for site in taken:
            shapes = (value_of(operand).shape for operand in (site.first.left, site.first.right))
            sizes = ([*map(inductor.example_of, shape)] for shape in shapes)
            self.steps.append(site.problem(*sizes).epilogue)
        if self._runs:
            rewrite(module.graph, taken)
            module.recompile()
            left = [node for node in module.graph.nodes if node.target in MATMULS]
            assert len(left) == len(sites) - len(taken), "a product would be computed twice"
        return module.forward


def take_every_site(monkeypatch):
    """In the real backend. Gives the verdicts."""
    verdicts = []

    def select(found, *_):
        taken = [selection.Verdict(site, reason=site.refusal) for c in found for site in c[0]]
        verdicts.extend(taken)
        return taken

    monkeypatch.setattr(backend, "select_sites", select)
    monkeypatch.setattr(backend, "_cache_key", lambda *_: None)
    return verdicts


def relative_error(found, exact):
    return ((found.double() - exact).norm() / exact.norm()).item()


def assert_as_accurate(ours, model, *inputs):
    """Against float64, within 1.25 times the error of the model as PyTorch runs it."""

    def first(outputs):
        return inductor.tensors_in(outputs)[0]

    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    exact = first(copy.deepcopy(model).double()(*wide))
    found, theirs = first(ours(*inputs)), first(model(*inputs))
    assert (found.shape, found.dtype) == (theirs.shape, theirs.dtype)
    assert relative_error(found, exact) <= 1.25 * relative_error(theirs, exact)
