"""A kernel file means what it means to `nvcc -D...`."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import KERNELS, run_as_its_first_line_says, variant_of

import autotune
from autotune.core.trial import VariantError
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import find_tool
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.gpu.symbols import find_symbol

HEAD = "__global__ void k(float* a, float* b, float* c)"
HOST = "\n#include <iostream>\nint main() { k<<<1, 1>>>(0, 0, 0); std::cout << 1; }\n"


def asserting(condition):
    return f"{HEAD} {{ static_assert({condition}); }}"


def nvcc(source, *options):
    try:
        compiler = find_tool("nvcc")
    except autotune.AutotuneError:
        pytest.skip("needs nvcc")
    Path("built.cu").write_text(source)
    command = [compiler, "-std=c++17", "-arch=sm_90", *options, "built.cu", "-o", "built"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Path("built").read_bytes()


def build(variant, compiler=HostCompiler.find):
    return compiler().compile(variant.source, variant.plan.entries)


def nvrtc():
    return Nvrtc.find("sm_90")


# Each kernel compiles only if the file has kept its meaning.
PROGRAMS = {
    "a value that names a macro": (
        f"#define QUICK 7\n#if PATH != 7\n#error\n#endif\n{HEAD} {{}}",
        {"PATH": "QUICK"},
    ),
    "a value that names a function": (
        f"__device__ int twice(int x) {{ return 2 * x; }}\n{HEAD} {{ *c = STEP(1); }}",
        {"STEP": "twice"},
    ),
    "a default constant, and a test of the macro": (
        "#ifndef T\nconstexpr int T = 16;\n#endif\n#if T != 5\n#error\n#endif\n"
        + asserting("T == 5"),
        {"T": 5},
    ),
    "a constant in a branch that is not taken": (
        "#ifdef STANDALONE\nconst int T = 16;\n#endif\n" + asserting("T == 5"),
        {"T": 5},
    ),
    "a function's name that is pasted together": (
        "#define CAT(a, b) a##b\n#define LOAD(t) CAT(load_, t)\n"
        f"__device__ float load_4(float* p) {{ return *p; }}\n{HEAD} {{ *c = LOAD(W)(a); }}",
        {"W": 4},
    ),
    "a parameter's name that is pasted together": (
        "#define TILE(axis) TILE_##axis\n" + asserting("TILE(X) == 5"),
        {"TILE_X": 5},
    ),
    "functions that a macro defines": (
        "#define SQUARE(T) __device__ constexpr T square(T x) { return x * x; }\n"
        "SQUARE(float)\nSQUARE(int)\n"
        "#define NAMED(T) __device__ constexpr T one_##T() { return 1; }\nNAMED(int)\n"
        "#define PRINTER(T) void print(T x) { std::cout << x; }\n#include <iostream>\n"
        "PRINTER(int)\n" + asserting("square(one_int()) == 1 && sizeof(square(1)) == 4"),
        {},
    ),
    "a constant that a macro defines": (
        "#define CONSTANT(name, value) constexpr int name = value\nCONSTANT(WARP, 32);\n"
        + asserting("WARP == 32"),
        {},
    ),
    "a kernel's name that a macro holds": (
        "#define NAME k\n__global__ void NAME(float* a, float* b, float* c) {}",
        {},
    ),
    "a kernel that a macro defines": (
        "#define DEFINE(name, T) __global__ void name(T* a, T* b, T* c) { *c = *a; }\n"
        "DEFINE(k, float)",
        {},
    ),
    "attributes that macros stand for": (
        "#define ALIGNED(n) __align__(n)\n#define BOUNDS(n) __launch_bounds__(n)\n"
        "struct ALIGNED(16) Cell { int x; };\n"
        + asserting("alignof(Cell) == 16").replace("void", "void BOUNDS(32)"),
        {},
    ),
    "a specialization that a macro defines": (
        "template <class T> struct Size { enum { OF = 0 }; };\n"
        "#define SIZE(T, n) template <> struct Size<T> { enum { OF = n }; }\nSIZE(float, 4);\n"
        + asserting("Size<float>::OF == 4"),
        {},
    ),
    "a namespace that a macro opens": (
        "#define BEGIN namespace mine {\n#define END }\nBEGIN\nconstexpr int N = 3;\n"
        "void report() {}\nEND\n" + asserting("mine::N == 3"),
        {},
    ),
    "a block that a macro opens": (
        "#define EACH(i) for (int i = 0; i < 3; ++i) {\n"
        "__device__ constexpr int total() { int sum = 0; EACH(i) sum += i; } return sum; }\n"
        + asserting("total() == 3"),
        {},
    ),
    "a function that macros open and close": (
        "#define BEGIN(name) __device__ constexpr int name() { int sum = 0;\n"
        "#define END return sum; }\nBEGIN(total)\nsum += 3;\nEND\n" + asserting("total() == 3"),
        {},
    ),
    "a default constant, and a branch for the macro": (
        "#ifndef T\nconstexpr int T = 16;\n#endif\n#ifndef T\n#error\n#endif\n"
        + asserting("T == 5"),
        {"T": 5},
    ),
    "a macro that the host's code defines": (
        "void configure() {\n#ifndef NARROW\n#define WIDE 1\n#endif\n}\n"
        f"#if !WIDE\n#error\n#endif\n{HEAD} {{}}",
        {},
    ),
    "a macro that a header reads": (
        f"#define NDEBUG\n#include <assert.h>\n{HEAD} {{ assert(undeclared); }}",
        {},
    ),
    "a macro that a header defines": (
        f"#include <cuda.h>\n#if CUDA_VERSION < 12000\n#error\n#endif\n{HEAD} {{}}",
        {},
    ),
    "a header that a branch not taken has included": (
        '#ifdef NEVER\n#include "once.h"\n#endif\n#include "once.h"\n#include "once.h"\n'
        + asserting("ONCE == 1"),
        {},
    ),
    "a header that both branches include": (
        '#if 1\n#include "once.h"\n#endif\n#include "once.h"\n' + asserting("ONCE == 1"),
        {},
    ),
    "a header that is asked for first": (
        '#if __has_include("once.h")\n#include "once.h"\n#endif\n' + asserting("ONCE == 1"),
        {},
    ),
    "a header that a macro names": (
        '#define CONFIG "once.h"\n#include CONFIG\n' + asserting("ONCE == 1"),
        {},
    ),
    "quotes and braces in literals": (
        'char quote() { return \'"\'; } // "\nconst char* text() { return R"(}\n#if)"; }\n'
        "char brace() { return '{'; }\n" + asserting("1'000 == 1000"),
        {},
    ),
    "text under #if 0": (f"#if 0\nthis isn't {{ C++\n#endif\n{HEAD} {{}}", {}),
    "declarations of many forms": (
        "typedef float (*Op)(float);\ntypedef struct __align__(8) { int x; } Cell, *Link;\n"
        "constexpr int LOW = 1 << 2, HIGH = 64 >> 1;\nenum class Way : int { UP = 1, DOWN };\n"
        "template <class T, int N = (2 > 1)> struct Box { enum { SIZE = N }; };\n"
        "template <> struct Box<Cell> { enum { SIZE = 9 }; };\n"
        "struct Base { __device__ Base() : x{1}, y{2} {} int x, y; } ;\n"
        "struct Derived final : public Base { public: __device__ int get() const; };\n"
        "__device__ int Derived::get() const { return x; }\n"
        "template <class T> T&& declare();\nconst int PARENS(3);\n"
        "__device__ auto trailing() -> decltype(1) { return 1; }\n"
        "__device__ bool operator<(Cell a, Cell b) { return a.x < b.x; }\n"
        f"{HEAD} {{ Op op; Link link; *c = Derived().get() + trailing() + (Cell{{}} < Cell{{}});\n"
        "static_assert(HIGH + int(Way::DOWN) + Box<Cell>::SIZE + PARENS == 46);\n"
        "static_assert(sizeof(declare<int>()) == 4); }",
        {},
    ),
    "namespaces of the host's": (
        "#include <chrono>\nusing namespace std;\nusing namespace std::chrono;\n"
        f"using std::chrono::seconds;\n{HEAD} {{}}",
        {},
    ),
    "a library of the host's": (
        "#include <cuda_profiler_api.h>\n#include <unistd.h>\n#include <thrust/host_vector.h>\n"
        f"using namespace thrust;\n{HEAD} {{}}",
        {},
    ),
    "the C library": (
        "#include <cfloat>\n#include <math.h>\n#include <stdio.h>\n#include <stdint.h>\n"
        f'{HEAD} {{ *c = fmaxf(-FLT_MAX, -INFINITY) + uint8_t(1); printf("."); }}',
        {},
    ),
}


@pytest.fixture(params=PROGRAMS)
def program(request):
    Path("once.h").write_text("#pragma once\nconstexpr int ONCE = 1;\n")
    text, values = PROGRAMS[request.param]
    return text + HOST, values


@pytest.mark.parametrize("compiler", [HostCompiler.find, nvrtc])
def test_a_program_keeps_its_meaning(program, compiler):
    variant = variant_of(*program)
    assert "main" not in variant.source
    assert build(variant, compiler)


def test_a_standard_header_that_the_kernel_uses_is_kept():
    text = "#include <limits>\n" + asserting("std::numeric_limits<char>::digits < 9")
    assert build(variant_of(text, {}))


def test_a_file_whose_braces_cannot_be_followed_is_compiled_whole():
    opening = "#if T\nif (a) {\n#endif\n#if !T\nif (b) {\n#endif\n"
    text = f"int host() {{ return 1; }}\n{HEAD} {{\n{opening}}} }}\n"
    variant = variant_of(text, {"T": 1})
    assert "host()" in variant.source
    assert build(variant)


def test_other_instances_of_the_kernel_are_left_out():
    text = (
        f"template <int N> {HEAD} {{}}\ntemplate __global__ void k<1>(float*, float*, float*);\n"
        "#define INSTANCE(N) template __global__ void k<N>(float*, float*, float*);\nINSTANCE(2)\n"
    )
    cubin = build(variant_of(text, {"T": 3}, entry="k<T>"), nvrtc)
    assert set(re.findall(rb"_Z1kILi(\d)", cubin)) == {b"3"}


def test_lines_keep_their_numbers_after_optional_headers():
    text = (
        "#include <cub/cub.cuh>\nusing namespace cub;\n#define U\n#include <unistd.h>\n"
        f"{HEAD} {{\n*c = T + oops; }}"
    )
    with pytest.raises(VariantError, match=r"^k\.cu:6:.*oops(.|\n)*Left out.*: <cub/cub.cuh>$"):
        build(variant_of(text, {"T": 1}))


def test_a_value_that_names_a_macro_takes_that_branch(cli, device):
    result = run_as_its_first_line_says(cli, "macro_value.cu", device, expect=1)
    assert "1 wrong_result" in result.stdout


@pytest.mark.parametrize("name", ["type_parameter.cu", "macro_global.cu"])
def test_a_kernel_that_only_the_preprocessor_can_read(cli, device, name):
    run_as_its_first_line_says(cli, name, device)
    assert [trial["status"] for trial in cli.json("query", "--all")] == ["ok"]


def test_a_missing_header_is_named(cli, device):
    result = run_as_its_first_line_says(cli, "missing_header.cu", device, expect=1)
    assert "Not found, so left out: vector_helpers.h (-I adds a folder)" in result.stderr


def test_headers_that_exist_or_are_not_reached_are_not_named(cli):
    text = f'#ifdef _WIN32\n#include <windows.h>\n#endif\n#include "math.h"\n{HEAD} {{}}'
    Path("k.cu").write_text(text)
    launch = ("--kernel=k.cu", "--args=a,b,c", "--block=1", "--grid=1")
    assert "left out" not in cli("source", "matmul", "1x1x1", *launch).stderr


def test_a_parameter_named_like_a_dimension_is_refused(cli):
    [line] = run_as_its_first_line_says(cli, "name_clash.cu", "cpu", expect=2).stderr.splitlines()
    assert "k is already a dimension of matmul" in line


def test_a_parameter_may_hold_the_dimension_of_its_name_but_not_hide_a_tensor():
    assert build(variant_of(asserting("n == 10"), {"n": "n"}))
    with pytest.raises(autotune.AutotuneError, match="a is already a tensor of matmul"):
        variant_of(f"{HEAD} {{}}", {"a": 1})


def source_of(cli, name, old="", new=""):
    command = (KERNELS / name).read_text().split("\n")[0].partition(" >")[0].replace(old, new)
    return cli(*(KERNELS / w if w == name else w for w in shlex.split(command)[2:])).stdout


@pytest.mark.parametrize("before", ["", "#define FIRST\n#if FIRST + 1\n#endif\n"])
def test_a_parameter_does_not_leak_into_a_library(before):
    text = before + (KERNELS / "cub_name.cu").read_text()
    assert nvcc(variant_of(text, {"BLOCK_THREADS": 64}, args="a,b,c,m,n,k").source, "-cubin")


def test_a_parameter_sets_how_far_a_loop_is_unrolled(cli):
    def ptx(source):
        return nvcc(source, "-ptx", "-Werror=all-warnings").decode()

    for count in (2, 5):
        unrolled = ptx(source_of(cli, "pragma_unroll.cu", "UNROLL=4", f"UNROLL={count}"))
        assert max(block.count("fma.") for block in unrolled.split("$L__BB")) == count
    plain = (KERNELS / "pragma_unroll.cu").read_text().replace("#pragma unroll UNROLL", "")
    assert ptx(source_of(cli, "pragma_unroll.cu", "UNROLL=4", "UNROLL=0")) == ptx(plain)


REAL = "#if WIDE\ntypedef double real;\n#else\ntypedef float real;\n#endif\n"
CHOSEN = (
    "template <int> struct Pick { using type = float; };\n"
    "template <> struct Pick<1> { using type = double; };\nusing real = Pick<WIDE>::type;\n"
)
SCALED = "__global__ void k(real* a, real* b, real* c, real scale) {}"


@pytest.mark.parametrize("before", [REAL, CHOSEN, "#include <mma.h>\n" + REAL])
def test_types_are_read_as_the_compiler_sees_them(before):
    text = before + SCALED.replace(") {}", ') { asm("exit;"); }')
    [launch] = variant_of(text, {"WIDE": 0}, args="a,b,c,2").plan.steps
    assert repr(launch.args[3]) == "2.0"
    with pytest.raises(autotune.AutotuneError, match=r"float32, but k takes `real\* a`"):
        variant_of(text, {"WIDE": 1}, args="a,b,c,2")


def test_the_first_config_need_not_take_the_arguments():
    [launch] = variant_of(REAL + SCALED, {"WIDE": [1, 0]}, args="a,b,c,2").plan.steps
    assert repr(launch.args[3]) == "2.0"


def test_a_type_that_only_a_gpus_compiler_knows_spoils_no_other():
    text = "#include <cuda_fp16.h>\n__global__ void k(__half2* a, float* b, int* c) {}"
    with pytest.raises(autotune.AutotuneError, match=r"c is a tensor of float32"):
        variant_of(text, {})


def test_only_the_kernels_of_the_branch_that_is_taken_count():
    text = f"#if OLD\n__global__ void old(int) {{}}\n#else\n{HEAD} {{}}\n#endif\n"
    assert variant_of(text, {"OLD": 0}).plan.entries == ("k",)


@pytest.mark.parametrize("name", ["type_parameter.cu", "macro_global.cu"])
def test_nvrtc_alone_is_enough(name, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    half = {"REAL": "__half"} if "type" in name else {}
    options = {"args": "input,output,rows,cols", "op": "transpose", "shape": "9x7", "entry": "flip"}
    text = (KERNELS / name).read_text()
    assert build(variant_of(text, half, dtype="float16" if half else "float32", **options), nvrtc)
    with pytest.raises(autotune.AutotuneError, match="input is a tensor of int8"):
        variant_of(text, half, dtype="int8", **options)


def test_no_compiler_is_needed_for_the_source(cli, monkeypatch):
    with_compilers = source_of(cli, "cub_name.cu")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert source_of(cli, "cub_name.cu") == with_compilers


@pytest.mark.gpu
def test_a_whole_program_is_tuned_with_nvrtc(cli):
    text = (
        "#include <cuda.h>\n#include <cuda_occupancy.h>\n"
        + (KERNELS / "macro_global.cu").read_text()
    )
    Path("k.cu").write_text(text + "int main() { flip<<<1, 1>>>(0, 0, 0, 0); }")
    launch = ("--kernel=k.cu", "--args=input,output,rows,cols", "--block=64", "--grid=1")
    [winner] = cli.json("run", "transpose", "9x7", *launch, "--compiler=nvrtc")
    assert winner["status"] == "ok"


SPECIALISED = """
namespace own {
template <int T, typename R> __global__ void turn(const R* input, R* output) { *output = *input; }
template <> __global__ void turn<8, float>(const float* input, float* output) { *output = 0; }
}"""


@pytest.mark.parametrize("size", [8, 80])
def test_the_entrys_own_symbol_is_found_among_a_templates_specialisations(size):
    entry = "own::turn<SIZE, float>"
    source = f"#define SIZE {size}\n{SPECIALISED}\nvoid* use() {{ return (void*){entry}; }}"
    binary = Nvrtc.find("sm_90").compile(source, [entry])
    symbols = {name.decode() for name in re.findall(rb"\0\.text\.(\w+)", binary)}
    assert find_symbol(entry, sorted(symbols)).startswith(f"_ZN3own4turnILi{size}Ef")


def test_a_specialisation_runs_where_it_applies(device):
    Path("turn.cu").write_text(SPECIALISED)
    launch = {"args": "input,output", "block": "1", "grid": "1", "entry": "own::turn<SIZE, float>"}
    options = {"kernel": "turn.cu", "params": {"SIZE": [8, 16]}, "device": device, "db": "t.db"}
    autotune.tune("transpose", "1x1", **launch, **options)
    trials = autotune.query(all=True, db="t.db")
    fates = {c["SIZE"]: s for c, s in zip(trials["config"], trials["status"], strict=True)}
    assert fates == {8: "wrong_result", 16: "ok"}


def test_a_kernel_may_have_the_name_of_a_standard_function(device):
    Path("reduce.cu").write_text("""#include <numeric>
        using namespace std;
        __global__ void reduce(const float* input, float* output) { *output = *input; }
        int main() { reduce<<<1, 1>>>(nullptr, nullptr); }""")
    launch = {"args": "input,output", "block": "1", "grid": "1"}
    winners = autotune.tune(
        "transpose", "1x1", kernel="reduce.cu", **launch, device=device, db="t.db"
    )
    assert winners["status"].tolist() == ["ok"]
    autotune.export(output="tuned.cuh", db="t.db")
    nvcc('#include "tuned.cuh"', "-c")
