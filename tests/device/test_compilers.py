"""`--compiler`: which toolchains are tried on a source, and which one is recorded."""

from dataclasses import replace
from pathlib import Path

import pytest

import autotune
from autotune.core.device import H100
from autotune.core.trial import Status, VariantError
from autotune.device import backends
from autotune.device import session as session_module
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import Nvcc
from autotune.device.gpu.nvrtc import Nvrtc

KERNEL = """{}
__global__ void transpose(const float* in, float* out) {{
  out[threadIdx.x * gridDim.x + blockIdx.x + 0 * MODE] = in[blockIdx.x * blockDim.x + threadIdx.x];
}}
"""
# With MODE 0 both compile it, with 1 only nvcc does, and with 2 neither.
BY_MODE = """#if MODE && defined(__CUDACC_RTC__)
#error not for NVRTC
#elif MODE == 2
#error not for nvcc
#endif"""


@pytest.fixture
def install(monkeypatch):
    """Leaves only the named compilers, for which the host's stands in."""

    def install_only(*names):
        def finder(name, *flags):
            def find(arch):
                if name not in names:
                    raise autotune.AutotuneError(f"{name} was not found")
                return replace(HostCompiler.find(), name=f"{name} 1.0", extra_flags=flags)

            return find

        monkeypatch.setattr(Nvrtc, "find", finder("nvrtc", "-D__CUDACC_RTC__"))
        monkeypatch.setattr(Nvcc, "find", finder("nvcc"))

    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    monkeypatch.setattr(
        session_module, "find_toolchains", lambda _, name: backends.find_toolchains(H100, name)
    )
    install_only("nvrtc", "nvcc")
    return install_only


def tune(modes, device="cpu", before=BY_MODE, **options):
    Path("k.cu").write_text(KERNEL.format(before))
    launch = {"kernel": "k.cu", "args": "input,output", "block": "cols", "grid": "rows"}
    autotune.tune(
        "transpose", "5x7", **launch, params={"MODE": modes}, device=device, db="t.db", **options
    )
    trials = autotune.query(all=True, db="t.db").to_dict("records")
    return {trial["config"]["MODE"]: trial for trial in trials}


def names(toolchains):
    return [toolchain.name.split()[0] for toolchain in toolchains]


def test_auto_takes_what_is_installed_and_a_named_compiler_has_no_substitute(install):
    assert names(backends.find_toolchains(H100)) == ["nvrtc", "nvcc"]
    for only, other in (("nvrtc", "nvcc"), ("nvcc", "nvrtc")):
        install("nvrtc", "nvcc")
        assert names(backends.find_toolchains(H100, only)) == [only]
        install(only)
        assert names(backends.find_toolchains(H100)) == [only]
        assert names(backends.toolchain_like(other, H100)) == [only]
        with pytest.raises(autotune.AutotuneError, match=f"^{other} was not found$"):
            backends.find_toolchains(H100, other)
    install()
    with pytest.raises(autotune.AutotuneError, match=r"^nvrtc was not found; nvcc was not found$"):
        backends.find_toolchains(H100)


def test_a_call_prefers_the_compiler_that_verified_its_kernel(install, monkeypatch):
    assert names(backends.toolchain_like("nvcc", H100)) == ["nvcc", "nvrtc"]
    assert names(backends.toolchain_like("", H100)) == ["nvrtc", "nvcc"]
    monkeypatch.setattr(backends, "find_spec", lambda name: name != "pycuda")
    assert names(backends.toolchain_like("nvcc", H100)) == ["nvrtc"]


@pytest.mark.usefixtures("install")
def test_each_trial_names_the_compiler_that_built_it():
    for _ in range(2):  # The second time, the binaries are in the cache.
        Path("t.db").unlink(missing_ok=True)
        trials = tune([0, 1, 2])
        found = [(trials[mode]["status"], trials[mode]["toolchain"]) for mode in range(3)]
        assert found == [("ok", "nvrtc 1.0"), ("ok", "nvcc 1.0"), ("compile_error", "nvcc 1.0")]
        assert "not for nvcc" in trials[2]["message"]


@pytest.mark.usefixtures("install")
def test_results_of_nvcc_stand_under_auto_but_not_under_nvrtc():
    wrong_with_nvrtc = "#ifdef __CUDACC_RTC__\n#define blockDim gridDim\n#endif"
    stored = tune([0], before=wrong_with_nvrtc, compiler="nvcc")[0]
    kept = tune([0], before=wrong_with_nvrtc)[0]
    assert [kept[key] for key in ("toolchain", "time_us")] == ["nvcc 1.0", stored["time_us"]]
    with pytest.raises(autotune.NoResultError):
        tune([0], before=wrong_with_nvrtc, compiler="nvrtc")


def test_nvrtc_fails_if_it_has_left_the_kernel_out():
    source = "#ifdef __NVCC__\n__global__ void mine(int* x) { *x = 1; }\n#endif\n"
    with pytest.raises(VariantError, match="no kernel named mine") as failure:
        Nvrtc.find("sm_90").compile(source, ["mine"])
    assert failure.value.status is Status.COMPILE_ERROR


@pytest.mark.parametrize("command", ["run transpose 4x4", "bench", "soak"])
def test_an_unknown_compiler_is_bad_input(cli, command):
    cli.db = None
    assert "unknown compiler 'gcc'" in cli(*command.split(), "--compiler=gcc", expect=2).stderr


@pytest.mark.gpu
def test_a_source_that_only_nvcc_compiles_is_tuned_and_called_by_default():
    trials = tune([0, 1, 2], "cuda:0")
    found = [(trials[mode]["status"], trials[mode]["toolchain"].split()[0]) for mode in range(3)]
    assert found == [("ok", "nvrtc"), ("ok", "nvcc"), ("compile_error", "nvcc")]
    Path("t.db").unlink()
    tune([1], "cuda:0")
    assert "MODE=1" in repr(autotune.load("transpose", "5x7", db="t.db"))
