"""Every private name of PyTorch's that the backend needs. Tested with PyTorch 2.11 and 2.13."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config, ir, list_mode_options, lowering
from torch._inductor.compile_fx import compile_fx
from torch._inductor.cudagraph_trees import reset_cudagraph_trees
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.select_algorithm import extern_kernels
from torch._ops import HigherOrderOperator
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map

_HOOK = "post_grad_custom_pre_pass"
GROUPED_MM = torch.ops.aten._grouped_mm.default
SCALED_MMS = tuple(
    getattr(torch.ops.aten, name).default
    for name in ("_scaled_mm", "_scaled_mm_v2")
    if hasattr(torch.ops.aten, name)
)
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default


class _Pass(CustomGraphPass):  # type: ignore[misc]
    def __init__(self, passes: Sequence[Callable[[Graph], None]], key: str | None) -> None:
        self._passes, self._key = passes, key

    def __call__(self, graph: Graph) -> None:
        for each in self._passes:
            each(graph)

    def uuid(self) -> str | None:
        return self._key

    def __deepcopy__(self, memo: Any) -> "_Pass":  # Inductor copies its options.
        return self


def options_of(mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name.replace("-", "_"): value for name, value in options.items()}
    return {**(list_mode_options(mode) if mode else {}), **given}


def uses_cuda_graphs(options: Mapping[str, Any]) -> bool:
    return bool(options.get("triton.cudagraphs", config.triton.cudagraphs))


def compile_after(
    rewrite: Callable[[Graph], None],
    key: str | None,
    module: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """`rewrite` gets the forward and the backward graph, unless they are cached under its `key`."""
    own = options.get(_HOOK, getattr(config, _HOOK)) or []
    passes = [*(own if isinstance(own, list | tuple) else [own]), rewrite]
    hook = _Pass(passes, None if own else key)
    return compile_fx(module, inputs, config_patches={**options, _HOOK: hook})


def trace_only(
    make_runner: Callable[[GraphModule], Callable[..., Any]],
    module: GraphModule,
    inputs: Sequence[Any],
) -> Any:
    """The graphs that `compile_after` would rewrite go to `make_runner`, and not to Inductor."""

    def instead_of_compiling(graph: GraphModule, *_: Any, **__: Any) -> Any:
        view_to_reshape(graph)
        return make_boxed_func(make_runner(graph))

    uncached = {_HOOK: _Pass([], None)}
    return compile_fx(module, inputs, inner_compile=instead_of_compiling, config_patches=uncached)


def call_directly(operator: Any, name: str, function: Callable[..., Any]) -> None:
    """Inductor's Python code then calls `function` for `operator`: the dispatcher takes 5 µs."""

    class DirectCall(ir.FallbackKernel):  # type: ignore[misc]
        def set_python_kernel_name(self, _: str | None) -> None:
            self.python_kernel_name = f"extern_kernels.{name}"

    def lower(*arguments: Any) -> Any:
        return tree_map(ir.TensorBox.create, DirectCall.create(operator, *arguments))

    setattr(extern_kernels, name, function)
    lowering.make_fallback(operator, warn=False)
    lowering.lowerings[operator] = lower


def forget_cuda_graphs() -> None:
    if torch.cuda.is_initialized():
        reset_cudagraph_trees()


@contextmanager
def uncompiled(model: Any) -> Iterator[Any]:
    """Meanwhile, modules that were compiled in place are not: their own backend would prevail."""
    model = getattr(model, "_orig_mod", model)
    with ExitStack() as restoring:
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            own = vars(module)
            originals = {"_compiled_call_impl": None} if own.get("_compiled_call_impl") else {}
            if forward := getattr(own.get("forward"), "_torchdynamo_orig_callable", None):
                originals["forward"] = forward
            restoring.callback(own.update, {name: own[name] for name in originals})
            own.update(originals)
        yield model


def example_of(size: Any) -> int | None:
    """What a size is in the call that is being compiled. None if it depends on a tensor's data."""
    hint = size if isinstance(size, int) else size.node.hint
    return None if hint is None else int(hint)


def arguments_of(node: Node) -> dict[str, Any]:
    """Those that it is given, by name."""
    names = (argument.name for argument in node.target._schema.arguments)
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def writes_an_input(node: Node) -> bool:
    return hasattr(node.target, "_schema") and bool(node.target._schema.is_mutable)


def is_opaque(node: Node) -> bool:
    """As control flow is, and a user's operator that writes its inputs."""
    return isinstance(node.target, HigherOrderOperator) or writes_an_input(node)


def tensors_in(outputs: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor)]
