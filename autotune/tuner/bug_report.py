"""What is said when a built-in kernel fails."""

from autotune.codegen.catalog import built_in_family
from autotune.core.plan import Config
from autotune.core.problem import Problem, format_shape
from autotune.core.trial import Status, Trial, format_kernel

# These say more about the machine, or about the user's --timeout, than about the kernel.
_NOT_THE_KERNELS = ("still running", "still compiling", "no room", "the compiler died")


def is_our_bug(trial: Trial, op: str) -> bool:
    """`plan()` must refuse whatever a built-in family cannot do, so any failure of one is ours."""
    if trial.status is Status.OK or trial.message.startswith(_NOT_THE_KERNELS):
        return False
    return built_in_family(op, trial.variant.family, trial.variant.recipe) is not None


def describe_our_bug(
    problem: Problem, family: str, config: Config, status: Status, message: str, soak: str = ""
) -> str:
    """Only the command of the `soak` that drew it repeats a problem with strides."""
    cause = message.strip().partition("\n")[0]
    command = [
        f"autotune run {problem.op} {format_shape(problem.shape)} --dtype {problem.dtype.name}",
        *[f"--layout {problem.layout}"] * (problem.layout != "nn"),
        *[f"--batch {problem.batch}"] * problem.is_batched,
        *[f"--epilogue {problem.epilogue}"] * bool(problem.epilogue),
        f"--family {family}",
        *(f"--set {name}={value}" for name, value in sorted(config.items())),
        "--retry",
    ]
    if problem.strides:
        strides = (f"{name} has {found}" for name, found in problem.strides.items())
        cause, command = f"{cause}; on {problem}, where {' and '.join(strides)}", [soak]
    return (
        f"The built-in kernel {format_kernel(family, config)} failed ({status.value}: {cause}). "
        "This is a bug in autotune, unless you have changed its templates. "
        f"Please report it, with this command:\n  {' '.join(command)}"
    )
