"""Picks the backend that `--device` asks for. Importing this loads no CUDA library."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.device.address_space import limit_note
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import Nvcc
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.gpu.versions import check_driver, has_driver, loadable
from autotune.device.protocols import Runner, Toolchain

INSTALL_GPU_EXTRA = "pip install pycuda cuda-bindings cuda-pathfinder nvidia-ml-py"
_AUTO = ("nvrtc", "nvcc")  # NVRTC is quicker, and nvcc also takes host code and its libraries.


def resolve_device(choice: str) -> str:
    """For tuning. A GPU that cannot be used is an error, never a reason to use the CPU."""
    resolved = parse_device(choice)
    if resolved != "cpu":
        check_driver()
        if not all(map(find_spec, ("pycuda", "cuda", "pynvml"))):
            raise AutotuneError(f"tuning on the GPU needs PyCUDA: {INSTALL_GPU_EXTRA}")
    return resolved


def require_bindings() -> None:
    check_driver()
    if not find_spec("cuda"):
        raise AutotuneError("running on the GPU needs: pip install cuda-bindings cuda-pathfinder")


def parse_device(choice: str) -> str:
    """`cpu` or `cuda:N`."""
    choice = choice.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", choice):
        raise AutotuneError(f"bad device {choice!r}: give auto, cpu or cuda:N")
    if choice == "cpu" or (choice == "auto" and not has_driver()):
        return "cpu"
    if not has_driver():
        raise AutotuneError(
            f"{choice} needs an NVIDIA driver, and none is loaded; try --device cpu"
        )
    return choice if ":" in choice else "cuda:0"


def upper_bound(resolved: str) -> Device | None:
    """A device at least as large as the chosen one, found without the second that CUDA takes."""
    if resolved == "cpu":
        from autotune.device.cpu.runner import describe_cpu

        return describe_cpu()
    from autotune.device.gpu.monitor import largest_card

    return largest_card()


def open_runner(resolved: str) -> Runner:
    if resolved == "cpu":
        from autotune.device.cpu.runner import CpuRunner

        return CpuRunner()
    try:
        from autotune.device.gpu.runner import GpuRunner
    except ImportError as error:  # As when PyCUDA was built for a newer driver.
        raise AutotuneError(f"cannot load the GPU's libraries: {error}{limit_note()}") from None
    return GpuRunner(int(resolved.removeprefix("cuda:")))


def find_toolchains(device: Device, compiler: str = "auto") -> list[Toolchain]:
    """Those that `--compiler` allows, in the order in which they are tried on a source."""
    if device.is_cpu:
        return [HostCompiler.find()]
    return _installed(device, _AUTO if compiler == "auto" else [compiler])


def toolchain_like(compiler: str, device: Device) -> list[Toolchain]:
    """For running a kernel: the compiler that it was verified with comes first, if there is one."""
    if device.is_cpu:
        return find_toolchains(device)
    return _installed(device, sorted(_AUTO, key=lambda name: name != compiler))


def _installed(device: Device, compilers: Sequence[str]) -> list[Toolchain]:
    """Raises, with each one's reason, if none is."""
    found, reasons = [], []
    for name in compilers:
        try:
            found.append(loadable(Nvrtc.find(device.arch) if name == "nvrtc" else _nvcc(device)))
        except AutotuneError as reason:
            reasons.append(str(reason))
    if not found:
        raise AutotuneError("; ".join(reasons))
    return found


def _nvcc(device: Device) -> Nvcc:
    if not find_spec("pycuda"):
        raise AutotuneError("compiling with nvcc needs PyCUDA: pip install pycuda")
    return Nvcc.find(device.arch)
