"""The family of a kernel that comes with its arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autotune.codegen.flags import folders_apart, normalise_flags
from autotune.core.device import MAX_THREADS, Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family
from autotune.core.plan import Config, CopyToSymbol, Launch, Plan, Scalar, require
from autotune.core.problem import Problem
from autotune.core.trial import Recipe, digest
from autotune.device.compile_cache import CompileCache
from autotune.tuner.kernel_call.call import KernelCall, whole
from autotune.tuner.user_kernel.options import bound_entry, checked_kernel_file

_GRID_NAMES = ("grid_size_x", "grid_size_y", "grid_size_z")


@dataclass(frozen=True, kw_only=True)
class _CallFamily(Family):
    file_of: Callable[[Config], Path]
    include_dirs: Sequence[str]
    flags: Sequence[str]

    def _recipe(self, config: Config, plan: Plan) -> Recipe:
        file = str(self.file_of(config))
        return Recipe(file, plan.constants, plan.kernels[0], self.include_dirs, flags=self.flags)


def family_of_call(call: KernelCall, operation: str) -> Family:
    flags, folders = folders_apart(call.flags, call.folder)
    source, name = call.source, f"{call.name}.cu"
    if isinstance(source, Path):
        template = checked_kernel_file(source)
    else:
        template, folders = Path(name).resolve(), [*folders, str(Path.cwd())]

    def file_of(config: Config) -> Path:
        """A recipe names a file, so a text is kept as one."""
        if isinstance(source, Path):
            return template
        if not isinstance(text := source(dict(config)), str):
            raise AutotuneError(f"the source of {call.entry} must be text, not {text!r:.40}")
        return CompileCache().keep_source(Path(digest(text), name), text)

    copies = [CopyToSymbol(symbol, array) for symbol, array in call.symbols.items()]
    return _CallFamily(
        name=template.name,
        operation=operation,
        template=template,
        plan=partial(_plan, call, copies),
        space=call.space,
        restrictions=call.restrictions,
        file_of=file_of,
        include_dirs=folders,
        flags=normalise_flags(flags),
    )


def _plan(
    call: KernelCall, copies: Sequence[CopyToSymbol], _: Problem, config: Config, device: Device
) -> Plan:
    block = [whole(axis.block(config)) for axis in call.axes]
    require(math.prod(block) <= MAX_THREADS, f"a block has at most {MAX_THREADS} threads")
    grid = [axis.blocks(config) for axis in call.axes]
    # Kernels that were written for Kernel Tuner may use any of these.
    macros: dict[str, Scalar] = dict(
        zip((*_GRID_NAMES, *call.block_names, "kernel_tuner"), (*grid, *block, 1), strict=True)
    )
    macros.update(config)
    launch = Launch(
        bound_entry(call.entry, macros), grid, block, call.args, whole(call.shared(config))
    )
    return Plan([*copies, launch], macros)
