"""Plain CUDA files, as tutorials write them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import KERNELS, kernel_variants, variant_of

import autotune
from autotune.core.trial import VariantError
from autotune.device.cpu.compiler import HostCompiler

TUTORIAL = """\
// Größe: a whole program
#include <iostream>
#include <vector>
#include <opencv2/core.hpp>
#include "device_launch_parameters.h"
#include "helpers.cuh"
using namespace std;
using namespace cv;

#define CHECK(call) do { \\
    if (call) cerr << "failed"; \\
  } while (0)
#define HD __host__ __device__ inline
typedef float real;
const int UNROLL = 4, HOST_ONLY = 7;
vector<real> a, b;
struct __align__(8) Pair {
  real left, right;
  HD real product() const { return left * right; }
  void print() const { cout << left; }
};

real sum(const vector<real>& values) { return values[0]; }
HD real term(Pair pair) { return pair.product(); }

__global__ void other(int* unused) { not_even_declared(unused); }

namespace demo {
template <int TILE, typename T>
static __global__ void __launch_bounds__(TILE * TILE)
mm(const T* __restrict__ a, const real b[], real* c, int2 size, unsigned n, float alpha) {
  extern __shared__ __align__(16) real scratch[];
  const int row = blockIdx.y * TILE + threadIdx.y, col = blockIdx.x * TILE + threadIdx.x;
  if (row >= size.x || col >= n) return;
  real& sum = scratch[threadIdx.y * TILE + threadIdx.x];
  sum = 0;
  for (int i = 0; i < size.y; i += UNROLL)
    for (int j = i; j < min(i + UNROLL, size.y); ++j)
      sum += term({a[AT(row, j, size.y)], b[AT(j, col, WIDTH)]});
  c[AT(row, col, n)] = alpha * sum;
}
}  // namespace demo

int main() {
  CHECK(cudaSetDevice(HOST_ONLY));
  demo::mm<16, real><<<1, 1>>>(a.data(), b.data(), nullptr, {1, 1}, 1, 1);
}
"""
HELPERS = """\
#ifndef HELPERS_CUH
#define HELPERS_CUH
#include <sys/no_such_header.h>
#define WIDTH 1024  // Columns.
#define AT(row, col, pitch) ((row) * (pitch) + (col))
inline void report() { std::cout << WIDTH; }
#endif
"""
TUTORIAL_OPTIONS = {
    "entry": "mm<TILE, real>",
    "args": "a,b,c,int2(m,k),n,1",
    "block": "TILE,TILE",
    "grid": "cdiv(n,TILE),(m+TILE-1)/TILE",
    "shared": "4*TILE*TILE",
    "include_dirs": ["include"],
}
TUTORIAL_VALUES = {"TILE": [4, 8], "UNROLL": [3], "WIDTH": ["n"]}


def write_tutorial(newline="\n", encoding="utf-8"):
    Path("include").mkdir(exist_ok=True)
    Path("include/helpers.cuh").write_text(HELPERS, encoding, newline=newline)
    Path("tutorial.cu").write_text(TUTORIAL, encoding, newline=newline)


def test_a_tutorial_program_runs_as_it_is(device):
    write_tutorial("\r\n", "utf-8-sig")
    options = {"kernel": "tutorial.cu", "params": TUTORIAL_VALUES, **TUTORIAL_OPTIONS}
    autotune.tune("matmul", "9x10x11", device=device, db="t.db", **options)
    trials = autotune.query(all=True, db="t.db")
    assert trials["status"].tolist() == ["ok", "ok"], trials["message"][0]
    assert set(trials["family"]) == {"tutorial.cu:demo::mm"}


def test_only_the_kernel_and_its_needs_are_kept_on_their_own_lines():
    write_tutorial()
    source = kernel_variants("tutorial.cu", TUTORIAL_VALUES, **TUTORIAL_OPTIONS)[0].source
    for gone in ("main", "iostream", "cv;", "CHECK", "other", "cout", "vector", "report"):
        assert gone not in source
    assert "const int UNROLL = 3, HOST_ONLY = 7;" in source
    assert "#define WIDTH 10\n" in source
    assert "1024" not in source
    after_header = source.split('#line 7 "tutorial.cu"\n')[1].splitlines()
    assert after_header[39 - 7] == TUTORIAL.splitlines()[39 - 1]


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8")])
def test_how_a_file_was_saved_makes_no_difference(newline, encoding):
    write_tutorial()
    clean = kernel_variants("tutorial.cu", TUTORIAL_VALUES, **TUTORIAL_OPTIONS)
    write_tutorial(newline, encoding)
    assert kernel_variants("tutorial.cu", TUTORIAL_VALUES, **TUTORIAL_OPTIONS) == clean


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        ("", ""),
        ("#define T 99\n", ""),
        ("#ifndef T\n#define T (9 * \\\n 11) /* tile */\n#endif\n", ""),
        ("#undef T\n#define T 99 // tile\n", ""),
        ("const int T = 99;\n", ""),
        ("static constexpr unsigned U = 1, T{99};\n", ""),
        ("enum { S, T = 99 };\n", ""),
        ("namespace config { constexpr int T = 99; }\nusing namespace config;\n", ""),
        (
            "struct Config { static constexpr int T = 99; };\n",
            "const int T = 1; static_assert(Config::T == 5);",
        ),
        ("__device__ int twice(int T) { return 2 * T; }\n", "twice(1);"),
        ("template <int T> __device__ int get() { return T; }\n", "get<1>();"),
        ("template <int T = 99> ", ""),
        ("", "const int T = 99;"),
        ("", "\n#define T 99\n"),
    ],
)
def test_the_files_own_definition_gives_way(before, inside):
    kernel = (
        f"__global__ void k(float* a, float* b, float* c) {{ {inside} static_assert(T == 5); }}"
    )
    entry = "k<>" if before.endswith("> ") else "k"
    assert build(variant_of(before + kernel, {"T": 5}, entry=entry))


def build(variant):
    return HostCompiler.find().compile(variant.source, variant.plan.entries)


SIGNATURE = "void k(float* a, float* b, float* c)"
CALLS_HELPER = f"__global__ {SIGNATURE} {{ c[0] = helper(); }}"


@pytest.mark.parametrize(
    "text",
    [
        "#define D __device__ /* gpu */\n#define DI D inline\nDI int helper() { return 1; }\n"
        + CALLS_HELPER,
        f'#define KERNEL extern "C" __global__\nKERNEL {SIGNATURE} {{}}',
        f"#ifdef FAST\n__global__ {SIGNATURE}\n#else\nstatic __global__ {SIGNATURE}\n#endif\n{{}}",
        f"__global__ {SIGNATURE} {{\n#if 1\nif (a) {{\n#else\nif (b) {{\n#endif\nc[0] = 1; }} }}",
        '#ifdef __cplusplus\nextern "C" {\n#endif\nvoid host();\n'
        f"__global__ {SIGNATURE} {{}}\n#ifdef __cplusplus\n}}\n#endif\n",
        f"#if 0\n__global__ void old() {{}}\n#endif\n__global__ {SIGNATURE} {{}}",
        '/*\n#include "h.cuh"\n*/\n#include "h.cuh"\n' + CALLS_HELPER,
        f'#include <string>\nconst std::string x = "";\n'
        f"__global__ {SIGNATURE} {{ c[threadIdx.x] = 0; }}",
        f"const int z = 1;\n__global__ {SIGNATURE} {{ c[0] = z; {{ int z = 2; c[1] = z; }} }}",
    ],
)
def test_habits_of_real_files(text):
    Path("h.cuh").write_text("#pragma once\n__device__ int helper() { return 1; }\n")
    assert build(variant_of(text, {}))


@pytest.mark.parametrize("value", [0, 1])
def test_zero_turns_off_a_parameter_that_is_tested_with_ifdef(value):
    body = "\n#ifdef FAST\nconst int on = 1;\n#else\nconst int on = 0;\n#endif\n"
    text = f"#define FAST\n__global__ {SIGNATURE} {{{body}static_assert(on == {value}); }}"
    assert build(variant_of(text, {"FAST": value}))


def test_an_error_in_a_jinja_file_is_reported_at_its_own_line():
    body = "{\n{% for i in range(T) %}\nc[0] = 0;\n{% endfor %}\noops;\n}"
    text = f"__global__ {SIGNATURE} {body}"
    with pytest.raises(VariantError, match=r"^k\.cu\.j2:5:"):
        build(variant_of(text, {"T": 9}, name="k.cu.j2"))


def test_a_jinja_file_gets_its_parameters_as_variables():
    text = """__global__ void k(float* a, float* b, float* c) {
    {% for i in range(copies) %}
      c[{{ i }}] = a[{{ i }}];
    {% endfor %}
    }"""
    source = variant_of(text, {"copies": 2}, name="k.cu.j2").source
    assert "c[1] = a[1];" in source
    assert "c[2]" not in source


def test_a_parameter_that_only_shapes_the_launch_needs_one_compile():
    Path("k.cu").write_text("__global__ void k(float* a, float* b, float* c) {}")
    small, large = kernel_variants("k.cu", {"B": [32, 64]}, args="a,b,c", block="B", grid="1")
    assert small.source == large.source
    assert small.identity != large.identity


FLOATS = "__global__ void k(float* a, float* b, float* c, int n) { c[0] = T; }"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (FLOATS, {"args": "a,b,c"}, "lists 3 arguments, but k takes 4"),
        (
            FLOATS.replace("float* b", "int* b"),
            {},
            "b is a tensor of float32, but k takes `int\\* b`",
        ),
        ("typedef double R;\n" + FLOATS.replace("float", "R"), {}, "a is a tensor of float32"),
        ("#define R int\n" + FLOATS.replace("float", "R"), {}, "a is a tensor of float32"),
        (FLOATS, {"args": "a,b,n,c"}, "n is an integer, but k takes `float\\* c`"),
        (FLOATS, {"args": "a,b,c,a"}, "a is a tensor of float32, but k takes `int n`"),
        (FLOATS, {"args": "a,b,c,1.5"}, "a floating-point number"),
        (FLOATS, {"args": "a,b,c,int2(m,k)"}, "a vector of 2 integers"),
        (FLOATS, {"args": "a,b,c,N"}, "unknown name 'N'.*did you mean 'n'"),
        (FLOATS, {"block": "1.5"}, "not an integer expression"),
        (FLOATS, {"block": "1,1,1,1"}, "1 to 3 values"),
        (FLOATS, {"grid": "cdiv(n"}, "cannot read"),
        (FLOATS, {"grid": "n/0"}, "divides by zero"),
        (FLOATS, {"grid": None}, "needs --grid"),
        (FLOATS, {"entry": "kk"}, "did you mean 'k'"),
        (FLOATS, {"entry": "k; int x"}, "bad --entry"),
        (FLOATS + FLOATS.replace(" k(", " j("), {}, "give --entry: k, j"),
        ("template <int N> " + FLOATS, {}, "is a template of <int N>"),
        (FLOATS.replace("= T", "= TT"), {}, "neither k nor its launch uses T; did you mean 'TT'"),
        (FLOATS.replace("c[0]", "int T = 1; c[0]"), {}, "T is a variable in k"),
        (FLOATS.replace("c[0]", "const int T = blockIdx.x; c[0]"), {}, "T is a variable in k"),
        ("\n\n" + FLOATS.replace("}", ""), {}, "k.cu:3: the brackets do not match"),
        ("#include <mine.h>\nKERNEL(k)(int n) {}", {}, "function; not found, so left out: mine.h"),
        ("int main() {}", {}, "defines no __global__ function"),
    ],
)
def test_a_mismatch_is_an_error_before_any_launch(text, options, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        variant_of(text, {"T": 1}, **{"args": "a,b,c,n", **options})


@pytest.mark.parametrize("value", ["1; int x", "1\n#error", '"text"', "n**2"])
def test_a_value_is_a_number_a_name_or_an_expression_and_never_code(value):
    with pytest.raises(autotune.AutotuneError, match="--set T"):
        variant_of(FLOATS, {"T": value}, args="a,b,c,n")


def test_a_file_with_only_an_operation_needs_a_kernel(device):
    file, launch = KERNELS / "operation_only.py", {"block": "B", "grid": "cdiv(n,B)"}
    with pytest.raises(autotune.AutotuneError, match="a Family too, unless you give --kernel"):
        autotune.tune(file, "100", device=device, db="t.db")
    kernel = {"kernel": file.with_suffix(".cu"), "args": "x,y,n", "params": {"B": [32, 64]}}
    autotune.tune(file, "100", **kernel, **launch, device=device, db="t.db")
    assert autotune.query(str(file), all=True, db="t.db")["status"].tolist() == ["ok", "ok"]
    x = np.arange(100, dtype=np.float32)
    assert np.array_equal(autotune.load(file, "100", device=device, db="t.db")(x), -x)
