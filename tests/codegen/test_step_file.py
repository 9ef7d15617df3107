"""A user's own epilogue step: verified, tuned, stored, served and exported."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from autotune.templates.matmul.definition.unfused import REST
from helpers import HOPPER, ROOT, TEXTBOOK_KERNEL, assert_all_pass, nvcc, tunable_and_problem

import autotune
from autotune import AutotuneError, NoResultError
from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.core.strides import Strides
from autotune.device.backends import has_driver
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.store.imports.files import merge_files

EXAMPLE = (ROOT / "examples/softcap.py").read_text()
ONE_CONFIG = {"family": "naive", "params": {"block_x": 8, "block_y": 4}}
WRONG_CUDA = ("x * $sharpness / $cap", "x / $cap * $sharpness * $sharpness")
WRONG_TWIN = ("cap * np.tanh(", "cap * np.arctan(")

# Its names are C++ keywords, and variables of the kernels.
EVERY_KIND = """
import numpy as np
import autotune as at

REGLU = at.Step("reglu", "x < 0 ? 0 : x * $up", lambda x, up: np.maximum(x, 0) * up, is_gated=True)
MIX = at.Step(
    "mix",
    "const Accumulator t = twice($float) * $run; x = x * $scale + t + $i;",
    lambda x, float, run, scale, i: x * scale + 2 * float * run + i,
    coefficients=[at.Coefficient("float", 0.25)],
    tensors=[
        at.StepTensor("run", per="element"),
        at.StepTensor("scale", per="row", is_factor=True),
        at.StepTensor("i"),
        at.StepTensor("place", per="element", is_output=True),
    ],
    functions="__device__ inline Accumulator twice(Accumulator v) { return v + v; }",
)
"""


def write(*replacement, text=EXAMPLE, name="softcap.py"):
    assert not replacement or text.count(replacement[0]) == 1
    Path(name).write_text(text.replace(*replacement) if replacement else text)
    return name


def tune(file="softcap.py", shape="9x10x11", device="cpu", epilogue="bias+softcap", **options):
    options = {**ONE_CONFIG, "db": "t.db", **options}
    return autotune.tune(file, shape, epilogue=epilogue, device=device, **options)


def load(file="softcap.py", shape="9x10x11", device="cpu", epilogue="bias+softcap", **options):
    return autotune.load(file, shape, epilogue=epilogue, device=device, **{"db": "t.db", **options})


def stored(*op, **options):
    return autotune.query(*op, **{"db": "t.db", **options}).to_dict("records")


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.fixture
def numpys_device(device):
    if (device == "cpu") == has_driver():
        pytest.skip("NumPy's arrays run on the other device")
    return device


def assert_serves(kernel):
    a, b, bias, sharpness = normal((9, 11), (11, 10), 10, 10)
    wanted = 2 * np.tanh((a.astype(float) @ b + bias) * sharpness / 2)
    np.testing.assert_allclose(kernel(a, b, bias, sharpness, cap=2), wanted, atol=1e-5)


def test_the_example_is_tuned_as_it_says_and_then_serves_any_shape(cli, numpys_device):
    device = numpys_device
    example, *options = EXAMPLE.partition("\n")[0].strip('"').split()[2:]
    run = cli.json("run", ROOT / example, *options, "--trials=2", "--device", device)
    assert [(r["op"], r["epilogue"]) for r in run] == [("matmul", "bias+softcap")]
    assert_serves(load(ROOT / example, device=device, db=cli.db))
    [benched] = cli.json("bench", ROOT / example, "--device", device)
    assert benched["status"] == "ok"
    assert bool(benched["peer"]) == (device != "cpu")
    cli("report", "-o", "report.html")
    assert "bias+softcap" in Path("report.html").read_text()


@pytest.mark.parametrize("mistake", [WRONG_CUDA, WRONG_TWIN])
def test_a_step_whose_cuda_disagrees_with_its_twin_is_caught(device, mistake):
    with pytest.raises(NoResultError):
        tune(write(*mistake), device=device)
    assert [trial["status"] for trial in stored(all=True)] == ["wrong_result"]
    with pytest.raises(NoResultError, match=r"softcap of .* failed verification on 9x10x11"):
        load(device=device)
    tune(write(), device=device)  # The failure is not held against the mended file.
    load(device=device)


@pytest.mark.parametrize(
    "cuda", ["x / 2 // halve", "x / 2 /* a; b */ // c; d", "// a;\nx // b\n/ 2", "x /= 2; // halve"]
)
def test_cuda_may_have_comments(cuda):
    text = f"import autotune\nS = autotune.Step('halve', {cuda!r}, lambda x: x / 2)"
    assert tune(write(text=text), epilogue="halve")["status"][0] == "ok"


def test_a_wrong_step_is_not_called_our_bug(cli):
    run = ("run", write(*WRONG_CUDA), "9x10x11", "--epilogue=softcap", "--trials=1")
    failed = cli(*run, "--device=cpu", expect=1)
    assert "wrong_result" in failed.stdout + failed.stderr
    assert "bug in autotune" not in failed.stdout + failed.stderr


def test_a_step_is_served_only_for_a_type_that_it_was_verified_in():
    with pytest.raises(NoResultError, match=r"not been verified for float32.*autotune run"):
        load(write())
    assert not stored("softcap.py", "9x10x11", epilogue="softcap", db=None)
    tune()
    load(epilogue="softcap+residual", layout="nt")
    with pytest.raises(NoResultError, match="not been verified for float64"):
        load(dtype="float64")


def test_a_step_that_fails_one_problem_serves_none():
    between_the_swept_values = "x > 25.5f && x < 29.5f ? x : $cap * tanh("
    tune(write("$cap * tanh(", between_the_swept_values), "9x10x2")
    load()
    with pytest.raises(NoResultError):
        tune(shape="9x10x400")
    with pytest.raises(NoResultError, match="failed verification on 9x10x400"):
        load()


@pytest.mark.parametrize("edit", [WRONG_CUDA, WRONG_TWIN, ("for_floats=30.0", "for_floats=4.0")])
def test_results_go_stale_when_the_file_is_edited(edit):
    tune(write())
    write("# Scales", "\n# Only a comment has changed. Scales")
    assert [record["stale"] for record in stored()] == [False]
    load()
    write(*edit)
    assert [record["stale"] for record in stored()] == [True]
    for serve in (load, lambda: autotune.export("softcap.py", format="cuda", db="t.db")):
        with pytest.raises(NoResultError, match="not been verified as it is now"):
            serve()


def test_a_change_to_what_the_file_reads_needs_verifying_too():
    Path("cuda.txt").write_text("x * 2")
    text = "import autotune\nS = autotune.Step('twice', open('cuda.txt').read(), lambda x: x + x)"
    tune(write(text=text), epilogue="twice")
    Path("cuda.txt").write_text("x * 3")
    with pytest.raises(NoResultError, match="not been verified as it is now"):
        load(epilogue="twice")


def test_without_its_file_a_result_is_neither_served_nor_dropped_in_silence(cli):
    cli.db = Path("t.db")
    tune(write())
    tune("matmul", epilogue="")
    with pytest.raises(AutotuneError, match=r"defined in .*softcap.py: give that file"):
        load("matmul")
    shutil.move("softcap.py", "moved.py")
    gone = f"softcap was defined in {Path('softcap.py').resolve()}, which is gone"
    with pytest.raises(AutotuneError, match=gone):
        load("matmul")
    assert gone in cli("query").stderr
    assert gone in cli("bench", "--device=cpu").stderr
    assert gone in cli("export", "--epilogue=bias+softcap", "--format=cuda", expect=2).stderr
    header = cli("export", "--format=cuda")
    assert "the header has no matmul float32 bias+softcap" in header.stderr
    assert "softcap" not in header.stdout
    assert autotune.warmup("matmul", device="cpu", db="t.db")

    load("moved.py")
    write(*WRONG_TWIN, name="moved.py")
    with pytest.raises(NoResultError, match="not been verified as it is now"):
        load("moved.py")


@pytest.mark.parametrize("export", ["t.db", "all.json", "all.csv"])
def test_results_are_imported_without_running_the_file(export):
    tune(write(text=EXAMPLE + "open('ran', 'w').close()\n"))
    Path("ran").unlink()
    for name in ("all.json", "all.csv"):
        autotune.export(output=name, all=True, db="t.db")
    list(merge_files([Path(export)], "other.db"))
    assert [(r["epilogue"], r["stale"]) for r in stored(db="other.db")] == [("bias+softcap", False)]
    assert not Path("ran").exists()
    load(db="other.db")


def test_a_workload_may_mix_the_step_with_other_problems():
    Path("w.csv").write_text("op,m,n,k,epilogue\nmatmul,4,6,8,Softcap Bias\nmatmul,4,6,8,relu\n")
    autotune.tune(write(), workload="w.csv", **ONE_CONFIG, device="cpu", db="t.db")
    assert [record["epilogue"] for record in stored("softcap.py")] == ["bias+softcap"]
    write(*WRONG_TWIN)
    assert {r["epilogue"]: r["stale"] for r in stored()} == {"bias+softcap": True, "relu": False}
    with pytest.raises(AutotuneError, match="line 2: unknown epilogue step 'softcap'"):
        autotune.tune(workload="w.csv", dry_run=True)


def test_linear_takes_the_step_once_it_is_verified(numpys_device):
    x, w, bias, sharpness, residual = normal((2, 5, 11), (12, 11), 12, 12, (2, 5, 12))
    inputs = {"sharpness": sharpness, "cap": 2}
    linear = partial(autotune.linear, step_file=write(), step_inputs=inputs, db="t.db")
    with pytest.raises(NoResultError, match="softcap has not been verified"):
        linear(x, w)
    tune(device=numpys_device)
    product = x.astype(float) @ w.T + bias
    wanted = 2 * np.tanh(np.maximum(product, 0) * sharpness / 2) + residual
    for weight in (w, (w[:8], w[8:])):
        found = linear(x, weight, bias, "relu", residual=residual)
        np.testing.assert_allclose(found, wanted, atol=1e-5)

    gates, ups = np.split(product, 2, axis=-1)
    wanted = 2 * np.tanh(gates / (1 + np.exp(-gates)) * ups * sharpness[:6] / 2)
    halved = inputs | {"sharpness": sharpness[:6]}
    found = linear(x, (w[:6], w[6:]), bias, "swiglu", step_inputs=halved)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step_file": None}, "step_inputs is a dict of the inputs of a step_file"),
        ({"step_file": "softcap"}, "must be a Python file that defines a Step"),
        ({"step_file": ROOT / "examples/stencil.py"}, "must be a Python file that defines a Step"),
        ({"step_file": "absent.py"}, "absent.py: FileNotFoundError"),
        ({"step_inputs": None}, "is a dict with sharpness, cap"),
        ({"step_inputs": {"sharpness": np.ones(3, "f"), "cap": "2"}}, "cap must be a number"),
        ({"step_inputs": {"sharpness": np.ones(4, "f"), "cap": 2}}, r"sharpness must .* \(3,\)"),
        ({"step_inputs": {"sharpness": np.ones(3), "cap": 2}}, "sharpness must be float32"),
    ],
)
def test_linear_names_a_mistake_in_a_steps_inputs(changes, message):
    options = {"step_file": write(), "step_inputs": {"sharpness": np.ones(3, "f"), "cap": 2}}
    with pytest.raises(AutotuneError, match=message):
        autotune.linear(*normal((2, 4), (3, 4)), **options | changes)


def test_no_gradient_is_lost_in_silence():
    torch = pytest.importorskip("torch")
    x, w, sharpness = map(torch.from_numpy, normal((9, 11), (10, 11), 10))
    inputs = {"sharpness": sharpness.requires_grad_(), "cap": 2}
    with pytest.raises(AutotuneError, match="has no gradient"):
        autotune.linear(x, w, step_file=write(), step_inputs=inputs)
    tune()
    with pytest.raises(AutotuneError, match="softcap has no gradient"):
        load(epilogue="softcap", layout="nt")(x, w, **inputs)


def test_a_file_whose_step_is_not_asked_for_is_a_mistake():
    for call in (tune, load):
        with pytest.raises(AutotuneError, match="defines softcap, which no epilogue names"):
            call(write(), epilogue="bias")


def compile_for_hopper(variant):
    assert Nvrtc.find(H100.arch).compile(variant.source, variant.plan.entries)


def some_configs(family, problem, device):
    [space] = legal_spaces([family], problem, device)
    return random.Random(family.name).sample(space.configs, 1)


FAMILIES = [family.name for family in load_tunable("matmul").families]
SHAPES = {
    "few_rows": "3x48x72",
    "wgmma_split_k": "70x256x4104",
    "wgmma_repacked": "71x82x517",
    "dequantizing": "33x48x96",
}


def family_and_problem(name, epilogue):
    shape = SHAPES.get(name, "72x80x520")
    dtype = "float32x3" if name == "wgmma_planes" else "bfloat16" if "mma" in name else "float32"
    file = write(text=EVERY_KIND)
    manner = (dtype, "nt", 2, epilogue)
    if name == "dequantizing":
        manner = ("bfloat16", "nt", 1, f"int4_32+zero_points+{epilogue}")
    tunable, problem = tunable_and_problem(file, shape, *manner)
    return tunable, next(family for family in tunable.families if family.name == name), problem


@pytest.mark.parametrize("epilogue", ["bias+mix+residual", "weights_1_1+reglu+mix"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_takes_every_kind_of_step_whatever_its_names(session, name, epilogue):
    tunable, family, problem = family_and_problem(name, epilogue)
    if session.device.is_cpu and "mma" in name:  # It has no tensor cores, so these only compile.
        [config] = some_configs(family, problem, H100)
        variant = make_variant(family, problem, config, H100)
        compile_for_hopper(variant)
    else:
        configs = some_configs(family, problem, session.device)
        assert_all_pass(session, tunable, problem, family, configs)


def test_a_steps_matrix_has_strides_of_its_own(session):
    tunable, family, problem = family_and_problem("naive", "mix")
    strided = replace(problem, strides={"run": Strides(0, 97), "place": Strides(8000, 83)})
    assert_all_pass(session, tunable, strided, family, [ONE_CONFIG["params"]])


def test_the_baseline_applies_the_step_after_the_library():
    tunable, problem = tunable_and_problem(write(), "8x8x8", "bfloat16", epilogue="bias+softcap")
    [after] = (peer.then for peer in tunable.operation.peers if peer.then)
    assert after.template == REST.template
    variant = make_variant(after, problem, {}, H100)
    assert "tanh(" in variant.source
    compile_for_hopper(variant)


def test_the_header_takes_the_steps_tensors_and_numbers(device):
    tune(write(text=EVERY_KIND), device=device, epilogue="mix")
    header = autotune.export("softcap.py", "9x10x11", output="tuned.cuh", db="t.db")
    assert "const float* run, const float* scale, const float* i, float* place," in header
    Path("main.cu").write_text("""#include "tuned.cuh"
        int main(int argc, char**) {
          float *ones, *c, *place;
          if (argc == 1) return 0;
          for (float** array : {&ones, &c, &place}) cudaMallocManaged(array, 4096);
          for (int i = 0; i < 1024; ++i) ones[i] = 1;
          void* workspace;
          cudaMalloc(&workspace, matmul_f32_nn_mix_workspace_size(9, 10, 11) + 1);
          if (matmul_f32_nn_mix(ones, ones, c, ones, ones, ones, place, 9, 10, 11, 3, workspace, 0))
            return 1;
          return cudaDeviceSynchronize() || place[89] != 11 || c[89] != 11 + 2 * 3 + 1;
        }""")
    nvcc(HOPPER, "main.cu", "-o", "main")
    subprocess.run(["./main", *(["run"] if device != "cpu" else [])], check=True)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('name="softcap"', 'name="soft\'); DROP TABLE trials; --"', "a step's name is in lower"),
        ('name="softcap"', 'name="cap_30"', "a step's name is in lower case"),
        ('name="softcap"', 'name="relu"', "'relu' already has a meaning"),
        ('name="softcap"', 'name="bias_relu"', "'bias_relu' already has a meaning"),
        ('name="softcap"', 'name="none"', "'none' already has a meaning"),
        ('Tensor("sharpness"', 'Tensor("s; } //"', "a name has letters, digits and underscores"),
        ('Tensor("sharpness"', 'Tensor("cap"', "two things are named cap"),
        ('per="column"', 'per="col"', "sharpness is per 'column' or 'row' or 'element'"),
        ("for_floats=30.0", "for_floats='30'", "cap needs numbers"),
        ('[at.Coefficient("cap", for_floats=30.0)]', '["cap"]', "a list of Coefficient"),
        ("$cap * tanh", "$ cap * tanh", r"has a \$ without a name"),
        ("lambda x, cap, sharpness", "lambda x, cap", "must take x, cap, sharpness"),
        ("np.tanh(", "np.tan_h(", r"softcap.py:\d+: AttributeError"),
        ("cap * np.tanh(", "np.sum(", "numpy of softcap must return the new x"),
        ("floats_only=True", "gain=0", "gain is a positive number"),
    ],
)
def test_a_mistake_in_the_file_is_named(right, wrong, message):
    with pytest.raises(AutotuneError, match=message):
        tune(write(right, wrong))


@pytest.mark.parametrize("name", ["bias", "b2", "c", "eps", "n", "up", "stream", "residual"])
def test_a_name_that_a_call_already_has_is_refused(name):
    text = EXAMPLE.replace("sharpness", name)
    with pytest.raises(AutotuneError, match=f"softcap needs another name than '{name}'"):
        load_tunable(write(text=text))


def test_steps_are_only_for_the_built_in_families():
    with pytest.raises(AutotuneError, match="not for --kernel"):
        tune(write(), family=(), **TEXTBOOK_KERNEL)
    with pytest.raises(AutotuneError, match="defines both a Step and a Family"):
        tune(write(text=EXAMPLE + "MINE = at.Family('mine', 'matmul', 'mine.j2', print)"))


def test_a_step_may_work_on_integers(numpys_device):
    text = """import autotune as at
S = at.Step("shift", "Signed(x) >> $bits", lambda x, bits: x >> bits,
            [at.Coefficient("bits", 0)])"""
    tune(write(text=text), device=numpys_device, dtype="int8", epilogue="shift")
    x, weight = np.array([[-100, 60]], np.int8), np.array([[3, 0], [0, 5]], np.int8)
    linear = partial(autotune.linear, x, weight, step_file="softcap.py", db="t.db")
    assert linear(step_inputs={"bits": 2}).tolist() == [[-75, 75]]
    with pytest.raises(AutotuneError, match="bits must be a 32-bit integer"):
        linear(step_inputs={"bits": 0.5})


def test_an_export_records_the_file():
    tune(write())
    [record] = json.loads(autotune.export(db="t.db"))
    assert record["recipe"]["step_file"] == str(Path("softcap.py").resolve())
