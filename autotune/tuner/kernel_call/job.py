"""The job of a kernel that comes with its arguments."""

from dataclasses import replace
from functools import partial

import cloudpickle

from autotune.codegen.catalog import Tunable
from autotune.codegen.space import narrow
from autotune.core.errors import AutotuneError, notify
from autotune.core.family import Family
from autotune.core.trial import format_config
from autotune.device.session import DeviceSession
from autotune.tuner.kernel_call.call import KernelCall
from autotune.tuner.kernel_call.default_run import DefaultRun, run_default
from autotune.tuner.kernel_call.family import family_of_call
from autotune.tuner.kernel_call.operation import definition_of_call, operation_of_call
from autotune.tuner.request import Job


def job_of_call(call: KernelCall) -> Job:
    """Its operation has no outputs until the job is completed."""
    operation = operation_of_call(call, written=(), expected={})
    [family] = narrow([family_of_call(call, operation.name)], (), {})
    problem = operation.problem(call.shape, operation.dtypes[0])
    tunable = Tunable(operation, (family,), origin=b"")
    return Job(tunable, problem, complete=partial(_complete, call, family))


def _complete(call: KernelCall, whole: Family, job: Job, session: DeviceSession) -> Tunable:
    """The default is the whole space's. Otherwise narrowing it could make a wrong config right."""
    run = run_default(call, whole, job.problem, session)
    if caveat := "; ".join(_caveats(call, run)):
        notify(f"{call.entry}: {caveat}")
    call, written = replace(call, arrays=run.arrays), {*run.changed, *call.answers}
    operation = operation_of_call(call, written, call.answers or run.changed, caveat)
    try:
        origin = cloudpickle.dumps(operation)
    except TypeError as error:
        raise AutotuneError(f"verify runs in the worker, so it must pickle: {error}") from None
    families = tuple(replace(f, starts=[run.variant.config]) for f in job.tunable.families)
    return Tunable(operation, families, origin, definition_of_call(call, run.variant))


def _caveats(call: KernelCall, run: DefaultRun) -> list[str]:
    caveats = []
    if run.arrays is not call.arrays:
        caveats.append("its inputs were lengthened, since it reads past their declared size")
    if not call.has_reference:
        default = format_config(run.variant.config)
        caveats.append(f"only compared with the output of the default config ({default})")
        if not run.has_output:
            caveats.append("that config changes no array, or writes only NaN")
    elif call.answers and (unchecked := [n for n in run.changed if n not in call.answers]):
        caveats.append(f"not checked, for lack of an answer: {', '.join(unchecked)}")
    return caveats
