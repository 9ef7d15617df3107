"""The command that prints the CUDA of one config, with no GPU and no compiler."""

import sys
from typing import Annotated

from typer import Argument

from autotune.cli import options
from autotune.codegen.includes import without_line_markers
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100, KNOWN_DEVICES
from autotune.core.errors import AutotuneError, notify
from autotune.core.trial import format_kernel
from autotune.tuner.user_kernel.options import KernelOptions


def source(
    operation: options.Operation,
    shape: Annotated[str, Argument(metavar="SHAPE")],
    dtype: options.Dtype = "float32",
    layout: options.Layout = "nn",
    batch: options.Batch = 1,
    epilogue: options.Epilogue = "",
    families: options.Families = None,
    values: options.Values = None,
    restrictions: options.Restrictions = None,
    kernel: options.Kernel = None,
    args: options.Args = None,
    block: options.Block = None,
    grid: options.Grid = None,
    shared: options.Shared = None,
    entry: options.Entry = None,
    include_dirs: options.IncludeDirs = None,
    symbols: options.Symbols = None,
    flags: options.Flags = None,
    partials: options.Partials = None,
    gpu: options.Gpu = None,
    db: options.Db = None,
) -> None:
    """Print the CUDA that one config generates, for an H100 unless --gpu says otherwise."""
    from autotune.store.database import Database, database_path
    from autotune.store.results import match_device
    from autotune.tuner.request import Request

    chosen, fixed = options.parse_families(families), options.parse_values(values)
    lists = (include_dirs or (), symbols or (), flags or (), partials or ())
    file = KernelOptions(kernel, args, block, grid, shared, entry, *lists)
    manner = (dtype, layout, batch, epilogue)
    request = Request(operation, [shape], *manner, chosen, fixed, file, restrictions or ())
    tunable, [problem, *others] = request.resolve()
    if others:
        raise AutotuneError("source takes one shape, not a list of sizes")
    if tunable.description:
        notify(tunable.description)
    device = H100
    if gpu:
        with Database(database_path(db), create=False) as database:
            devices = KNOWN_DEVICES | database.devices()
        device = devices[match_device(gpu, devices, devices.keys() - KNOWN_DEVICES.keys())]
    # Parameters that were left open take the legal values nearest to the family's first start.
    space = legal_spaces(tunable.families, problem, device)[0]
    start = space.family.starts[0] if space.family.starts else {}
    config = max(space.configs, key=lambda config: len(config.items() & start.items()))
    notify(f"{problem} on {device.name}: {format_kernel(space.family.name, config)}")
    variant = make_variant(space.family, problem, config, device)
    sys.stdout.write(without_line_markers(variant.source))
