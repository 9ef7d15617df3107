"""The arguments and options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.core.errors import AutotuneError
from autotune.core.plan import Scalar

EXIT_NO_RESULT, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

Operation = Annotated[
    str, Argument(metavar="OPERATION", help="Its name, or a file of families or steps.")
]
AnyOperation = Annotated[str | None, Argument(metavar="[OPERATION]", help="Only this operation.")]
AnyShape = Annotated[str | None, Argument(metavar="[SHAPE]", help="Only this shape.")]

Dtype = Annotated[str, Option(help="The element type.")]
Layout = Annotated[
    str, Option(help="nn, nt, tn or tt; t means that the operand is stored transposed.")
]
Batch = Annotated[int, Option(help="How many such problems one call solves.")]
Epilogue = Annotated[
    str,
    Option(
        help="Steps to fuse, as bias+relu. The order is constant_weight, weights_4_1_1, rms_norm, "
        "one form (int4_32, int4_64 or int4_128 with any zero_points, blockwise, or rowwise), "
        "alpha, row_scale, column_scale, beta, bias, pre_activation, one activation or gate, "
        "residual, then float32_output."
    ),
]
Families = Annotated[list[str] | None, Option("--family", help="Only these families. Repeatable.")]
Values = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=V1,V2", help="The values to try for a parameter. Repeatable."),
]
Restrictions = Annotated[
    list[str] | None,
    Option(
        "--restrict", help='A condition that configs must meet: "TILE % ROWS == 0". Repeatable.'
    ),
]

Kernel = Annotated[Path | None, Option(help="A .cu or .j2 file whose kernel is tuned as it is.")]
Args = Annotated[str | None, Option(help="The kernel's arguments in order, as a,b,c,m,n,k.")]
Block = Annotated[str | None, Option(help="The kernel's block, as TILE,TILE.")]
Grid = Annotated[str | None, Option(help="The kernel's grid, as cdiv(n,TILE),cdiv(m,TILE).")]
Shared = Annotated[str | None, Option(help="The kernel's bytes of dynamic shared memory.")]
Entry = Annotated[str | None, Option(help="Which kernel of the file, as mm or mm<TILE>.")]
IncludeDirs = Annotated[list[Path] | None, Option("-I", help="A folder of headers. Repeatable.")]
Symbols = Annotated[
    list[str] | None,
    Option("--symbol", help="Fills a __constant__ or __device__ array: weights=b. Repeatable."),
]
Flags = Annotated[
    list[str] | None,
    Option(help='For the compiler, with parameters in braces: --flags="-maxrregcount={REGS}".'),
]
Partials = Annotated[
    list[str] | None,
    Option("--partial", help='An output that is left in parts: "total=sum(BLOCKS)". Repeatable.'),
]

AnyDtype = Annotated[str | None, Option("--dtype", help="Only this element type.")]
AnyLayout = Annotated[str | None, Option("--layout", help="Only this layout.")]
AnyBatch = Annotated[int | None, Option("--batch", help="Only this batch size.")]
AnyEpilogue = Annotated[str | None, Option("--epilogue", help="Only this epilogue, or none.")]
AnyFamily = Annotated[str | None, Option("--family", help="Only this family.")]
Gpu = Annotated[str | None, Option(metavar="NAME", help="A stored device, by part of its name.")]
Objective = Annotated[str, Option(help="Whose winners: time or energy.")]
Timing = Annotated[
    str | None,
    Option(
        help="apart, with another kernel between calls as in a model, or chained. "
        "Default: apart, or chained with constant_weight."
    ),
]
AnyTiming = Annotated[str | None, Option("--timing", help="Only results timed apart, or chained.")]
EveryTrial = Annotated[bool, Option("--all", help="Every trial, not just the winners.")]

Db = Annotated[
    Path | None,
    Option(
        help="The database, and no shipped results. Default: AUTOTUNE_DB or results/autotune.db."
    ),
]
Device = Annotated[str, Option(help="auto, cpu or cuda:N.")]
Compiler = Annotated[str, Option(help="nvrtc, nvcc, or auto: NVRTC, and nvcc where that fails.")]
Json = Annotated[bool, Option("--json", help="Print one JSON array, and nothing else, on stdout.")]
Output = Annotated[Path | None, Option("--output", "-o", help="The file to write.")]


def parse_families(texts: Sequence[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_values(texts: Sequence[str] | None) -> dict[str, list[Scalar]]:
    """Reads each `NAME=V1,V2`. Commas inside brackets belong to the value."""
    values: dict[str, list[Scalar]] = {}
    for text in texts or ():
        name, _, listed = text.partition("=")
        items = [
            item.strip() for item in re.findall(r"(?:[^,(]|\((?:[^()]|\(.*?\))*\)|\()+", listed)
        ]
        if not name.strip().isidentifier() or not items or not all(items):
            raise AutotuneError(f"bad --set {text!r}: give NAME=VALUE or NAME=VALUE,VALUE,...")
        values.setdefault(name.strip(), []).extend(map(_scalar, items))
    return values


def _scalar(text: str) -> Scalar:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]{0,18}\.[0-9]+", text):
        return float(text)
    return {"true": 1, "false": 0}.get(text.lower(), text)
