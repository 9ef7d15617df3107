"""Slices and broadcast batches: used where they lie, from Python and from the header."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import HOPPER, TEXTBOOK_KERNEL, family_of, nvcc, store_winner

import autotune
from autotune import AutotuneError, Launch, Plan, TensorMap
from autotune.core.device import H100
from autotune.core.strides import open_strides
from autotune.runtime import arrays, calls, targets
from autotune.runtime.in_place import with_fewest_copies

A100 = replace(H100, name="A100", arch="sm_80")


@pytest.fixture
def copied(monkeypatch):
    """The shapes of the arrays that calls have made temporaries for."""
    shapes = []

    def recording(method):
        return lambda self, array, *shape: shapes.append(array.shape) or method(self, array, *shape)

    for library in (arrays._NumPy, arrays._Torch):
        for name in ("dense", "dense_like"):
            monkeypatch.setattr(library, name, recording(getattr(library, name)))
    return shapes


@pytest.fixture
def on_cpu(monkeypatch):
    """Host arrays would go to a GPU if there is one, and travel there as dense copies."""
    monkeypatch.setattr(targets, "default_place", lambda device: targets.CPU)
    targets.target_at.cache_clear()
    yield
    targets.target_at.cache_clear()


pytestmark = pytest.mark.usefixtures("on_cpu")


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


def heads(matrix, count):
    """A batch whose items lie side by side."""
    return matrix.reshape(len(matrix), count, -1).swapaxes(0, 1)


QKV = integers(24, 96)
Q, K, V = np.split(QKV, 3, axis=1)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Q, K.T),
        (K.T, V),
        (heads(Q, 4), heads(K, 4).mT),
        (Q, integers(3, 32, 8)),
        (integers(3, 8, 24), np.broadcast_to(V, (3, 24, 32))),
        (integers(2, 3, 8, 24)[:, :, :4], integers(2, 3, 24, 8)),
        (integers(2, 12, 96)[..., 32:64], integers(32, 8)),
        (Q[0], integers(3, 32, 8)),
        (integers(8, 33)[:, :31], integers(31, 9)[:, 2]),
    ],
    ids=[
        *("q @ k.T", "k.T @ v", "heads", "broadcast a", "expanded b", "some rows of each item"),
        *("stacked rows", "broadcast vector", "a column"),
    ],
)
def test_slices_and_broadcasts_are_not_copied(copied, a, b):
    wanted = a @ b
    whole = np.full((*wanted.shape[:-1], wanted.shape[-1] + 8), 7, np.float32)
    out = whole[..., 4:-4]
    assert np.array_equal(autotune.matmul(a, b), wanted)
    assert autotune.matmul(a, b, out) is out
    assert np.array_equal(out, wanted)
    assert (whole[..., :4] == 7).all()
    assert (whole[..., -4:] == 7).all()
    assert not copied


def test_any_slices_give_what_numpy_does():
    rng = np.random.default_rng(0)

    def sliced(*shape, steps=(1, 1, 1, 1, 2, -1)):
        whole = integers(*(2 * size + rng.integers(2, 4) for size in shape))
        view = whole[tuple(slice(None, None, rng.choice(steps)) for _ in shape)]
        starts = rng.integers(2, size=len(shape))
        return whole, view[tuple(map(slice, starts, starts + shape))]

    def operand(batch, rows, cols):
        own = [size if rng.random() < 0.7 else 1 for size in batch[rng.integers(3) :]]
        is_transposed = rng.random() < 0.3
        return sliced(*own, cols, rows)[1].mT if is_transposed else sliced(*own, rows, cols)[1]

    for _ in range(150):
        batch, (m, n, k) = rng.integers(1, 4, 2), rng.choice([1, 3, 8], 3)
        a, b = operand(batch, m, k), operand(batch, k, n)
        whole, out = sliced(*(a @ b).shape, steps=(1, 1, 1, 2))
        before = whole.copy(), out.copy()
        assert np.array_equal(autotune.matmul(a, b, out), a @ b)
        out[...] = before[1]
        assert np.array_equal(whole, before[0])


def test_linear_and_load_take_slices(copied):
    x, weight, bias = integers(2, 3, 96)[..., :32], integers(12, 64)[:, 32:], integers(12)
    assert np.array_equal(autotune.linear(x, weight, bias), x @ weight.T + bias)
    c = integers(24, 64)
    wanted = np.hstack([c[:, :40], Q @ K.T + 2 * c[:, 40:]])
    autotune.load("matmul", "24x24x32", layout="nt", epilogue="beta")(Q, K, c[:, 40:], beta=2)
    assert np.array_equal(c, wanted)
    assert not copied


def test_the_operators_take_slices(copied):
    torch = pytest.importorskip("torch")
    qkv = torch.tensor(QKV, requires_grad=True)
    q, k, _ = qkv.chunk(3, dim=1)
    ours, theirs = autotune.matmul(q, k.T), q @ k.T
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y.sum(), qkv)[0] for y in (ours, theirs)))
    assert not copied


def test_an_output_that_no_kernel_can_write_goes_through_a_temporary(copied):
    c, kernel = integers(24, 48), autotune.load("matmul", "24x24x32", layout="nt", epilogue="beta")
    wanted, out = c.copy(), c[:, ::2]
    wanted[:, ::2] += Q @ K.T
    assert kernel(Q, K, out, beta=1) is out
    assert np.array_equal(c, wanted)
    turned = np.zeros((32, 30), np.float32)
    autotune.transpose(Q.copy(), turned[:, :24])
    assert np.array_equal(turned, np.pad(Q.T, ((0, 0), (0, 6))))
    assert copied == [(24, 24), (32, 24)]


@pytest.mark.parametrize(
    ("out", "copies"),
    [
        (np.s_[:, 32:64], 0),
        (np.s_[:, 33:65], 0),
        (np.s_[:, 32::2], 1),
        (np.s_[:, 31:63], 2),
        (np.s_[:, :64:2], 2),
        (np.s_[:, :32], 2),
    ],
)
def test_a_slice_is_copied_only_if_the_output_overlaps_it(copied, out, copies):
    b = integers(32, 32)
    for _ in range(2):
        whole, expected = QKV.copy(), QKV.copy()
        expected[out] = Q @ b
        autotune.matmul(whole[:, :32], b, whole[out])
        assert np.array_equal(whole, expected)
    assert len(copied) == 2 * copies  # An output that is written through a temporary counts too.


def test_a_broadcast_input_may_be_an_item_of_the_output():
    x, y = integers(2, 8, 8), integers(2, 8, 8)
    expected = y[0] @ x
    assert np.array_equal(autotune.matmul(y[0], x, out=y), expected)


def test_a_dense_input_must_not_overlap_an_output_with_gaps():
    whole = integers(16, 8)
    with pytest.raises(AutotuneError, match="the output c overlaps a"):
        autotune.matmul(whole[:8], integers(8, 8), whole[::2])


@pytest.mark.parametrize("strides", [(0, 16, 4), (32, 16, 4), (64, 8, 4)])
def test_an_output_must_not_overlap_itself(strides):
    out = np.lib.stride_tricks.as_strided(np.zeros(32, np.float32), (2, 4, 4), strides)
    with pytest.raises(AutotuneError, match="the output must be"):
        autotune.matmul(integers(2, 4, 4), integers(2, 4, 4), out)


def test_a_kernel_that_reads_no_strides_gets_dense_copies(copied):
    autotune.tune("matmul", "24x32x24", **TEXTBOOK_KERNEL, device="cpu", db="t.db")
    out = np.zeros((24, 64), np.float32)[:, :32]
    assert np.array_equal(autotune.matmul(Q[:, :24], V, out, db="t.db"), Q[:, :24] @ V)
    assert sorted(copied) == [(24, 24), (24, 32), (24, 32)]


def test_an_array_that_cannot_be_copied_takes_any_kernel_that_fits(monkeypatch):
    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__array_interface__

    monkeypatch.setattr(arrays.Arrays, "_place", lambda *_: targets.CPU)
    a, b, out = integers(8, 33)[:, 1:], integers(32, 8), np.zeros((8, 17), np.float32)
    assert np.array_equal(autotune.matmul(*map(Foreign, (a, b, out[:, :8]))).array, a @ b)
    with pytest.raises(AutotuneError, match="the output c overlaps a"):
        autotune.matmul(*map(Foreign, (a, b, a[:, :8])))
    with pytest.raises(AutotuneError, match="a Foreign cannot be copied"):
        autotune.matmul(*map(Foreign, (a, b, out[:, 1::2])))


def planned(device, dtype, a_strides, a_address=0):
    """The layout, the arrays with strides that stay in place, and the family."""
    a, b = (arrays.View((2048, 2048), s, dtype, (0, 0)) for s in (a_strides, (1, 2048)))
    addresses = {"a": a_address, "b": 0, "c": 0}
    spec = with_fewest_copies(calls._describe_matmul(a, b, None, None, "t.db"), device, addresses)
    own = addresses if spec.strides else {}
    decision = spec.cache.kernels(device, spec.kind).decide(spec.sizes, own, spec.strides)
    return spec.kind.layout, list(spec.strides), decision.choice.family


@pytest.mark.parametrize(
    ("dtype", "strides", "address", "wanted"),
    [
        ("bfloat16", (6144, 1), 0, ("nt", ["a"], "mma")),
        ("bfloat16", (1, 6144), 0, ("tt", ["a"], "mma")),
        ("bfloat16", (2049, 1), 0, ("nt", [], "mma")),
        ("bfloat16", (6144, 1), 2, ("nt", [], "mma")),
        ("int8", (1, 6144), 0, ("nt", [], "mma")),
    ],
    ids=["a slice", "transposed", "an odd pitch", "an odd address", "a layout that mma lacks"],
)
def test_no_tensor_core_kernel_is_given_up_to_save_a_copy(dtype, strides, address, wanted):
    assert planned(A100, dtype, strides, address) == wanted


def test_a_slice_is_copied_if_its_own_layout_would_repack_both_operands():
    assert planned(H100, "int8", (1, 6144))[:2] == ("nt", [])


def test_only_a_tensor_map_with_strides_stores_them():
    dense, symbols = TensorMap("a", 2, (3, 8, 64), (1, 8, 64)), open_strides("a", is_batched=True)
    plans = [Plan([Launch("k", (1,), (1,), [m])]) for m in (dense, replace(dense, strides=symbols))]
    assert ["strides" in plan.to_json() for plan in plans] == [False, True]
    loaded = [Plan.from_json(plan.to_json()) for plan in plans]
    assert [plan.reads(symbols) for plan in loaded] == [False, True]
    [launch] = loaded[1].substituted({"stride_a": 0, "lda": 72}, {}).steps
    assert launch.args[0].strides == (0, 72)


HEADER_PROGRAM = """#include <cstdio>
    #include "tuned.cuh"
    using T = __nv_bfloat16;
    constexpr int M = 136, N = 64, K = 64, BATCH = 3, WIDTH = 1024;

    // A is shared by the items. Those of B and of C lie side by side, in the same matrix as A.
    int count_wrong(T* x, int ld) {
      const auto start = [](int i) { return float(i * 7 % 11 % 3 - 1); };
      for (int i = 0; i < M * ld; ++i) x[i] = start(i);
      void* workspace;
      cudaMalloc(&workspace, matmul_bf16_nt_batched_strided_workspace_size(
                                 M, N, K, BATCH, ld, ld, ld, 0, K, N));
      if (matmul_bf16_nt_batched_strided(x, x + 64, x + 512, M, N, K, BATCH, ld, ld, ld, 0, K, N,
                                         workspace, 0) || cudaDeviceSynchronize()) return -1;
      int wrong = 0;
      for (int i = 0; i < M * ld; ++i) {
        const int row = i / ld, col = i % ld - 512;
        const bool in_c = 0 <= col && col < BATCH * N;
        float wanted = in_c ? 0 : start(i);
        for (int kk = 0; in_c && kk < K; ++kk)
          wanted += start(row * ld + kk) * start(64 + col / N * K + col % N * ld + kk);
        wrong += float(x[i]) != wanted;
      }
      return wrong;
    }

    bool refuses(long long lda, long long ldc, long long stride_a, long long stride_c) {
      T* const p = (T*)256;
      return !strcmp("none", matmul_bf16_nt_batched_strided_kernel(
                 p, p, p, M, N, K, BATCH, lda, K, ldc, stride_a, 0, stride_c, true)) &&
             cudaErrorInvalidValue == matmul_bf16_nt_batched_strided(
                 p, p, p, M, N, K, BATCH, lda, K, ldc, stride_a, 0, stride_c, p, 0);
    }

    int main(int argc, char**) {
      T* x = (T*)256;
      if (argc > 1) {
        cudaMallocManaged(&x, M * (WIDTH + 1) * sizeof(T));
        return printf("%d %d", count_wrong(x, WIDTH), count_wrong(x, WIDTH + 1)), 0;
      }
      for (int lda : {K, K + 8, K + 1, K})
        puts(matmul_bf16_nt_batched_strided_kernel(x, x, x, M, N, K, BATCH, lda, K, N, M * lda,
                                                   N * K, M * N, true));
      puts(matmul_bf16_nt_batched_kernel(x, x, x, M, N, K, BATCH, true));
      return !(refuses(K - 1, N, 0, M * N) && refuses(1LL << 31, N, 0, M * N) &&
               refuses(K, N, -8, M * N) && refuses(K, N, 0, 0) && refuses(K, N, 0, M * N - 1) &&
               refuses(K, BATCH * N - 1, 0, N));
    }"""


def build_header_program(family, config):
    manner = {"dtype": "bfloat16", "layout": "nt", "batch": 3, "db": "t.db"}
    store_winner("matmul", "136x64x64", family.name, family.completed(config), **manner)
    autotune.export("matmul", "136x64x64", output="tuned.cuh", **manner)
    Path("main.cu").write_text(HEADER_PROGRAM)
    nvcc(HOPPER, "main.cu", "-o", "main")


def test_the_header_chooses_by_the_strides_and_refuses_bad_ones():
    mma = family_of("matmul", "mma")
    build_header_program(mma, mma.fallbacks[0])
    dense, padded, odd, *again = subprocess.check_output(["./main"], text=True).splitlines()
    assert dense.startswith("mma ")
    assert [padded, *again] == [dense] * 3
    assert odd not in (dense, "none")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mma", "wgmma"])
def test_the_header_leaves_all_but_c_untouched(name):
    family = family_of("matmul", name)
    build_header_program(family, family.fallbacks[0])
    assert subprocess.check_output(["./main", "run"], text=True) == "0 0"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "width", "spare"), [(520, 256, 0), (8, 1024, 0), (64, 8192, 0), (520, 256, 1)]
)
def test_bfloat16_slices_on_the_gpu(copied, rows, width, spare):
    """With a `spare` column the pitch is odd."""
    torch = pytest.importorskip("torch")
    qkv = torch.randint(-1, 2, (rows, 3 * width + spare), device="cuda").bfloat16()
    q, k, v = qkv.split(width, dim=1)[:3]
    weight = torch.randint(-1, 2, (width, width), device="cuda").bfloat16()

    def check(a, b, out=None):
        wanted = (a.double() @ b.double()).bfloat16()
        assert torch.equal(autotune.matmul(a, b, out), wanted)

    check(q, k.T)
    check(k.T, v)
    check(heads(q, 4), heads(k, 4).mT)
    check(q[:, : width // 4], heads(k, 4).mT)
    check(heads(q, 4), weight[: width // 4, :64].expand(4, -1, -1))
    before = qkv.clone()
    check(q, weight, k)
    before[:, width : 2 * width] = k
    assert torch.equal(qkv, before)
    assert spare or not copied
