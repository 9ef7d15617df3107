"""`export --format cuda`, compiled with nvcc."""

import ctypes
import itertools
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import HOPPER, ROOT, family_of, nvcc, store_winner, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.distance import NEAR_DISTANCE
from autotune.core.plan import Plan
from autotune.core.trial import Recipe, format_config
from autotune.exporters.header import builtins
from autotune.exporters.header.names import identifiers, plain
from autotune.exporters.header.plans import SM_COUNT
from autotune.exporters.header.sources import Sources
from autotune.runtime.choices import Choice
from autotune.runtime.dispatcher import Dispatcher
from autotune.runtime.kernel_cache import KernelCache
from autotune.runtime.winner_index import WinnerIndex
from autotune.store.database import Database
from autotune.store.results import Results, Selection

WGMMA = {"block_m": 64, "block_n": 64, "consumers": 1, "stages": 4, "cluster": 2, "resident": 1}
SPLIT_K = {**WGMMA, "cluster": 1, "team": 4}
EXPERTS = 3
TILED = {"tile": 16, "pad": 0, "bounds_check": 0}


@pytest.mark.usefixtures("set_candidates")
def test_two_translation_units_link_and_choose_as_query_does():
    manner = {"dtype": "bfloat16", "layout": "nt", "db": "t.db"}
    store_winner("matmul", "512x512x512", "wgmma", {**WGMMA, "group": 8}, **manner)
    store_winner("matmul", "64x64x4096", "wgmma_split_k", {**WGMMA, "team": 2}, **manner)
    for m, n in itertools.product([16, 64, 256, 1024, 4096, 8192], repeat=2):
        tiles = {"block_m": min(m, 64), "block_n": 128 if n > 256 else 64, "group": 1 + n // 512}
        store_winner("matmul", (m, n, 256), "wgmma", {**WGMMA, "cluster": 1, **tiles}, **manner)
    store_winner("matmul", "32x32x32", "tiled", TILED, **manner)
    store_winner("matmul", "33x9x17", "linear", {"block": 64}, **manner | {"layout": "nn"})
    autotune.export("matmul", layout="nt", output="tuned.cuh", db="t.db")
    assert "arch=compute_90a,code=sm_90a" in Path("tuned.cuh").read_text()[:300]

    rng, sizes = random.Random(0), [1, 9, 32, 48, 64, 100, 128, 512, 1001, 4096, 30000]
    cases = [(rng.choices(sizes, k=3), rng.choices([256, 256, 256, 8, 2], k=3)) for _ in range(300)]
    calls = "".join(
        "show({}, {}, {}, {}, {}, {});\n".format(*shape, *addresses) for shape, addresses in cases
    )
    Path("other.cu").write_text("""#include "tuned.cuh"
        size_t size(int m, int n, int k) { return matmul_bf16_nt_workspace_size(m, n, k); }""")
    Path("main.cu").write_text(f"""#include <cstdio>
        #include "tuned.cuh"
        #include "tuned.cuh"
        using P = __nv_bfloat16*;
        size_t size(int, int, int);
        void show(int m, int n, int k, size_t a, size_t b, size_t c) {{
          const char* kernel = matmul_bf16_nt_kernel(P(a), P(b), P(c), m, n, k, true);
          printf("%zu %s\\n", size(m, n, k), kernel);
        }}
        int main() {{
          {calls}
          return matmul_bf16_nt(P(2), P(2), P(2), 0, 1, 1, nullptr, 0) != cudaErrorInvalidValue ||
                 matmul_bf16_nt(P(1), P(2), P(2), 1, 1, 1, nullptr, 0) != cudaErrorInvalidValue;
        }}""")
    nvcc("-c", HOPPER, "main.cu")
    nvcc("-c", "-arch=sm_80", "other.cu")  # Every Hopper kernel must be left out of this one.
    nvcc(HOPPER, "main.o", "other.o", "-o", "main")

    kind = tunable_and_problem("matmul", "1x1x1", "bf16", "nt")[1].kind
    kernels = KernelCache("matmul", "t.db").kernels(H100, kind)
    lines, families = subprocess.check_output(["./main"], text=True).splitlines(), set()
    for (shape, addresses), line in zip(cases, lines, strict=True):
        choice = kernels.decide((*shape, 1), dict(zip("abc", addresses, strict=True))).choice
        workspace, _, name = line.partition(" ")
        assert name == f"{choice.family} {format_config(choice.config)}"
        values = kernels.dispatcher.values((*shape, 1), {})
        needed = choice.plan.substituted(values, {}).workspaces
        assert int(workspace) >= sum(needed.values())
        families.add(choice.family)
    # `linear` is legal everywhere, so `wgmma_repacked` is a fallback that has beaten a far winner.
    assert {"wgmma", "wgmma_split_k", "wgmma_repacked", "tiled", "linear"} <= families
    [record] = autotune.query("matmul", cases[0][0], layout="nt", db="t.db").to_dict("records")
    assert record["config"] == kernels.decide((*cases[0][0], 1), {}).choice.config


def assert_header_chooses_as_python_does(cases):
    """Each case twice, as the second is remembered. Gives Python's decisions."""
    autotune.export("matmul", output="tuned.cuh", db="t.db")
    rows = ", ".join("{{{}, {}, {}, {}, {}, {}}}".format(*shape, *at) for shape, at in cases)
    Path("main.cu").write_text(f"""#include <cstdio>
        #include "tuned.cuh"
        using P = __nv_bfloat16*;
        const long long cases[][6] = {{{rows}}};
        int main() {{
          for (const auto& [m, n, k, a, b, c] : cases)
            for (int i = 0; i < 2; ++i)
              printf("%zu %s\\n", matmul_bf16_nt_workspace_size(m, n, k),
                     matmul_bf16_nt_kernel(P(a), P(b), P(c), m, n, k, true));
        }}""")
    nvcc("-arch=sm_80", "main.cu", "-o", "main")  # This leaves out the Hopper kernels' bodies.
    lines = subprocess.check_output(["./main"], text=True).splitlines()
    assert lines[::2] == lines[1::2]
    kind = tunable_and_problem("matmul", "1x1x1", "bf16", "nt")[1].kind
    kernels = KernelCache("matmul", "t.db").kernels(H100, kind)
    decisions = [kernels.decide((*s, 1), dict(zip("abc", at, strict=True))) for s, at in cases]
    for (shape, _), line, choice in zip(
        cases, lines[::2], (d.choice for d in decisions), strict=True
    ):
        workspace, _, name = line.partition(" ")
        assert name == f"{choice.family} {format_config(choice.config)}", shape
        values = kernels.dispatcher.values((*shape, 1), {})
        needed = choice.plan.substituted(values, {}).workspaces
        assert int(workspace) >= sum(needed.values())
    return decisions


@pytest.mark.parametrize("built_in", [False, True])
def test_candidates_compete_in_the_header_as_in_python(request, built_in):
    if not built_in:
        request.getfixturevalue("set_candidates")(
            **{n: family_of("matmul", n).starts[::2] for n in ("wgmma", "wgmma_split_k")}
        )
    manner, rng = {"dtype": "bfloat16", "layout": "nt", "db": "t.db"}, random.Random(0)
    one_row = {"block_m": 1, "block_n": 4, "threads": 256, "loads": 4}
    store_winner("matmul", "1x4096x4096", "few_rows", one_row, **manner)
    tuned = [(m, 4096, 4096) for m in (16, 128, 512, 4096)]
    for shape, config in zip(tuned, family_of("matmul", "wgmma").starts[::-5], strict=False):
        store_winner("matmul", shape, "wgmma", config, **manner)
    shapes = [(1, 4096, 4096), *tuned]
    shapes += [
        (
            max(1, round(m * 2 ** rng.uniform(-1, 1.5))),
            64 * rng.randint(40, 100),
            rng.choice([k, 512, 1001]),
        )
        for m, _, k in shapes * 60
    ]
    aligned, unaligned = (256, 512, 16), (256, 2, 256)
    cases = [(shape, at) for shape in shapes for at in (aligned, unaligned)]
    decisions = assert_header_chooses_as_python_does(cases)
    assert any(d.choice.family == "few_rows" and d.distance > 1 for d in decisions)
    if not built_in:
        assert any(d.choice.family == "wgmma" and 1 < d.distance < NEAR_DISTANCE for d in decisions)
        assert len({d.choice for d in decisions if d.choice.is_candidate}) > 3


def test_a_header_for_one_shape_or_family_leaves_other_candidates_out(set_candidates):
    set_candidates(wgmma_split_k=family_of("matmul", "wgmma_split_k").starts[:1])
    manner = {"dtype": "bfloat16", "layout": "nt", "db": "t.db"}
    store_winner("matmul", "512x512x512", "wgmma", {**WGMMA, "group": 8}, **manner)
    for narrowed in ({}, {"shape": "512x512x512"}, {"family": "wgmma"}):
        header = autotune.export("matmul", **narrowed, format="cuda", db="t.db")
        assert ("chooser.candidate(" in header) == (not narrowed)


# Three Hopper cards, which print the grid of each launch.
FAKE_RUNTIME = """#include <cstdio>
    #include <cuda.h>
    #include <cuda_runtime.h>
    int current, counts[] = {16, 114, 144};
    template <typename T>
    cudaError_t give(T* place, T value) { return *place = value, cudaSuccess; }
    int attribute(cudaDeviceAttr which, int device) {
      if (which == cudaDevAttrMultiProcessorCount) return counts[device];
      return which == cudaDevAttrComputeCapabilityMajor ? 9 : 0;
    }
    template <typename... Others>
    CUresult encoded(Others...) { return CUDA_SUCCESS; }
    template <typename... Others>
    void* encoder(CUresult (*)(Others...)) { return (void*)encoded<Others...>; }
    cudaError_t show(const cudaLaunchConfig_t* config, const void*, void**) {
      return printf("%u ", config->gridDim.x), cudaSuccess;
    }
    #define cudaGetDevice(device) give(device, current)
    #define cudaGetDeviceCount(count) give(count, 3)
    #define cudaDeviceGetAttribute(value, which, device) give(value, attribute(which, device))
    #define cudaFuncGetAttributes(facts, k) ((void)k, give(&(facts)->maxThreadsPerBlock, 64))
    #define cudaFuncSetAttribute(...) cudaSuccess
    #define cudaGetDriverEntryPointByVersion(name, function, ...) \\
      give(function, encoder(decltype(&cuTensorMapEncodeTiled)()))
    #define cudaLaunchKernelExC show
    """


def test_launches_follow_the_number_of_sms_of_the_current_device(set_candidates):
    set_candidates(wgmma_split_k=[family_of("matmul", "wgmma_split_k").completed(SPLIT_K)])
    manner = {"dtype": "bfloat16", "layout": "nt", "db": "t.db"}
    store_winner("matmul", "4096x4096x512", "wgmma", {**WGMMA, "group": 8}, **manner)
    store_winner("matmul", "64x64x65536", "wgmma_split_k", {**WGMMA, "team": 2}, **manner)
    autotune.export("matmul", output="tuned.cuh", db="t.db")
    shapes = [(4096, 4096, 512), (64, 64, 65536), (256, 256, 65536)]
    Path("main.cu").write_text(f"""{FAKE_RUNTIME}
        #include "tuned.cuh"
        int run(int m, int n, int k) {{
          const auto p = (__nv_bfloat16*)256;
          printf("\\n%zu ", matmul_bf16_nt_workspace_size(m, n, k));
          return matmul_bf16_nt(p, p, p, m, n, k, p, 0);
        }}
        int main() {{
          for (; current < 3; ++current)
            if ({" || ".join(f"run{shape}" for shape in shapes)}) return 1;
        }}""")
    nvcc(HOPPER, "main.cu", "-o", "main")
    printed = subprocess.check_output(["./main"], text=True).strip().splitlines()
    lines = [list(map(int, line.split())) for line in printed]
    assert [line[1] for line in lines[::3]] == [16, 114, 144]
    assert len({line[0] for line in lines[1::3]}) == 1

    kind = tunable_and_problem("matmul", "1x1x1", "bf16", "nt")[1].kind
    cases = itertools.product((16, 114, 144), shapes)
    for (count, shape), (workspace, *grids) in zip(cases, lines, strict=True):
        kernels = KernelCache("matmul", "t.db").kernels(replace(H100, sm_count=count), kind)
        plan = kernels.decide((*shape, 1), {}).choice.plan
        plan = plan.substituted(kernels.dispatcher.values((*shape, 1), {}), {})
        assert grids == [step.grid[0] for step in plan.steps]
        assert workspace >= sum(plan.workspaces.values())


# For each: the pointers, the strides, the coefficients, and what N is a multiple of.
LAYER_STEPS = {
    "constant_weight+weights_4_1_1+rms_norm+bias": (
        "a b b2 b3 c norm_weight bias bias2 bias3",
        "lda ldb ldb2 ldb3 ldc",
        "eps",
        6,
    ),
    "weights_1_1+rms_norm+alpha+swiglu": (
        "a b b2 c norm_weight",
        "lda ldb ldb2 ldc",
        "eps alpha",
        2,
    ),
    "pre_activation+geglu+residual+float32_output": (
        "a b c pre_activation residual",
        "lda ldb ldc ldpre_activation ldresidual",
        "",
        2,
    ),
}


@pytest.mark.parametrize("epilogue", LAYER_STEPS)
def test_a_layers_steps_are_launched_as_python_launches_them(set_candidates, epilogue):
    set_candidates(wgmma_one_tile=family_of("matmul", "wgmma_one_tile").starts[::4])
    pointers, strides, numbers, units = LAYER_STEPS[epilogue]
    manner = {"dtype": "bfloat16", "layout": "nt", "epilogue": epilogue, "db": "t.db"}
    store_winner("matmul", "32x96x32", "tiled", {**TILED, "bounds_check": 1}, **manner)
    header = autotune.export("matmul", output="tuned.cuh", db="t.db")
    name = f"matmul_bf16_nt_{epilogue.replace('+', '_')}"
    declared = header.partition(f"cudaError_t {name}_strided(")[2].partition(")")[0]
    parameters = [parameter.split()[-1] for parameter in declared.split(",")]
    assert parameters == f"{pointers} m n k {strides} {numbers} workspace stream".split()
    assert ("float* c," in declared) == ("float32_output" in epilogue)
    assert ("c[m, n / 2]" in header) == ("glu" in epilogue)
    assert ("before earlier kernels have" in header) == ("constant_weight" in epilogue)

    shapes = [(32, 96, 32), (1, 3072, 2048), (512, 6144, 4096), (33, 6, 7)]
    arguments = ", ".join(
        ["p"] * len(pointers.split()) + ["m, n, k"] + ["number"] * len(numbers.split())
    )
    Path("main.cu").write_text(f"""{FAKE_RUNTIME}
        #include "tuned.cuh"
        struct {{
          template <typename T>
          operator T*() const {{ return (T*)256; }}
        }} p;
        int launch(int m, int n, int k, [[maybe_unused]] double number) {{
          return {name}({arguments}, p, 0);
        }}
        int run(int m, int n, int k) {{
          printf("\\n%zu ", {name}_workspace_size(m, n, k));
          return launch(m, n, k, 1e-5);
        }}
        int main() {{
          current = 1;
          if ({" || ".join(f"run{shape}" for shape in shapes)}) return 1;
          for (double eps : {{-5.0, double(INFINITY), double(NAN)}})
            if ({int("eps" in numbers)} && launch(32, 96, 32, eps) != cudaErrorInvalidValue)
              return 2;
          return run(8, {8 * units + 1}, 8) != cudaErrorInvalidValue;
        }}""")
    nvcc("-c", "-arch=sm_80", "main.cu")
    nvcc(HOPPER, "main.cu", "-o", "main")
    *lines, refused = subprocess.check_output(["./main"], text=True).strip().splitlines()
    assert refused.split() == ["0"]

    kind = tunable_and_problem("matmul", shapes[0], "bf16", "nt", 1, epilogue)[1].kind
    kernels = KernelCache("matmul", "t.db").kernels(replace(H100, sm_count=114), kind)
    families = set()
    for shape, line in zip(shapes, lines, strict=True):
        workspace, *grids = map(int, line.split())
        choice = kernels.decide((*shape, 1), {}).choice
        plan = choice.plan.substituted(kernels.dispatcher.values((*shape, 1), {}), {})
        assert grids == [step.grid[0] for step in plan.steps]
        assert workspace >= sum(plan.workspaces.values())
        families.add(choice.family)
    assert {"tiled", "wgmma_one_tile"} <= families


@pytest.mark.parametrize("op", ["matmul", "transpose"])
def test_every_built_in_choice_can_leave_the_number_of_sms_open(op):
    with Database(Path("absent.db"), create=False) as database:
        index = WinnerIndex(Results(database, with_shipped=True), op, H100, Selection())
        kinds = {key.kind for key in index.keys}
        assert kinds
        for kind in kinds:
            dispatcher = Dispatcher(index, kind)
            winners = [choice for _, choice in dispatcher.winners()]
            for choice in (*winners, *dispatcher.candidates, *dispatcher.fallbacks):
                assert index.retraced(choice, kind, replace(H100, sm_count=SM_COUNT))


def test_users_kernels_and_operations_compile_beside_each_other(device):
    source = (ROOT / "examples/textbook_matmul.cu").read_text()
    name = 'odd"name\\.cu'
    Path(name).write_text(
        "#include <absent.h>\n#include <cooperative_groups.h>\n"
        + "using namespace cooperative_groups;\n"
        + source.replace("__global__", 'extern "C" __global__')
    )
    launch = {"args": "a,b,c,m,n,k", "block": "TILE,TILE", "grid": "cdiv(n,TILE),cdiv(m,TILE)"}
    for tile in (4, 8):
        shape, params = (tile * 2,) * 3, {"TILE": tile}
        autotune.tune(
            "matmul", shape, kernel=name, params=params, **launch, device=device, db="t.db"
        )
    autotune.tune(ROOT / "examples/reduction.py", "1000", trials=1, device=device, db="t.db")
    header = autotune.export(format="cuda", output="tuned.cuh", db="t.db")
    assert header.count("odd_name_.cu TILE=") == 4
    Path("main.cu").write_text("""#include "tuned.cuh"
        constexpr int TILE = 3;  // The kernels' macros have not leaked.
        int main(int argc, char**) {
          float *x, total = 0, ones[1000];
          if (argc == 1) return 0;
          for (float& one : ones) one = TILE - 2;
          cudaMalloc(&x, 16384);
          cudaMemset(x, 0, 16384);
          cudaMemcpy(x, ones, sizeof(ones), cudaMemcpyHostToDevice);
          if (sum_f32(x, x + 1024, 999, nullptr, 0) != cudaErrorNotSupported) return 1;
          if (matmul_f32_nn(x, x, x + 1024, 16, 16, 16, nullptr, 0)) return 2;
          if (sum_f32(x + 1024, x + 1024 * 2, 1000, nullptr, 0)) return 3;
          cudaMemcpy(&total, x + 1024 * 2, sizeof(total), cudaMemcpyDeviceToHost);
          return total == 16 * 16 * 16 ? 0 : 4;
        }""")
    nvcc(HOPPER, "main.cu", "-o", "main")
    subprocess.run(["./main", *(["run"] if device != "cpu" else [])], check=True)


def test_a_users_overload_does_not_hide_cudas_own():
    source = """__device__ short min(short a, short b) { return a < b ? a : b; }
        static_assert(sizeof(min(1, 2)) == sizeof(int));
        #define KERNEL(name) __global__ void name(int* x) { \\
          *x = min(*x, 2); }
        KERNEL(one)
        __global__ void other() { }"""
    choice = Choice("mine", {}, Recipe("/mine.cu", {}), Plan([]), stored_source=source)
    embedded = Sources("GUARD").embed(choice, guarded=True)
    assert embedded.count("#if GUARD") == 1
    every_builtin = "".join(f"using ::{name};\n" for name in builtins._BUILTINS)
    Path("main.cu").write_text(f"""#include <cstdio>
        #define GUARD 1
        namespace mine {{\n{embedded}\n}}
        namespace every {{ {every_builtin} }}""")
    nvcc("-c", "main.cu")


def test_one_family_still_gets_a_portable_kernel():
    header = autotune.export(
        "matmul", "4096x4096x4096", family="wgmma", dtype="half", format="cuda"
    )
    assert "(portable)" in header


def test_a_header_is_for_one_device():
    store_winner("matmul", "32x32x32", "tiled", TILED, replace(H100, name="A100", arch="sm_80"))
    assert "__CUDA_ARCH__ == 800" in autotune.export("matmul", dtype="fp32", format="cuda")
    store_winner("matmul", "32x32x32", "tiled", TILED, replace(H100, name="H20X\n#error"))
    with pytest.raises(autotune.AutotuneError, match="--gpu picks"):
        autotune.export("matmul", dtype="fp32", format="cuda")
    assert "\n#error" not in autotune.export("matmul", "32x32x32", format="cuda", gpu="h20x")


def test_users_words_become_distinct_harmless_names():
    words = ["m", "float", "stream", "a b", "a-b", "2d", "NULL", "t1", "é"]
    names = ["m", "float_", "stream_", "a_b", "a_b_", "x2d", "NULL_", "t1_", "x"]
    assert list(identifiers(words).values()) == names
    assert plain('a"b\\\n??/') == "a_b____/"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "batch", "epilogue", "flags"),
    [
        ("4096x4096x1024", "bfloat16", "nn", 1, "alpha+beta", HOPPER),
        ("4096x11008x4096", "bfloat16", "nt", 1, "bias+gelu", HOPPER),
        ("512x512x512", "bfloat16", "nn", 64, "", HOPPER),
        ("333x200x520", "bfloat16", "nt", 2, "row_scale+column_scale+silu+residual", HOPPER),
        *(
            (shape, "bfloat16", "nt", 1, epilogue, HOPPER)
            for epilogue in LAYER_STEPS
            for shape in ("32x3072x2048", "333x204x520")
        ),
        ("64x64x65536", "float8_e4m3", "nt", 1, "", HOPPER),
        ("333x200x528", "float8_e4m3", "nt", 1, "blockwise", HOPPER),
        ("33x512x512", "bfloat16", "nt", 1, "int4_64+zero_points+swiglu", HOPPER),
        ("333x200x520", "bfloat16", "nt", EXPERTS, "row_scale+bias", HOPPER),
        ("630x840x1001", "tf32", "nn", 1, "", HOPPER),
        ("512x512x512", "int32", "nn", 1, "", HOPPER),
        ("256x256x32768", "float64", "nn", 1, "", HOPPER),
        ("8191x8193", "int8", "nn", 1, "", HOPPER),
        ("1024x1024x1024", "float32", "nn", 1, "", "-arch=sm_90"),
        ("1024x1024x1024", "int8", "nt", 1, "", "-arch=compute_80"),
    ],
)
def test_the_header_computes_what_python_does(shape, dtype, layout, batch, epilogue, flags):
    torch = pytest.importorskip("torch")
    op = "matmul" if shape.count("x") == 2 else "transpose"
    op = "grouped_matmul" if batch == EXPERTS else op
    manner = {"dtype": dtype, "layout": layout, "batch": batch, "epilogue": epilogue}
    if epilogue in LAYER_STEPS or batch == EXPERTS or epilogue.startswith(("block", "int4")):
        autotune.tune(op, shape, **manner, trials=1)  # No such winner ships.
    elif "residual" in epilogue:
        autotune.tune(op, shape, **manner, family="wgmma", trials=1)
    header = autotune.export(op, shape, **manner, format="cuda")
    name = header.rpartition("static inline cudaError_t ")[2].partition("(")[0]
    Path("shim.cu").write_text(f"""{header}
        extern "C" {{ auto run = {name}; auto size = {name}_workspace_size; }}""")
    nvcc(flags, "-shared", "-Xcompiler=-fPIC", "shim.cu", "-o", "shim.so")
    shim = ctypes.CDLL(str(Path("shim.so").resolve()))
    run, size = (
        ctypes.CFUNCTYPE(result)(ctypes.c_void_p.in_dll(shim, symbol).value)
        for symbol, result in (("run", ctypes.c_int), ("size", ctypes.c_size_t))
    )

    tunable, problem = tunable_and_problem(op, shape, **manner)
    arrays = {
        t.name: torch.randint(-2, 3, t.extents, device="cuda").to(
            getattr(torch, t.dtype.array_name)
        )
        for t in tunable.operation.tensors(problem)
    }
    for scale in arrays.keys() & {"a_scale", "b_scale"}:
        arrays[scale].fill_(0.5)
    if "offsets" in arrays:
        arrays["offsets"].copy_(torch.tensor([40, 40, 333]))
    if "b_zero" in arrays:
        arrays["b_zero"].abs_()
    numbers = dict.fromkeys(tunable.operation.coefficients(problem), -2.0)
    numbers |= {"eps": 0.5} if "eps" in numbers else {}
    copies = {name: array.clone() for name, array in arrays.items()}
    torch.cuda.synchronize()  # The weights may be promised to be constant.
    wanted = autotune.load(op, shape, **manner)(**copies, **numbers)
    sizes = [ctypes.c_longlong(size) for size in (*problem.shape, *problem.batch_axis)]
    workspace = torch.empty(size(*sizes), dtype=torch.uint8, device="cuda")
    pointers = [ctypes.c_void_p(array.data_ptr()) for array in (*arrays.values(), workspace)]
    coefficients = map(ctypes.c_double, numbers.values())
    assert run(*pointers[:-1], *sizes, *coefficients, pointers[-1], None) == 0
    outputs = [arrays[t.name] for t in tunable.operation.tensors(problem) if t.is_written]
    for found, right in zip(outputs, wanted if outputs[1:] else [wanted], strict=True):
        assert torch.equal(found, right)
        assert right.any()


@pytest.mark.gpu
@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("autotune")), reason="needs both")
def test_the_cpp_example_builds_and_passes():
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", "build"], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)
    printed = subprocess.check_output(["build/tuned_matmul"], text=True)
    assert printed.count(" ok ") == 8
    assert "portable" not in printed


def test_a_large_header_says_how_to_get_a_smaller_one(monkeypatch, recwarn):
    monkeypatch.setattr("autotune.exporters.header.header._MANY_KERNELS", 1)
    for layout in ("nn", "nt"):
        store_winner("matmul", "32x32x32", "tiled", TILED, layout=layout, db="t.db")
    autotune.export("matmul", layout="nt", format="cuda", db="t.db")
    assert not recwarn
    with pytest.warns(UserWarning, match="kernels for 2 functions.*--layout"):
        autotune.export("matmul", format="cuda", db="t.db")
