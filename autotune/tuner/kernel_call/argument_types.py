"""Checks the given arguments against the kernel's parameters, which would take any bits."""

from autotune.codegen.cuda_file.items import parse
from autotune.codegen.cuda_file.kernels import find_kernels
from autotune.core.errors import AutotuneError, notify
from autotune.core.trial import Variant
from autotune.tuner.kernel_call.call import KernelCall
from autotune.tuner.kernel_call.operation import as_elements
from autotune.tuner.user_kernel.preprocessor import preprocess
from autotune.tuner.user_kernel.signature import read_parameters


def check_argument_types(call: KernelCall, variant: Variant) -> None:
    """An array of another type gets only a notice, since some kernels mean to reinterpret one."""
    file, [entry] = parse(preprocess(variant.source).text), variant.plan.kernels
    kernel = find_kernels(file).get(entry.partition("<")[0].strip())
    parameters = read_parameters(file, kernel, entry, ())
    if len(parameters) != len(call.args):  # The launch says so.
        return
    for number, (parameter, given) in enumerate(zip(parameters, call.args, strict=True)):
        if parameter.dtype is None or isinstance(given, bytes):
            continue
        takes = f"but {call.name} takes `{parameter.spelling}` there"
        if isinstance(given, str) != parameter.is_pointer:
            kind = "a number" if parameter.is_pointer else "an array"
            raise AutotuneError(f"argument {number} is {kind}, {takes}")
        if not isinstance(given, str):
            if isinstance(given, int) != parameter.dtype.startswith("int"):
                raise AutotuneError(f"argument {number} is {given!r}, {takes}")
        elif as_elements(array := call.arrays[given]).dtype.name != parameter.dtype:
            notify(f"argument {number} is an array of {array.dtype}, {takes}")
