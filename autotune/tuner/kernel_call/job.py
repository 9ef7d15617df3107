"""The job of a kernel that comes with its arguments.

Nothing says which arrays it writes, so its default config runs once before tuning.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cloudpickle

from autotune.codegen.catalog import Tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_among, legal_spaces, narrow, neighbours_of
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, NoResultError, notify
from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.core.problem import Problem
from autotune.core.trial import Status, Variant, VariantError, format_config
from autotune.device.session import DeviceSession
from autotune.tuner.kernel_call.call import Arrays, KernelCall
from autotune.tuner.kernel_call.family import family_of_call
from autotune.tuner.kernel_call.operation import definition_of_call, operation_of_call
from autotune.tuner.request import Job

_NEAR_TRIES = _FAR_TRIES = 4
_LENGTHENED = "its inputs were lengthened, since it reads past their declared size"


def job_of_call(call: KernelCall) -> Job:
    operation = operation_of_call(call, written=(), expected={})
    families = narrow([family_of_call(call, operation.name)], (), {})
    problem = operation.problem(call.shape, operation.dtypes[0])
    return Job(Tunable(operation, tuple(families), b""), problem, complete=partial(_complete, call))


def _complete(call: KernelCall, job: Job, session: DeviceSession) -> Tunable:
    [family] = job.tunable.families
    variant, arrays, changed = _run_default(call, family, job.problem, session)
    caveats = [] if arrays is call.arrays else [_LENGTHENED]
    call, stand_in = replace(call, arrays=arrays), ""
    if not (call.answers or call.verify):
        stand_in = variant.identity
        default = format_config(variant.config)
        caveats.append(f"only compared with the output of the default config ({default})")
        if not changed:
            caveats.append("that config changes none of its arrays")
    if caveat := "; ".join(caveats):
        notify(f"{call.entry}: {caveat}")
    written, expected = {*changed, *call.answers}, changed if stand_in else call.answers
    operation = operation_of_call(call, written, expected, caveat)
    try:
        origin, definition = cloudpickle.dumps(operation), definition_of_call(call, stand_in)
    except TypeError as error:
        raise AutotuneError(
            f"verify must be picklable, as it runs in the worker: {error}"
        ) from None
    return Tunable(operation, (replace(family, starts=[variant.config]),), origin, definition)


def _run_default(
    call: KernelCall, family: Family, problem: Problem, session: DeviceSession
) -> tuple[Variant, Arrays, Arrays]:
    """The first candidate that runs, the arrays that it was given, and those that it changed."""
    failures = []
    for config in _candidates(call, family, problem, session.device):
        variant = make_variant(family, problem, config, session.device)
        try:
            try:
                return variant, call.arrays, session.run_on(variant, call.arrays)
            except VariantError as failure:
                if not (call.lengthened and failure.status is Status.OUT_OF_BOUNDS):
                    raise
            arrays = call.lengthened()
            return variant, arrays, session.run_on(variant, arrays)
        except VariantError as failure:
            failures.append(f"{format_config(config)}: {failure.message.partition(chr(10))[0]}")
    raise NoResultError(f"{call.entry} fails in all {len(failures)} configs tried; {failures[0]}")


def _candidates(
    call: KernelCall, family: Family, problem: Problem, device: Device
) -> Iterator[Config]:
    """The default, the legal configs next to it, and then some from all over the space."""
    default = {
        name: call.default[name] if call.default.get(name) in values else values[0]
        for name, values in family.space.items()
    }
    # Later parameters tend to refine earlier ones, so changing them is the smaller step.
    around = [default, *neighbours_of(default, dict(reversed([*family.space.items()])))]
    near = list(itertools.islice(legal_among(family, problem, device, around), _NEAR_TRIES))
    yield from near
    others = [c for c in legal_spaces([family], problem, device)[0].configs if c not in near]
    yield from others[:: 1 + len(others) // _FAR_TRIES]
