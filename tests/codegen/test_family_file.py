"""Users' own operations and families."""

import json
from pathlib import Path

import pytest
from helpers import ROOT

import autotune
from autotune.codegen.catalog import load_tunable
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100

ACCUMULATE = """\
import autotune as at

def tensors(p):
    return [at.Tensor(name, (*p.shape, *p.shape), p.dtype, role)
            for name, role in (("a", "in"), ("b", "in"), ("c", "inout"))]

OPERATION = at.Operation(
    "accumulate", ["n"], ["float32"], tensors,
    reference=lambda p, a, b, c: {"c": a @ b + c},
    tolerance=lambda p: at.Tolerance.of_sum(p.dtype, p.shape[0] + 1),
)

def plan(problem, config, device):
    print("planning")
    (n,) = problem.shape
    return at.Plan([at.Launch("accumulate", (n,), (n,), ("a", "b", "c", n))])

FAMILY = at.Family("rows", "accumulate", "rows.cu.j2", plan, {"keep": [0, 1]})
"""
ROWS = """\
__global__ void accumulate(const float* a, const float* b, float* c, int n) {
  float sum = {{ keep }} ? c[blockIdx.x * n + threadIdx.x] : 0;
  for (int i = 0; i < n; ++i) sum += a[blockIdx.x * n + i] * b[i * n + threadIdx.x];
  c[blockIdx.x * n + threadIdx.x] = sum;
}
"""


def write_accumulate(old="", new=""):
    assert old in ACCUMULATE
    Path("accumulate.py").write_text(ACCUMULATE.replace(old, new))
    Path("rows.cu.j2").write_text(ROWS)


@pytest.mark.parametrize(
    ("example", "op", "shape"), [("reduction", "sum", "100003"), ("stencil", "stencil", "101x77")]
)
def test_the_examples_are_tuned_queried_exported_and_benched(cli, device, example, op, shape):
    file = ROOT / "examples" / f"{example}.py"
    assert "Failures: none" in cli("run", file, shape, "--trials", 3, "--device", device).stdout
    [winner] = cli.json("query", op, shape)
    [exported] = json.loads(cli("export", op).stdout)
    assert exported["config"] == winner["config"]
    assert f"__global__ void {op}(" in exported["source"]
    assert cli.json("bench", file, "--device", device)[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("estimate", "times"),
    [
        ("None", {}),
        ("7.5 if config['keep'] else None", {1: 7}),
        ("at.require(config['keep'] == 0, 'no model') or 5", {0: 5}),
        ("at.select(at.address('a') % 16 == 0, 5, 9)", {0: 5, 1: 5}),
    ],
)
def test_an_estimate_may_pass_over_a_config_or_read_an_address(estimate, times):
    write_accumulate("[0, 1]})", f"[0, 1]}}, estimate=lambda problem, config, device: {estimate})")
    tunable = load_tunable("accumulate.py")
    [space] = legal_spaces(tunable.families, tunable.operation.problem("8", "float32"), H100)
    assert space.estimates == times
    assert autotune.tune("accumulate.py", "8", device="cpu")["config"][0] == {"keep": 1}


def test_a_familys_candidates_serve_with_nothing_stored():
    def load(configs):
        estimate = "lambda problem, config, device: 9 - config['keep']"
        write_accumulate(
            "[0, 1]})", f"[0, 1]}}, estimate={estimate}, candidates=lambda _: {configs})"
        )
        return autotune.load("accumulate.py", "8", device="cpu", db="t.db")

    assert "keep=1" in repr(load([{"keep": 0}, {"keep": 1}]))
    with pytest.raises(autotune.AutotuneError, match=r"accumulate\.py.*value for every parameter"):
        load([{"kept": 1}])


def test_an_in_place_output_is_restored_between_launches(cli, device):
    write_accumulate()
    [winner] = cli.json("run", "accumulate.py", "24", "--device", device)
    assert winner["config"] == {"keep": 1}
    assert [trial["status"] for trial in cli.json("query", "--all")] == ["ok", "wrong_result"]


def test_changing_the_reference_makes_its_results_stale():
    write_accumulate()
    options = {"device": "cpu", "db": "t.db"}
    assert autotune.tune("accumulate.py", "8", **options)["config"][0] == {"keep": 1}
    write_accumulate("a @ b + c", "a @ b")
    assert autotune.tune("accumulate.py", "8", params={"keep": 0}, **options)["config"][0] == {
        "keep": 0
    }
    trials = autotune.query(all=True, db="t.db")
    assert trials["stale"].tolist() == [False, True]
    assert autotune.query(db="t.db")["config"][0] == {"keep": 0}


def test_the_definition_covers_what_the_reference_uses_and_nothing_else():
    def definition(scale, values):
        helper = f"SCALE = {scale}\ndef scaled(c): return SCALE * c\n"
        text = ACCUMULATE.replace("a @ b + c", "a @ b + scaled(c)").replace("[0, 1]", values)
        Path("accumulate.py").write_text(helper + text)
        return load_tunable("accumulate.py").definition

    assert definition(1, "[0, 1]") == definition(1, "[0, 1, 2]") != definition(2, "[0, 1]")


def test_a_race_in_a_plan_of_two_launches_is_caught():
    """Each thread reads its left neighbour's value: right if threads happen to run in order."""
    write_accumulate(
        '[at.Launch("accumulate", (n,), (n,), ("a", "b", "c", n))]',
        '[at.Launch(name, (n,), (n,), ("a", "b", "c", n)) for name in ("idle", "accumulate")]',
    )
    race = """__shared__ int marks[32];
      marks[threadIdx.x] = 1;
      if (threadIdx.x > 0 && marks[threadIdx.x - 1] != 1) return;
      float sum"""
    idle = "__global__ void idle(float*, float*, float*, int) {}"
    Path("rows.cu.j2").write_text(ROWS.replace("float sum", race) + idle)
    with pytest.raises(autotune.NoResultError):
        autotune.tune("accumulate.py", "8", params={"keep": 1}, device="cpu", db="t.db")
    assert autotune.query(all=True, db="t.db")["status"].tolist() == ["wrong_result"]


def test_a_family_for_a_built_in_operation_with_a_workspace(device):
    Path("staged.py").write_text("""\
import autotune as at
def plan(problem, config, device):
    rows, cols = problem.shape
    steps = [at.Launch("stage", (rows,), (cols,), ("input", "scratch")),
             at.Launch("turn", (rows,), (cols,), ("scratch", "output"))]
    return at.Plan(steps, workspaces={"scratch": 4 * rows * cols - config["short"]})
FAMILY = at.Family("staged", "transpose", "staged.cu", plan, {"short": [0, 4]})
""")
    Path("staged.cu").write_text("""
#define HERE blockIdx.x * blockDim.x + threadIdx.x
__global__ void stage(const int* in, int* out) { out[HERE] = in[HERE]; }
#define THERE threadIdx.x * gridDim.x + blockIdx.x
__global__ void turn(const int* in, int* out) { out[THERE] = in[HERE]; }
""")
    autotune.tune("staged.py", "9x13", device=device, db="t.db")
    trials = autotune.query("transpose", all=True, db="t.db")
    assert trials["status"].tolist() == ["ok", "out_of_bounds"]
    assert "past the end of scratch" in trials["message"][1]


def test_an_operation_may_supply_its_own_test_data(device):
    Path("pick.py").write_text("""\
import autotune as at
PICK = at.Operation(
    "pick", ["n"], ["float32"],
    tensors=lambda p: [at.Tensor("x", p.shape, p.dtype),
                       at.Tensor("i", p.shape, at.DTYPES["int32"]),
                       at.Tensor("y", p.shape, p.dtype, "out")],
    inputs=lambda p, random: {"i": random.integers(p.shape[0], size=p.shape)},
    reference=lambda p, x, i: {"y": x[i]},
    tolerance=lambda p: at.Tolerance(),
)
plan = lambda p, config, device: at.Plan([at.Launch("pick", (1,), p.shape, ("x", "i", "y"))])
FAMILY = at.Family("direct", "pick", "pick.cu", plan)
""")
    Path("pick.cu").write_text(
        "__global__ void pick(float* x, int* i, float* y) { y[threadIdx.x] = x[i[threadIdx.x]]; }"
    )
    assert autotune.tune("pick.py", "50", device=device, db="t.db")["status"].tolist() == ["ok"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import autotune as at", "import autotune as", "accumulate.py: SyntaxError"),
        ("(n,) = problem.shape", "n = config['nope']", "accumulate.py:15: KeyError: 'nope'"),
        ("a @ b + c", "a @ b + d", "accumulate.py:9: NameError"),
        ('{"c": a @ b + c}', "a @ b + c", "must return a dict with 'c'"),
        ("a @ b + c", "a[0]", r"gives c the shape \(8,\), not \(8, 8\)"),
        ("a @ b + c", "c ** 0.5", "puts NaN in c"),
        ("*p.shape), p.dtype", '*p.shape), "float32"', "dtype is p.dtype"),
        ("(*p.shape, *p.shape)", "8", "shape is a tuple"),
        ('"inout"', '"output"', "a role is"),
        ("at.Tolerance.of_sum(p.dtype, p.shape[0] + 1)", "1e-5", "must return a Tolerance"),
        ("(n,), (n,),", "(n / 1,), (n,),", "grid is a tuple of integers"),
        ('{"keep": [0, 1]}', "[0, 1]", "a dict of lists"),
        ('"rows", "accumulate"', '"rows", OPERATION', "its operation's name"),
        ('"inout"', '"in"', "nothing can be verified"),
        ("(n,), (n,),", "n, (n,),", "grid is a tuple"),
        ("    return at.Plan(", "    at.Plan(", "must return a Plan"),
        ('"rows.cu.j2"', '"cols.cu.j2"', "cannot generate a source from .*cols.cu.j2"),
        ('{"keep": [0, 1]}', '{"kept": [0, 1]}', "'keep' is undefined"),
        ('{"keep": [0, 1]}', '{"keep": 1}', "must list its values"),
        ('"rows", "accumulate"', '"rows", "acumulate"', "did you mean 'accumulate'"),
        ('"accumulate"', '"matmul"', "is built in"),
        ("[0, 1]})", "[0, 1]}, estimate=lambda *_: float('nan'))", "must return picoseconds"),
        ("[0, 1]})", "[0, 1]}, estimate=lambda *_: -1)", "must return picoseconds"),
        ("[0, 1]})", "[0, 1]}, candidates=lambda _: [{'keep': 1}])", "needs an estimate"),
        ("FAMILY = at.Family", "FAMILY = print", "must define a Family"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line(old, new, message):
    write_accumulate(old, new)
    with pytest.raises(autotune.AutotuneError, match=message) as raised:
        autotune.tune("accumulate.py", "8", device="cpu", db="t.db")
    assert "\n" not in str(raised.value)
