"""`CopyToSymbol`, and structs as raw bytes, in everything that reads a plan."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from header_program import run_header

import autotune as at
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.gpu.symbols import variable_symbols

FAMILY = """
import struct
import autotune as at

SCALE = at.Operation(
    name="scale",
    dims=("n",),
    dtypes=("float32",),
    tensors=lambda p: [at.Tensor("x", p.shape, p.dtype), at.Tensor("y", p.shape, p.dtype, "out")],
    reference=lambda p, x: {"y": 0.5 * x + 3},
    tolerance=lambda p: at.Tolerance(relative=1e-6, absolute=1e-6),
)

def plan(problem, config, device):
    launch = at.Launch("scale", (1,), problem.shape, ("y", struct.pack("bd", 3, 0.5)))
    return at.Plan([at.CopyToSymbol("SYMBOL", "x"), launch])

FAMILY = at.Family("copied", "scale", "scale.cu.j2", plan)
"""
KERNEL = """
struct Line { char offset; double slope; };
__global__ void scale(float* y, Line line) {
  y[threadIdx.x] = line.slope * SYMBOL[threadIdx.x] + line.offset;
}
"""
DECLARATIONS = [
    ("table", "__constant__ float table[16];"),
    ("table", "static __device__ float table[8];"),
    ("table", "namespace { __constant__ float table[8]; }"),
    ("a::table", "namespace a { static __constant__ float table[8]; } __device__ int table;"),
    ("table", "namespace a::b { __device__ float table[8]; } using namespace a::b;"),
]


def tune(symbol, declaration, device, family=FAMILY):
    Path("scale.py").write_text(family.replace("SYMBOL", symbol))
    Path("scale.cu.j2").write_text(declaration + KERNEL.replace("SYMBOL", symbol))
    return at.tune("scale.py", "8", device=device, db="t.db")


@pytest.mark.parametrize(("symbol", "declaration"), DECLARATIONS)
def test_a_variable_is_filled_when_tuned_and_when_loaded(symbol, declaration, device):
    tune(symbol, declaration, device)
    scale = at.load("scale.py", "8", device=device, db="t.db")
    for x in np.arange(16, dtype=np.float32).reshape(2, 8):
        assert np.array_equal(scale(x), 0.5 * x + 3)


@pytest.mark.parametrize(("symbol", "declaration"), DECLARATIONS)
def test_a_variable_that_nothing_reads_is_found_in_a_cubin(symbol, declaration):
    source = f"{declaration}\n__global__ void k() {{}}"
    Path("k.cubin").write_bytes(cubin := Nvrtc.find("sm_90").compile(source, ["k", f"&{symbol}"]))
    listing = subprocess.check_output(["readelf", "-sW", "k.cubin"], text=True).splitlines()
    sizes = {line.split()[-1]: int(line.split()[2]) for line in listing if " OBJECT " in line}
    found = next(name for name in variable_symbols(symbol, cubin) if name in sizes)
    assert sizes[found] >= 32


@pytest.mark.parametrize(
    ("declaration", "old", "new", "message"),
    [
        ("__constant__ float table[7];", "", "", "x has 32 bytes, and table holds only 28"),
        ("__constant__ float table[8];", '"SYMBOL"', '"missing"', "missing"),
        ("__constant__ float table[8];", '"x"), l', '"z"), l', "the plan names 'z'"),
        ("__constant__ float table[8];", '"bd"', '"bf"', "a struct of 8 bytes does not fit"),
    ],
)
def test_a_misfit_is_a_clear_failure(declaration, old, new, message, device):
    with pytest.raises(at.NoResultError):
        tune("table", declaration, device, FAMILY.replace(old, new))
    assert message in at.query(all=True, db="t.db")["message"][0].partition("\n")[0]


def test_a_symbol_is_a_name_and_never_code():
    with pytest.raises(at.AutotuneError, match="not the name of a variable"):
        at.CopyToSymbol("table); exit(1", "x")


def test_an_imported_winner_runs_and_goes_into_a_header(cli, device):
    tune(*DECLARATIONS[3], device)
    at.export(output="winners.csv", db="t.db")
    cli("import", "winners.csv")
    x = np.arange(8, dtype=np.float32)
    assert np.array_equal(at.load("scale", "8", device=device, db=cli.db)(x), 0.5 * x + 3)
    cli("export", "-o", "tuned.cuh")
    run_header("scale_f32", [x], 0.5 * x + 3, [8], device)
