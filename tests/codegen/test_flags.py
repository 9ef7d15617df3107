import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import nvcc, tunable_and_problem

import autotune as at
from autotune.codegen.flags import normalise_flags
from autotune.codegen.source import make_variant, runs_alike
from autotune.core.device import H100
from autotune.core.trial import Recipe, VariantError
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import Nvcc
from autotune.device.gpu.nvrtc import Nvrtc

KERNEL = "__global__ void k(float* a) { a[0] = sinf(a[1]) / a[2] + a[3] * a[4]; }"
EVERY_FLAG = """--use_fast_math -ftz=false -prec-div=true -prec-sqrt=true -fmad=false -restrict
    -maxrregcount=32 -extra-device-vectorization --expt-relaxed-constexpr --expt-extended-lambda
    -Xptxas -O2,-dlcm=cg,-dscm=wt,--allow-expensive-optimizations=false,-regUsageLevel=3
    -Xptxas=-disable-optimizer-consts,-fmad=false,-maxrregcount=32"""


@pytest.mark.parametrize(
    ("given", "normal"),
    [
        ("-maxrregcount 64 -use_fast_math", "--use_fast_math --maxrregcount=64"),
        ("--maxrregcount=64 -maxrregcount=32", "--maxrregcount=32"),
        ("--use_fast_math=0 -maxrregcount=0 --restrict=1", "--restrict"),
        ("--fmad 0 -ftz=True", "--ftz=true --fmad=false"),
        ("-std=c++11 --std c++14 -O3 -O 2 -lineinfo -Xptxas -v --ptxas-options=-v", ""),
        (
            "-Xptxas -dlcm=cg,-O1",
            "--ptxas-options=--opt-level=1 --ptxas-options=--def-load-cache=cg",
        ),
        (
            "-DA -D B=x=y --define-macro=C= -U A -I inc -DF(x)=x",
            "-DA=1 -DB=x=y -DC= -UA -Iinc -DF(x)=x",
        ),
    ],
)
def test_flags_have_one_spelling(given, normal):
    assert normalise_flags(given.split()) == normalise_flags(normal.split()) == (*normal.split(),)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-ccbin", "g++"], "-ccbin is not supported"),
        (["-arch=sm_52"], "-arch=sm_52 is not supported"),
        (["-std=c++23"], r"-std=c\+\+23 is not supported"),
        (["--use-fast-math"], "did you mean '--use_fast_math'"),
        (["-Xptxas", "-O2,--output-file=x"], "-Xptxas --output-file=x is not supported"),
        (["--maxrregcount=64 -ccbin"], "cannot be '64 -ccbin'"),
        (["--ftz=maybe"], "--ftz cannot be 'maybe'"),
        (["-maxrregcount"], "needs a value"),
        (["-DA=1\nint x;"], "printable"),
        (["-DA=/*"], "does not give a macro"),
        (["-D1"], "does not give a macro"),
    ],
)
def test_other_flags_are_refused_by_name(flags, message):
    with pytest.raises(at.AutotuneError, match=message):
        normalise_flags(flags)


def variant_with(flags, text=KERNEL):
    class WithFlags(at.Family):
        def _recipe(self, config, plan):
            return replace(super()._recipe(config, plan), flags=flags.split())

    Path("k.cu.j2").write_text(text)
    plan = at.Plan([at.Launch("k", (1,), (1,), ("output",))])
    family = WithFlags("k", "transpose", Path("k.cu.j2").resolve(), lambda *_: plan)
    return make_variant(family, tunable_and_problem("transpose", "4x4")[1], {}, H100)


def test_flags_are_in_the_identity_the_recipe_and_the_caches_key():
    plain, fast = variant_with("-O3 -std=c++11"), variant_with("-use_fast_math")
    assert plain.identity == variant_with("").identity != fast.identity
    assert not runs_alike(plain, fast)
    assert json.loads(plain.recipe.to_json()).keys() == {
        *("template", "constants", "extract", "include_dirs")
    }
    assert Recipe.from_json(fast.recipe.to_json()).flags == ["--use_fast_math"]
    for compiler in (Nvrtc("nvrtc", "sm_90a", ()), Nvcc("nvcc", "nvcc", "sm_90a")):
        assert compiler.cache_key(plain.source, ["k"]) != compiler.cache_key(fast.source, ["k"])


def test_macros_and_folders_hold_for_the_hosts_compiler_too():
    Path("inc").mkdir()
    Path("inc/mine.h").write_text("constexpr int TWICE = 2 * A;\n")
    text = f"#include <mine.h>\nstatic_assert(TWICE == 6);\n#ifdef B\n#error\n#endif\n{KERNEL}"
    variant = variant_with("-DA=3 -DB -UB -I inc --use_fast_math", text)
    assert variant.recipe.include_dirs == [str(Path("inc").resolve())]
    assert HostCompiler.find().compile(variant.source, ["k"])


@pytest.mark.parametrize("find", [Nvrtc.find, pytest.param(Nvcc.find, marks=pytest.mark.gpu)])
def test_flags_reach_the_gpus_compiler(find):
    compiler = find("sm_90")
    plain, fast, every = (
        compiler.compile(variant_with(flags).source, ["k"])
        for flags in ("", "--use_fast_math", EVERY_FLAG)
    )
    assert len(fast) < len(plain)
    assert every != fast


def test_nvcc_takes_every_flag_as_we_spell_it():
    Path("k.cu").write_text(KERNEL)
    nvcc("-cubin", "-arch=sm_90", *normalise_flags(EVERY_FLAG.split()), "k.cu")
    assert Path("k.cubin").exists()


@pytest.mark.parametrize("flag", ["-ccbin=g++", "-Iinc"])
@pytest.mark.parametrize("compiler", [Nvrtc("nvrtc", "sm_90a", ()), Nvcc("nvcc", "nvcc", "sm_90a")])
def test_a_stored_source_cannot_pass_other_flags(compiler, flag):
    with pytest.raises(VariantError, match=f"the compiler flag {flag[:5]}"):
        compiler.compile(f"#pragma autotune flags {flag}\n{KERNEL}", ["k"])
