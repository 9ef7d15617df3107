"""A program that was written against release 0.1.0 keeps working."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import public_interface
import pytest
from helpers import HOPPER, ROOT, nvcc

import autotune
from autotune.codegen.source import render
from autotune.core.trial import Recipe
from autotune.device.gpu.nvrtc import Nvrtc

RELEASE = ROOT / "tests/fixtures/release-0.1.0"
EXAMPLES = RELEASE / "examples"
# The default compiler has become `auto`, which builds whatever nvcc did.
INTERFACE = json.loads((RELEASE / "interface.json").read_text().replace("nvcc", "auto"))
HEADERS = [
    *("async_copy.cuh", "barriers.cuh", "early_start.cuh", "mma.cuh", "outer_product.cuh"),
    *("pack.cuh", "shared_address.cuh", "swizzled.cuh", "tiles.cuh", "tma.cuh", "wgmma.cuh"),
    "wgmma_instruction.j2",
]
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


@pytest.mark.parametrize("name", INTERFACE["calls"])
def test_a_public_name_accepts_the_same_calls(name):
    released, current = INTERFACE["calls"][name], public_interface.calls()[name]
    positional = [p for p in released if "POSITIONAL" in p["kind"]]
    assert current[: len(positional)] == positional
    assert [p for p in released if p not in current] == []
    added = [p for p in current if p not in released and p["kind"] not in VARIADIC]
    assert [p["name"] for p in added if p["default"] is None] == []


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_a_command_takes_the_same_arguments_and_flags(name):
    released, current = INTERFACE["commands"][name], public_interface.commands()[name]
    count = len(released["arguments"])
    assert current["arguments"][:count] == released["arguments"]
    assert {flag: current["flags"].get(flag) for flag in released["flags"]} == released["flags"]
    added = [value for flag, value in current["flags"].items() if flag not in released["flags"]]
    assert not any(value["required"] for value in (*current["arguments"][count:], *added))


def test_the_operators_keep_their_schemas():
    pytest.importorskip("torch")
    assert public_interface.operators() == INTERFACE["operators"]


def test_a_saved_model_with_a_replaced_layer_loads_and_runs():
    torch = pytest.importorskip("torch")
    model = torch.load(RELEASE / "model.pt", weights_only=False)
    assert type(model[0]).__name__ == "TunedLinear"
    x, weight, bias = torch.ones(2, 4), torch.arange(12.0).reshape(3, 4), torch.arange(3.0)
    assert torch.equal(model(x), x @ weight.T + bias)
    with torch.no_grad():
        assert all(torch.equal(model(x), x @ weight.T + bias) for _ in range(2))


@pytest.mark.parametrize("header", HEADERS)
def test_a_users_template_compiles_with_each_header(header):
    source = render(Recipe(str(RELEASE / "headers.cu.j2"), {"header": header}))
    assert Nvrtc.find("sm_90").compile(source, ["kernel"]).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ("reduction.py", "1000 --trials 1"),
        ("stencil.py", "21x17 --dtype float64 --trials 1"),
    ],
)
def test_a_family_file_is_tuned(cli, example, options):
    [winner] = cli.json("run", EXAMPLES / example, *options.split(), "--device", "cpu")
    assert winner["status"] == "ok"


def test_a_kernel_file_is_tuned(cli):
    launch = "--args a,b,c,m,n,k --block TILE,TILE --grid 'cdiv(n,TILE),cdiv(m,TILE)' --set TILE=8"
    kernel = ("--kernel", EXAMPLES / "textbook_matmul.cu", *shlex.split(launch))
    [winner] = cli.json("run", "matmul", "16x16x16", *kernel, "--device", "cpu")
    assert (winner["status"], winner["config"]) == ("ok", {"TILE": 8})


def test_the_cpp_example_compiles_with_a_header_that_is_exported_today():
    """One winner's header declares the same functions as that of them all, and compiles sooner."""
    manner = {"dtype": "bfloat16", "layout": "nt", "epilogue": "none"}
    autotune.export("matmul", "16x4096x4096", **manner, format="cuda", output="tuned.cuh")
    nvcc(HOPPER, "-I.", "-c", EXAMPLES / "cpp/main.cu", "-o", "main.o")
    assert Path("main.o").stat().st_size


def test_a_program_that_uses_the_python_api_runs():
    assert subprocess.check_output([sys.executable, RELEASE / "program.py"], text=True) == "done\n"
