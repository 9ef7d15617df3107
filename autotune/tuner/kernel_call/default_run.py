"""Runs a kernel's default config once, since nothing else says which arrays it writes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_among, legal_spaces, neighbours_of
from autotune.core.device import Device
from autotune.core.errors import NoResultError
from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.core.problem import Problem
from autotune.core.trial import Status, Variant, VariantError, format_config
from autotune.device.session import DeviceSession
from autotune.tuner.kernel_call.argument_types import check_argument_types
from autotune.tuner.kernel_call.call import Arrays, KernelCall
from autotune.tuner.kernel_call.operation import as_elements

_NEAR_TRIES = _FAR_TRIES = 4


class DefaultRun(NamedTuple):
    variant: Variant
    arrays: Arrays
    """Those that it was given."""
    changed: Arrays

    @property
    def has_output(self) -> bool:
        return any(not np.isnan(as_elements(array)).all() for array in self.changed.values())


def run_default(
    call: KernelCall, family: Family, problem: Problem, session: DeviceSession
) -> DefaultRun:
    """That of the first candidate that has an output, or else of the first that runs."""
    failures, without_output = list[str](), None
    for number, config in enumerate(_candidates(call, family, problem, session.device)):
        variant = make_variant(family, problem, config, session.device)
        if number == 0:
            check_argument_types(call, variant)
        try:
            run = _run(call, variant, session)
        except VariantError as failure:
            failures.append(f"{format_config(config)}: {failure}".partition("\n")[0])
            continue
        if run.has_output:
            return run
        without_output = without_output or run
    if without_output:
        return without_output
    raise NoResultError(f"{call.entry} fails in all {len(failures)} configs tried; {failures[0]}")


def _run(call: KernelCall, variant: Variant, session: DeviceSession) -> DefaultRun:
    try:
        return DefaultRun(variant, call.arrays, session.run_on(variant, call.arrays))
    except VariantError as failure:
        if not (call.lengthened and failure.status is Status.OUT_OF_BOUNDS):
            raise
        arrays = call.lengthened()
    return DefaultRun(variant, arrays, session.run_on(variant, arrays))


def _candidates(
    call: KernelCall, family: Family, problem: Problem, device: Device
) -> Iterator[Config]:
    """The default, the legal configs next to it, and then some from all over the space."""
    default = {name: call.default.get(name, values[0]) for name, values in family.space.items()}
    # Later parameters tend to refine earlier ones, so changing them is the smaller step.
    around = [default, *neighbours_of(default, dict(reversed([*family.space.items()])))]
    near = list(itertools.islice(legal_among(family, problem, device, around), _NEAR_TRIES))
    yield from near
    others = [c for c in legal_spaces([family], problem, device)[0].configs if c not in near]
    yield from others[:: 1 + len(others) // _FAR_TRIES]
