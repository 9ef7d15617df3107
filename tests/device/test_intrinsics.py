"""The CPU device's intrinsics give what a GPU's do: both must meet the same expectations.

A case is the body of a function of `t`, the thread, with its result: a value or a function of `t`.
"""

import math
import operator
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from helpers import handmade, run_as_its_first_line_says

from autotune.device.cpu.compiler import HostCompiler
from autotune.device.cpu.runner import CpuRunner
from autotune.device.program import Program
from autotune.device.protocols import MisalignedError

THREADS = 80  # The last warp is half empty.
MODES = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}
SOURCE = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <math_constants.h>
namespace cg = cooperative_groups;

// Keeps the compiler from working a case out in the device's place.
template <typename T> __device__ T v(T x) { volatile T hidden = x; return hidden; }
template <typename T> __device__ void put(long long* out, T x) { *out = x; }
__device__ void put(long long* out, double x) { *out = __double_as_longlong(x); }
__device__ void put(long long* out, float x) { put(out, double(x)); }
__device__ void put(long long* out, __half x) { put(out, __half2float(x)); }
__device__ void put(long long* out, __nv_bfloat16 x) { put(out, __bfloat162float(x)); }

__global__ void kernel(long long* out, int* global) {
  __shared__ __align__(16) int shared[4 * 80];
  const int t = threadIdx.x + blockDim.x * threadIdx.y, lane = t % 32;
  const unsigned warp = t < 64 ? ~0u : 0xFFFFu;
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  CASES
}
"""


def warp(t):
    return range(t - t % 32, min(t - t % 32 + 32, THREADS))


def tile(t):
    return range(t - t % 8, t - t % 8 + 8)


def thirds(t):
    return [u for u in warp(t) if u % 3 == t % 3]


def lanes(threads):
    return sum(1 << u % 32 for u in threads)


def rounded(exact, mode, digits):
    """To a float of so many binary digits, in whole numbers."""
    ulp = Fraction(2) ** (math.frexp(exact)[1] - digits)
    return float(MODES[mode](Fraction(exact) / ulp) * ulp)


def collectives():
    yield "__syncthreads_count(t % 3 == 0)", 27
    yield "2 * !!__syncthreads_or(t == 79) + !!__syncthreads_or(0)", 2
    yield "2 * !!__syncthreads_and(t < 80) + !!__syncthreads_and(t != 40)", 2
    yield "__ballot_sync(warp, t % 3 == 0)", lambda t: lanes(u for u in warp(t) if u % 3 == 0)
    yield "!!__uni_sync(warp, t < 40)", lambda t: int(t // 32 != 1)
    yield "__match_any_sync(warp, t % 3)", lambda t: lanes(thirds(t))
    yield "__match_any_sync(warp, t % 2 ? 0.0 : -0.0)", lambda t: lanes(warp(t)[t % 2 :: 2])
    yield (
        "int p; return __match_all_sync(warp, t < 40, &p)",
        lambda t: [2**32 - 1, 0, 65535][t // 32],
    )
    yield "int p; __match_all_sync(warp, t < 40, &p); return !!p", lambda t: int(t // 32 != 1)
    for name, combine in {"add": operator.add, "min": min, "max": max}.items():
        results = [reduce(combine, [u - 40 for u in warp(t)]) for t in range(THREADS)]
        yield f"__reduce_{name}_sync(warp, t - 40)", results.__getitem__
    for name, combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        results = [reduce(combine, [u * u * u + 8 for u in warp(t)]) for t in range(THREADS)]
        yield f"__reduce_{name}_sync(warp, t * t * t + 8u)", results.__getitem__
    yield "__reduce_max_sync(warp, unsigned(t - 40))", lambda t: [2**32 - 9, 2**32 - 1, 39][t // 32]
    yield "__reduce_add_sync(__match_any_sync(warp, t % 3), t)", lambda t: sum(thirds(t))
    # The lanes that skip the branch must wait for those that take it.
    yield (
        "int x = t; if (lane < 4) x = __reduce_add_sync(15, x); return __shfl_sync(warp, x, 0)",
        lambda t: sum(warp(t)[:4]),
    )
    # A GPU promises only this much of the lanes that are converged.
    yield "t % 3 ? 1 : __activemask() >> lane & 1", 1
    yield (
        "if (t == 0) *shared = 0; block.sync(); if (t % 3 == 0) { auto g = cg::coalesced_threads();"
        "int sum = cg::reduce(g, t, cg::plus<int>());"
        "if (g.thread_rank() == 0) atomicAdd(shared, sum); } block.sync(); return *shared",
        sum(range(0, THREADS, 3)),
    )


def groups():
    yield "block.thread_rank() * 1000 + block.num_threads()", lambda t: t * 1000 + THREADS
    yield "cg::this_grid().thread_rank() * 1000 + cg::this_grid().size()", lambda t: t * 1000 + 80
    yield "tile.meta_group_rank() * 100 + tile.meta_group_size()", lambda t: t // 8 * 100 + 10
    yield "cg::tiled_partition<2>(tile).meta_group_rank()", lambda t: t % 8 // 2
    yield "cg::tiled_partition(block, 4).thread_rank()", lambda t: t % 4
    yield "cg::thread_block_tile<8> same = tile; return same.shfl(t, 3)", lambda t: tile(t)[3]
    yield "tile.shfl_down(t, 3)", lambda t: t + 3 if t % 8 < 5 else t
    yield "tile.shfl_up(t, 3)", lambda t: t - 3 if t % 8 >= 3 else t
    yield "tile.shfl_xor(make_int2(0, t), 5).y", lambda t: t ^ 5
    yield "2 * !!tile.any(t == 9) + !!tile.all(t != 17)", lambda t: {1: 3, 2: 0}.get(t // 8, 1)
    yield "tile.ballot(t % 3 == 0)", lambda t: lanes(u % 8 for u in tile(t) if u % 3 == 0)
    yield "tile.match_any(t / 4)", lambda t: 0xF0 if t & 4 else 0x0F
    yield "int p; return tile.match_all(t < 12, p)", lambda t: 0 if t // 8 == 1 else 255
    operators = {"plus": operator.add, "less": min, "greater": max, "bit_or": operator.or_}
    for name, combine in {**operators, "bit_and": operator.and_, "bit_xor": operator.xor}.items():
        results = [reduce(combine, [u * u * u % 97 for u in tile(t)]) for t in range(THREADS)]
        yield f"cg::reduce(tile, t * t * t % 97, cg::{name}<int>())", results.__getitem__
    yield (
        "cg::reduce(tile, t / 4.f, [](float a, float b) { return a + b; })",
        lambda t: sum(tile(t)) / 4,
    )
    yield "t & 8 ? cg::reduce(tile, t, cg::plus<int>()) : 0", lambda t: sum(tile(t)) if t & 8 else 0
    yield "cg::inclusive_scan(tile, t)", lambda t: sum(tile(t)[: t % 8 + 1])
    yield "cg::exclusive_scan(tile, t)", lambda t: sum(tile(t)[: t % 8])
    yield "cg::inclusive_scan(tile, -t, cg::greater<int>())", lambda t: -tile(t)[0]
    yield "cg::invoke_one_broadcast(tile, [&] { return t / 8; })", lambda t: t // 8
    yield (
        "cg::reduce(cg::labeled_partition(tile, t % 3), t, cg::plus<int>())",
        lambda t: sum(u for u in tile(t) if u % 3 == t % 3),
    )
    yield "cg::binary_partition(tile, t & 1).shfl(t, 2)", lambda t: tile(t)[4 + t % 2]
    yield "cg::exclusive_scan(cg::binary_partition(tile, t & 1), 1)", lambda t: t % 8 // 2


def memory():
    for hint in ("ca", "cg", "cs", "lu", "cv"):
        yield f"global[t] = t + 1; block.sync(); return __ld{hint}(global + t)", lambda t: t + 1
    for number, hint in enumerate(("wb", "cg", "cs", "wt")):
        store = f"__st{hint}((int4*)global + t, make_int4(0, 0, 0, {number + 5}))"
        yield f"{store}; block.sync(); return __ldcv((int4*)global + 79 - t).w", number + 5
    for kind, start, update, result in [
        ("int", "5", "atomicSub_block(p, t)", 5 - sum(range(THREADS))),
        ("long long", "5", "atomicMin_system(p, -(1ll << 40) - t)", -(2**40) - 79),
        ("unsigned", "0", "atomicInc(p, 6u)", THREADS % 7),
        ("unsigned", "0", "atomicDec(p, 6u)", -THREADS % 7),
        ("unsigned", "0", "atomicOr_block(p, 1u << t % 5)", 31),
        ("int", "0", "if (t == 3) atomicCAS_block(p, 0, 7), atomicCAS(p, 0, 9)", 7),
        ("double", "0.5", "atomicAdd(p, 0.25)", 20.5),
        ("__half", "__float2half(1)", "atomicAdd(p, __float2half(0.5f))", 41.0),
        ("float2", "make_float2(0, 1)", "atomicAdd(p, make_float2(1, 2))", 161.0),
        ("__half2", "__floats2half2_rn(0, 1)", "atomicAdd(p, __floats2half2_rn(1, 2))", 161.0),
    ]:
        read = "p->y" if kind.endswith("2") else "*p"
        setup = f"auto* p = ({kind}*)global; if (t == 0) *p = {start}; block.sync()"
        yield f"{setup}; {update}; block.sync(); return {read}", result
    fill = "for (int i = t; i < 320; i += 80) global[i] = 3 * i + 1; block.sync();"
    copy = "__pipeline_memcpy_async(shared + {0}, global + {0}, {1}); __pipeline_commit();"
    yield (
        f"{fill} {copy.format('t', 4)} {copy.format('t + 80', 4)} __pipeline_wait_prior(1);"
        "int first = shared[t]; __pipeline_wait_prior(0); return first + shared[t + 80]",
        lambda t: 6 * t + 242,
    )
    yield (
        f"{fill} {copy.format('4 * t', '16, 4')} __pipeline_wait_prior(0);"
        "return shared[4 * t + 2] + shared[4 * t + 3]",
        lambda t: 12 * t + 7,
    )
    yield (
        f"{fill} cg::memcpy_async(block, shared, global + 1, 81 * sizeof(int)); cg::wait(block);"
        "return shared[80 - t]",
        lambda t: 3 * (81 - t) + 1,
    )


def integers():
    yield "__popcll(v(-1ll << 3)) * 100 + __clzll(v(5ll))", 6161
    yield "__ffsll(v(1ll << 40)) * 100 + __clzll(v(0ll))", 4164
    yield "__brev(t)", lambda t: int(f"{t:032b}"[::-1], 2)
    yield "__brevll(t)", lambda t: int(f"{t:064b}"[::-1], 2)
    for base, offset, place in [
        (0, 2, 4),
        (4, 1, 4),
        (7, -2, 4),
        (3, 0, 2**32 - 1),
        (5, 3, 2**32 - 1),
    ]:
        yield f"__fns(v(0b10010010), {base}, {offset})", place
    word, shift = 0x89ABCDEF_01234567, "(0x01234567, 0x89ABCDEF, t)"
    yield f"__funnelshift_l{shift}", lambda t: (word << t % 32 >> 32) % 2**32
    yield f"__funnelshift_lc{shift}", lambda t: (word << min(t, 32) >> 32) % 2**32
    yield f"__funnelshift_r{shift}", lambda t: (word >> t % 32) % 2**32
    yield f"__funnelshift_rc{shift}", lambda t: (word >> min(t, 32)) % 2**32
    yield "__mulhi(-t, 2000000000)", lambda t: -t * 2000000000 >> 32
    yield "__umulhi(~t, 4000000000u)", lambda t: (2**32 - 1 - t) * 4000000000 >> 32
    yield "__mul64hi(-t, 1ll << 62)", lambda t: -t >> 2
    yield "__umul64hi(t, ~0ull)", lambda t: t * (2**64 - 1) >> 64
    yield "__sad(-t, 3, 10) * 1000 + __usad(t, 40, 1)", lambda t: (t + 13) * 1000 + abs(t - 40) + 1
    yield "__hadd(-t, -2147483647)", lambda t: (-t - 2147483647) >> 1
    yield "__rhadd(t, 2147483647)", lambda t: (t + 2**31) >> 1
    yield "__urhadd(t, ~0u) - __uhadd(t, ~0u)", lambda t: 1 - t % 2
    a, b = 0x80FF7F05, 0x90027F85

    def parts(word, kind):
        return np.array([word], np.uint32).view(kind).tolist()

    for cast, sign in (("int", "i"), ("unsigned", "u")):
        bytes_, operands = parts(b, f"{sign}1"), f"v({cast}({a}u)), {cast}({b}u), {cast}(7)"
        for name, left, right in [
            ("dp4a", parts(a, f"{sign}1"), bytes_),
            ("dp2a_lo", parts(a, f"{sign}2"), bytes_[:2]),
            ("dp2a_hi", parts(a, f"{sign}2"), bytes_[2:]),
        ]:
            yield f"__{name}({operands})", 7 + sum(map(operator.mul, left, right))
    for count, sign in ((2, "s"), (2, "u"), (4, "s"), (4, "u")):
        kind = np.dtype(f"{'i' if sign == 's' else 'u'}{4 // count}")
        x, y, ends = np.array(parts(a, kind)), np.array(parts(b, kind)), np.iinfo(kind)
        results = {
            f"add{sign}s": np.clip(x + y, ends.min, ends.max),
            f"sub{sign}s": np.clip(x - y, ends.min, ends.max),
            f"absdiff{sign}": abs(x - y),
            f"min{sign}": np.minimum(x, y),
            f"max{sign}": np.maximum(x, y),
            **{f"cmp{c}{sign}": -1 * getattr(operator, c)(x, y) for c in ("lt", "le", "gt", "ge")},
        }
        if sign == "u":
            results |= {"add": x + y, "sub": x - y, "avgu": (x + y + 1) // 2}
            results |= {"cmpeq": -1 * (x == y), "cmpne": -1 * (x != y)}
        for name, result in results.items():
            yield f"__v{name}{count}(v({a}u), {b}u)", int(result.astype(kind).view(np.uint32)[0])


def floats():
    for mode, whole in MODES.items():
        for prefix, fused, digits in (("f", "fmaf", 24), ("d", "fma", 53)):
            for sign in (1, -1):
                a, b = (Fraction(rounded(x, "rn", digits)) for x in (sign * 1.7, 0.013))
                x, y = (f"v({float(x)!r}{'f' * (digits == 24)})" for x in (a, b))
                for name, exact in {"add": a + b, "sub": a - b, "mul": a * b, "div": a / b}.items():
                    yield f"__{prefix}{name}_{mode}({x}, {y})", rounded(exact, mode, digits)
                yield f"__{prefix}rcp_{mode}({x})", rounded(1 / a, mode, digits)
                yield f"__{fused}_{mode}({x}, {x}, {y})", rounded(a * a + b, mode, digits)
            root = Fraction(math.isqrt(2 << 400), 1 << 200)
            yield f"__{prefix}sqrt_{mode}(v(2))", rounded(root, mode, digits)
        yield f"__double2float_{mode}(v(-0.1))", rounded(-0.1, mode, 24)
        for name, number in {"int": -(2**24) - 3, "uint": 2**31 + 5}.items():
            yield f"__{name}2float_{mode}(v({number}ll))", rounded(number, mode, 24)
        for name, number in {"ll": -(2**60) - 3, "ull": 2**63 + 2**39 + 1}.items():
            for to, digits in (("float", 24), ("double", 53)):
                literal = f"{number}{name}"
                yield f"__{name}2{to}_{mode}(v({literal}))", rounded(number, mode, digits)
        for source in ("float", "double"):
            for to in ("int", "uint", "ll", "ull"):
                least = 0 if to[0] == "u" else -math.inf
                results = [max(whole((t - 40) / 4), least) for t in range(THREADS)]
                yield f"__{source}2{to}_{mode}((t - 40) / 4.f)", results.__getitem__
    yield "__float2int_rn(v(1e20f))", 2**31 - 1
    yield "__float2ll_rn(v(-1e20f))", -(2**63)
    yield "__float2ull_rn(v(CUDART_INF_F))", 2**64 - 1
    yield "__float2int_rz(v(CUDART_NAN_F))", 0
    yield "__float2ll_rz(v(CUDART_NAN_F))", -(2**63)
    yield "__double2int_rz(v(CUDART_NAN))", -(2**31)
    yield "__saturatef((t - 8) / 16.f)", lambda t: min(max((t - 8) / 16, 0.0), 1.0)
    yield (
        "__saturatef(v(CUDART_NAN_F)) + max(v(CUDART_NAN_F), 2.f) + min(v(CUDART_NAN_F), 3.f)",
        5.0,
    )
    yield "__hiloint2double(__double2hiint(v(-0.1)), __double2loint(v(-0.1)))", -0.1
    yield "__frsqrt_rn(v(2.f))", rounded(math.sqrt(0.5), "rn", 24)
    yield "CUDART_PI_F", rounded(math.pi, "rn", 24)
    yield "dim3 d(3); return d.x * 100 + d.y * 10 + make_ulonglong2(0, 7).y", 317
    yield "sinpif(t) == 0 && cospi(t + 0.5) == 0", 1
    for call, exact in {
        "__log2f(v(5.f))": math.log2(5),
        "__log10f(v(5.f))": math.log10(5),
        "__exp10f(v(.5f))": math.sqrt(10),
        "__tanf(v(.5f))": math.tan(0.5),
        "sinpif(v(-2.75f))": math.sin(-2.75 * math.pi),
        "cospi(v(0.8))": math.cos(0.8 * math.pi),
        "rcbrtf(v(8.f))": 0.5,
        "rhypot(v(3.), 4.)": 0.2,
        "rnorm3df(v(1.f), 2, 2)": 1 / 3,
        "norm4d(v(1.), 2., 2., 4.)": 5,
        "normcdff(v(1.f))": 0.8413447,
    }.items():
        yield f"fabs({call} - ({exact})) < 1e-5", 1


def small_floats():
    for name, digits in (("half", 11), ("bfloat16", 8)):
        yield from small_float(name, digits)


def small_float(name, digits):
    def one(x):
        return f"__float2{name}(v(float({float(x)!r})))"

    def two(x, y):
        return f"__halves2{name}2({one(x)}, {one(y)})"

    a, b = (Fraction(rounded(x, "rn", digits)) for x in (1.7, -0.013))
    for mode, whole in MODES.items():
        for x in (0.1, -0.1, 1.7, -1.7):
            yield f"__float2{name}_{mode}(v({x}f))", rounded(x, mode, digits)
        yield f"__int2{name}_{mode}(v(-4099))", rounded(-4099, mode, digits)
        yield f"__{name}2int_{mode}({one(-2.5)})", whole(-2.5)
    yield f"__{name}_as_ushort(__float2{name}_rz(v(3.4e38f)))", 0x7FFF - 2 ** (digits - 1)
    yield f"__{name}_as_ushort(__float2{name}_ru(v(1e-44f)))", 1
    for word, sign, exact in [("add", "+", a + b), ("sub", "-", a - b), ("mul", "*", a * b)]:
        result = rounded(exact, "rn", digits)
        yield f"__h{word}({one(a)}, {one(b)})", result
        yield f"__high2float(__h{word}2({two(0, a)}, {two(0, b)}))", result
        yield f"auto x = {two(a, 0)}; x {sign}= {two(b, 0)}; return x.x", result
        yield f"__h{word}_sat({one(a)}, {one(b)})", min(max(result, 0.0), 1.0)
    yield f"__h2div({two(1, 3)}, {two(1, 4)}).y", 0.75
    # The product is a tie, which the addend breaks however small it is.
    odd, tiny = 1 + Fraction(2) ** (1 - digits), -(Fraction(2) ** (-24 if digits == 11 else -100))
    fused = rounded(odd * Fraction(3, 2) + tiny, "rn", digits)
    yield f"__hfma2({two(0, odd)}, {two(0, 1.5)}, {two(0, tiny)}).y", fused
    yield f"__hfma_relu({one(2)}, {one(-3)}, {one(1)})", 0.0
    nan = f"__float2{name}(v(CUDART_NAN_F))"
    yield f"__hmax({nan}, {one(-2)})", -2.0
    yield f"__hmin2({two(1, 5)}, {two(2, 3)}).y", 3.0
    yield f"__hisnan(__hmin_nan({one(1)}, {nan})) && !__hne({nan}, {one(1)})", 1
    yield f"__hisinf(__float2{name}(v(-CUDART_INF_F)))", -1
    yield f"__habs2(__hneg2({two(2, 3)})).x", 2.0
    yield f"__{name}22float2(__hlt2({two(1, 5)}, {two(2, 3)})).x", 1.0
    yield f"2 * __hbge2({two(2, 5)}, {two(2, 3)}) + __hbgt2({two(2, 5)}, {two(2, 3)})", 2
    yield f"__lowhigh2highlow(__highs2{name}2({two(1, 2)}, {two(3, 4)})).x", 4.0
    yield f"h2sqrt(__float22{name}2_rn(make_float2(4, 9))).y", 3.0
    yield f"hrint({one(2.5)})", 2.0
    yield f"fabsf(__{name}2float(hexp({one(1)})) - 2.718f) < 0.02f", 1
    yield f"__shfl_xor_sync(warp, __floats2{name}2_rn(0, t), 1).y", lambda t: float(t ^ 1)


def variant_of(bodies):
    lambdas = (
        body if "return " in body.rpartition("}")[2] else f"return {body}" for body in bodies
    )
    cases = "\n  ".join(
        f"put(out + {number * THREADS} + t, [&] {{ {body}; }}()); __syncthreads();"
        for number, body in enumerate(lambdas)
    )
    return handmade(SOURCE.replace("CASES", cases), (1,), (20, 4), ("out", "global"))


def run(runner, variant, binary, count):
    out, scratch = runner.allocate(8 * THREADS * count), runner.allocate(16 * THREADS)
    Program(runner, variant.plan, binary).bind(
        {"out": out.address, "global": scratch.address}, {}
    )()
    words = np.frombuffer(runner.download(out.address, 8 * THREADS * count), np.uint64)
    return words.reshape(count, THREADS)


def run_on_cpu(body):
    variant = variant_of([body])
    binary = HostCompiler.find().compile(variant.source, variant.plan.entries)
    return run(CpuRunner(), variant, binary, 1)[0].view(np.int64).tolist()


@pytest.mark.parametrize("topic", [collectives, groups, memory, integers, floats, small_floats])
def test_intrinsics_give_what_was_worked_out(session, topic, request):
    cases = list(topic())
    runner = CpuRunner() if session.device.is_cpu else request.getfixturevalue("runner")
    if 0 < session.device.generation < 90:
        pytest.skip("some of them need sm_90")
    variant = variant_of(body for body, _ in cases)
    binary, wrong = session.compile(variant, proven=True).result(), {}
    for backwards in (False, True):
        runner.order_threads(backwards)
        for (body, result), words in zip(
            cases, run(runner, variant, binary, len(cases)), strict=True
        ):
            expected = [result(t) if callable(result) else result for t in range(THREADS)]
            if isinstance(expected[0], float):
                found = words.view(np.float64).tolist()
            else:
                found, expected = words.tolist(), [value % 2**64 for value in expected]
            if differing := [t for t in range(THREADS) if found[t] != expected[t]]:
                t = differing[0]
                wrong[body] = f"thread {t} has {found[t]}, not {expected[t]}"
    assert not wrong, "\n".join(f"{body}: {how}" for body, how in wrong.items())


def test_a_warp_sums_a_matmul_with_cooperative_groups(cli, device):
    assert "Failures: none" in run_as_its_first_line_says(cli, "cg_reduce.cu", device).stdout


def test_the_active_lanes_are_those_that_reach_the_line_and_they_meet_again_after_it():
    found = run_on_cpu(
        "unsigned m = 0; if (t % 3 == 0) m = __activemask();\nreturn m ^ __activemask()"
    )
    inside = [lanes(thirds(t)) if t % 3 == 0 else 0 for t in range(THREADS)]
    assert found == [lanes(warp(t)) ^ inside[t] for t in range(THREADS)]


def test_a_vote_leaves_out_lanes_that_the_block_lacks():
    assert run_on_cpu("__ballot_sync(~0u, 1)") == [lanes(warp(t)) for t in range(THREADS)]


@pytest.mark.parametrize(
    "wait", ["__pipeline_wait_prior(0)", "__pipeline_commit(); __pipeline_wait_prior(1)"]
)
def test_a_copy_that_was_not_waited_for_has_not_landed(wait):
    copy = "global[t] = shared[t] = 7; __pipeline_memcpy_async(shared + t, global + t, 4)"
    assert run_on_cpu(f"{copy}; {wait}; return shared[t]") == [-1] * THREADS


def test_a_misaligned_copy_faults():
    with pytest.raises(MisalignedError):
        run_on_cpu("__pipeline_memcpy_async(shared, global + 1, 16); return 0")
