"""`export --format cuda`: the kernels, and for each kind of problem its plans and functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import jinja2

from autotune.core.device import ALIGNMENT, MAX_STATIC_SHARED, Device
from autotune.core.distance import MAX_WINNERS, NEAR_DISTANCE, OTHER_ALIGNMENT, WINNER_EDGE
from autotune.core.errors import AutotuneError, NoResultError, notify
from autotune.core.operation import Tensor
from autotune.core.problem import MAX_DIMENSION, Kind
from autotune.core.strides import dense_strides
from autotune.core.symbolic import Expr, Size, symbols_in, to_cpp
from autotune.core.trial import digest, format_kernel, hash_source
from autotune.device.gpu.nvcc import compile_target
from autotune.exporters.header.formulas import Formulas
from autotune.exporters.header.names import function_words, identifiers, plain
from autotune.exporters.header.plans import SM_COUNT, print_plan
from autotune.exporters.header.sources import Sources
from autotune.runtime.choices import Choice, open_problem
from autotune.runtime.dispatcher import Dispatcher
from autotune.runtime.linear_arguments import CONSTANT_WEIGHT, RMS_NORM
from autotune.runtime.winner_index import WinnerIndex
from autotune.store.database import Database, database_path
from autotune.store.query import Query
from autotune.store.results import ProblemKey
from autotune.store.user_steps import describe_missing_file

# The oldest architecture that CUDA 13 compiles for.
PORTABLE = Device("any GPU", "sm_75", 1, MAX_STATIC_SHARED, l2_bytes=0, memory_bytes=0)
_PLACEHOLDER = "TUNED_00000000"
_MANY_KERNELS = 200


@dataclass
class _EmbeddedKernel:
    namespace: str
    choice: Choice
    is_portable: bool


def header_text(query: Query) -> str:
    """Without `--gpu`, your own results decide the device; failing those, it is the H100."""
    with Database(database_path(query.db), create=False) as database:
        results = query.results(database)
        selection = query.selection(results)
        own = replace(query, db=database.path).results(database).winners(selection)
        names = sorted(set((results.winners(selection) if own.empty else own)["device"]))
        if not names:
            raise query.no_match()
        if len(names) > 1:
            raise AutotuneError(f"a header is for one device; --gpu picks from {', '.join(names)}")
        device, selection = results.devices()[names[0]], replace(selection, device=names[0])
        keys = sorted(map(ProblemKey.of, results.winners(selection).to_dict("records")))
        indexes = {
            op: WinnerIndex(results, query.origin(selection) or op, device, selection)
            for op in {key.op for key in keys}
        }
        without_file = {key.kind: key for key in keys if not indexes[key.op].has_steps_of(key)}
        kinds = sorted({key.kind for key in keys} - without_file.keys())
        for kind, key in without_file.items():
            if not kinds:
                raise AutotuneError(describe_missing_file(results, key))
            notify(f"the header has no {kind}: {describe_missing_file(results, key)}")
        return write_header([(indexes[kind.op], kind) for kind in kinds], device)


def write_header(kinds: Sequence[tuple[WinnerIndex, Kind]], device: Device) -> str:
    kernels: dict[str, _EmbeddedKernel] = {}
    spelled = {kind: function_words(kind, index.operation) for index, kind in kinds}
    names = identifiers(spelled.values())
    functions = [_function(index, kind, names[spelled[kind]], kernels) for index, kind in kinds]
    if len(functions) > 1 and len(kernels) > _MANY_KERNELS:
        notify(
            f"the header has {len(kernels)} kernels for {len(functions)} functions, and may take "
            "minutes to compile; --dtype, --layout, --epilogue and --batch pick the functions"
        )

    sources = Sources(_PLACEHOLDER)
    embedded = [
        {
            "namespace": kernel.namespace,
            "title": _title(kernel.choice),
            "warning": _warning(kernel.choice),
            "text": sources.embed(kernel.choice, guarded=not (kernel.is_portable or device.is_cpu)),
        }
        for kernel in kernels.values()
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    text = environment.get_template("header.cuh.j2").render(
        device=replace(device, name=plain(device.name)),
        target="" if device.is_cpu else plain(compile_target(device.arch).removeprefix("sm_")),
        guard=_PLACEHOLDER,
        functions=functions,
        kernels=embedded,
        sources=sources,
        limits={
            "dimension": MAX_DIMENSION,
            "alignment": ALIGNMENT,
            "other": OTHER_ALIGNMENT,
            "winners": MAX_WINNERS,
            "near": NEAR_DISTANCE,
            "edge": WINNER_EDGE,
        },
    )
    # Named after its content, so that one file can include two different headers.
    own = f"TUNED_{digest(text)[:8].upper()}"
    return text.replace(_PLACEHOLDER, own).replace(_PLACEHOLDER.lower(), own.lower())


def _function(
    index: WinnerIndex, kind: Kind, name: str, kernels: dict[str, _EmbeddedKernel]
) -> dict[str, Any]:
    if reason := index.why_unverified(kind):
        raise NoResultError(reason)
    signature = index.signature(kind)
    coefficients = signature.coefficients
    dispatcher, tensors = Dispatcher(index, kind), signature.tensors
    sizes = [axis.name for axis in dispatcher.axes]
    strides = _strides(tensors)
    names = identifiers([*(tensor.name for tensor in tensors), *sizes, *strides, *coefficients])
    plans: dict[tuple[str, ...], dict[str, Any]] = {}
    # Cards of one architecture differ in their number of SMs, so that is left open like the sizes.
    any_card = replace(index.device, sm_count=cast(int, SM_COUNT))

    def entry(choice: Choice, *, is_portable: bool = False) -> Mapping[str, str]:
        if not is_portable:
            choice = index.retraced(choice, kind, any_card) or choice
        winner = choice.winner if choice.stored_source else None
        own = index.stored_signature(ProblemKey.of(winner)) if winner else signature
        fresh = _EmbeddedKernel(f"kernel_{len(kernels) + 1}", choice, False)
        kernel = kernels.setdefault(hash_source(choice.source), fresh)
        kernel.is_portable |= is_portable
        estimate = choice.estimate.size if choice.estimate else None
        body = tuple(print_plan(choice.plan, estimate, names, own.tensors, kernel.namespace))
        plan = plans.setdefault(body, {"name": f"plan_{len(plans) + 1}", "body": body})
        return {"plan": plan["name"], "title": _title(choice)}

    winners = [
        {**entry(choice), "sizes": tuned.sizes, "kind_distance": tuned.kind_distance}
        for tuned, choice in dispatcher.winners()
    ]
    candidates = [entry(choice) for choice in dispatcher.candidates]
    fallbacks = [entry(choice) for choice in dispatcher.fallbacks]
    if not (winners or candidates or fallbacks):
        raise NoResultError(f"the winners of {kind} are stale; `autotune run` renews them")
    portable = [entry(choice, is_portable=True) for choice in index.fallbacks(kind, PORTABLE)]
    pointers = [
        (f"{'' if tensor.is_written else 'const '}{tensor.dtype.ctype}*", names[tensor.name])
        for tensor in tensors
    ]
    numbers = [
        ("double" if isinstance(v, float) else "int", names[n]) for n, v in coefficients.items()
    ]
    matmul_steps = kind.epilogue.split("+") if kind.op == "matmul" else []

    def spell(part: Expr) -> str | None:
        return names.get(part.op)

    return {
        "name": name,
        "title": plain(str(kind)),
        "headers": [tensor.dtype.header for tensor in tensors if tensor.dtype.header],
        "shapes": [plain(f"{names[t.name]}[{_extents(t)}]") for t in tensors],
        "pointers": pointers,
        "sizes": [names[size] for size in sizes],
        "strides": {names[symbol]: to_cpp(dense, spell) for symbol, dense in strides.items()},
        "matrices": [
            [to_cpp(size, spell) for size in (*(1, *t.shape)[-3:], *t.strides)]
            + [str(t.is_written).lower()]
            for t in tensors
            if t.strides
        ],
        "multiples": {names[dim]: units for dim, units in _multiples(index, kind).items()},
        "has_constants": CONSTANT_WEIGHT in matmul_steps,
        "eps": names["eps"] if RMS_NORM in matmul_steps else None,
        "batched": kind.batched,
        "numbers": numbers,
        "axes": dispatcher.axes,
        "plans": list(plans.values()),
        "winners": winners,
        "candidates": candidates,
        "fallbacks": fallbacks,
        "suited": _suited(dispatcher),
        "portable": portable,
    }


def _extents(tensor: Tensor) -> str:
    formulas = Formulas([], {symbol: symbol for symbol in symbols_in(*tensor.shape)})
    return ", ".join(map(formulas.text, tensor.shape))


def _multiples(index: WinnerIndex, kind: Kind) -> dict[str, int]:
    if index.operation is None:
        return {}
    units = index.operation.multiples(open_problem(index.operation, kind))
    return {dim: count for dim, count in units.items() if count > 1}


def _strides(tensors: Sequence[Tensor]) -> dict[str, Size]:
    """Their symbols, with the values of dense tensors: every pitch, and then every batch stride."""
    pairs = [(t.strides, dense_strides(t.shape)) for t in tensors if t.strides]
    pitches = [(symbols.pitch, dense.pitch) for symbols, dense in pairs]
    batches = [(symbols.batch, dense.batch) for symbols, dense in pairs]
    return {symbol.op: dense for symbol, dense in pitches + batches if isinstance(symbol, Expr)}


def _suited(dispatcher: Dispatcher) -> str:
    start = "HUGE_VAL" if math.isinf(dispatcher.fallback_start) else dispatcher.fallback_start
    return f"{{{', '.join(map(str, dispatcher.fallback_sizes))}}}, {start}"


def _warning(choice: Choice) -> str:
    """No soak vouches for a user's kernel, so its record's doubts go with it."""
    return plain(choice.winner["warning"]) if choice.winner and not choice.is_built_in else ""


def _title(choice: Choice) -> str:
    return plain(format_kernel(choice.family, choice.config))
