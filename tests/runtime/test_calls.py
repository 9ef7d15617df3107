"""`matmul`, `linear`, `transpose`, `load` and `warmup`, on each library's arrays."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, TEXTBOOK_KERNEL, store_winner

import autotune
from autotune import AutotuneError, NoResultError
from autotune.device.compile_pool import CompilePool
from autotune.device.cpu.runner import describe_cpu
from autotune.runtime import arrays as arrays_module
from autotune.runtime import targets
from autotune.runtime.kernel_cache import KernelCache

gpu = pytest.mark.gpu


class Library:
    """Moves NumPy's arrays into one library, and back."""

    def __init__(self, name):
        self.name = name
        self.module = pytest.importorskip(name.removesuffix("-cpu"))

    def give(self, array):
        if self.name.startswith("torch"):
            if array.dtype == ml_dtypes.bfloat16:
                return self.give(array.astype(np.float32)).bfloat16()
            return self.module.from_numpy(array.copy()).to("cpu" if "cpu" in self.name else "cuda")
        return self.module.to_gpu(array) if "pycuda" in self.name else self.module.array(array)

    def take(self, array):
        assert type(array) is type(self.give(np.zeros(1)))
        if self.name.startswith("torch"):
            return array.double().cpu().numpy()
        return (array if self.name == "numpy" else array.get()).astype(np.float64)


@pytest.fixture(
    params=[
        "numpy",
        "torch-cpu",
        *(pytest.param(name, marks=gpu) for name in ("torch", "cupy", "pycuda.gpuarray")),
    ]
)
def library(request):
    if "pycuda" not in request.param:
        yield Library(request.param)
        return
    driver = import_module("pycuda.driver")
    driver.init()
    context = driver.Device(0).make_context()  # Not the primary one, as with pycuda.autoinit.
    yield Library(request.param)
    context.pop()


def integers(*shape, dtype=np.float32):
    """So small that every type multiplies them exactly."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
def test_matmul(library, dtype):
    a, b = integers(24, 32, dtype=dtype), integers(32, 40, dtype=dtype)
    product = autotune.matmul(library.give(a), library.give(b))
    assert np.array_equal(library.take(product), exact(a, b))
    assert ("int32" if dtype is np.int8 else np.dtype(dtype).name) in str(product.dtype)


def test_transposed_views_offsets_and_an_output(library):
    a, b = integers(32, 24), integers(40, 32)
    out = library.give(np.zeros((24, 40), np.float32))
    assert autotune.matmul(library.give(a).T, library.give(b).T, out) is out
    assert np.array_equal(library.take(out), exact(a.T, b.T))

    def shifted(array):
        return library.give(np.append(array.flat[:1], array))[1:].reshape(*array.shape)

    out = shifted(np.zeros((24, 40), np.float32))
    autotune.matmul(shifted(a).T, shifted(b).T, out=out)
    assert np.array_equal(library.take(out), exact(a.T, b.T))


def test_other_strides_are_copied_or_refused(library):
    a, b = integers(24, 64), integers(32, 40)
    if "pycuda" in library.name:
        with pytest.raises(AutotuneError, match="must be dense"):
            autotune.matmul(library.give(a)[:, ::2], library.give(b))
    else:
        product = autotune.matmul(library.give(a)[:, ::2], library.give(b))
        assert np.array_equal(library.take(product), exact(a[:, ::2], b))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 5, 8), (2, 3, 8, 4)),
        ((3, 5, 8), (8, 4)),
        ((5, 8), (3, 8, 4)),
        ((2, 1, 5, 8), (3, 8, 4)),
        ((1, 5, 8), (1, 1, 8, 4)),
        ((8,), (3, 8, 4)),
        ((3, 5, 8), (8,)),
        ((8,), (8,)),
        ((0, 8), (8, 4)),
        ((0, 5, 8), (0, 8, 4)),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_batches_and_vectors_go_as_in_numpy(left, right, step):
    a, b = integers(*left)[..., ::step], integers(*right)[::step]
    product = autotune.matmul(a, b)
    assert product.shape == (a @ b).shape
    assert np.array_equal(product, a @ b)


def test_linear(library):
    x, weight, bias = integers(2, 3, 16), integers(12, 16), integers(12)
    fused = autotune.linear(*map(library.give, (x, weight, bias)), "relu")
    assert np.array_equal(library.take(fused), np.maximum(x @ weight.T + bias, 0))
    plain = autotune.linear(library.give(x[0, 0]), library.give(weight))
    assert np.array_equal(library.take(plain), weight @ x[0, 0])


def test_linear_with_separate_weights_a_norm_and_two_float32_outputs(library):
    signs = np.where(integers(2, 3, 16) < 0, -1, 1)  # With an eps of 3, the norm halves them.
    x, norm, *weights = (
        array.astype(ml_dtypes.bfloat16)
        for array in (signs, integers(16), integers(16, 16), integers(8, 16))
    )
    biases = integers(16), integers(8)
    outputs = autotune.linear(
        library.give(x),
        tuple(map(library.give, weights)),
        tuple(map(library.give, biases)),
        "relu",
        norm_weight=library.give(norm),
        eps=3,
        out_dtype="float32",
        pre_activation=True,
        constant_weight=True,
    )
    before = exact(x * norm, np.vstack(weights).T) / 2 + np.hstack(biases)
    for output, wanted in zip(outputs, (np.maximum(before, 0), before), strict=True):
        assert "float32" in str(output.dtype)
        assert np.array_equal(library.take(output), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_transpose(library, dtype):
    x = integers(3, 17, 32, dtype=dtype)
    turned = autotune.transpose(library.give(x))
    assert np.array_equal(library.take(turned), x.mT)
    assert np.dtype(dtype).name in str(turned.dtype)


SQUARE = integers(4, 4)
READ_ONLY = np.broadcast_to(SQUARE.copy(), (4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: autotune.matmul(SQUARE, integers(5, 4)), r"shapes \(4, 4\) and \(5, 4\)"),
        (lambda: autotune.matmul(integers(2, 4, 4), integers(3, 4, 4)), "cannot multiply"),
        (lambda: autotune.matmul(SQUARE, SQUARE.astype(float)), "b must be float32"),
        (lambda: autotune.matmul(SQUARE, SQUARE, dtype="bf16"), "a must be bfloat16"),
        (lambda: autotune.matmul(*[SQUARE.astype(complex)] * 2), "unknown dtype 'complex128'"),
        (lambda: autotune.matmul(*[SQUARE.astype(">f4")] * 2), "byte order"),
        (lambda: autotune.matmul(*[SQUARE.astype(ml_dtypes.float8_e4m3fn)] * 2), "a_scale"),
        (lambda: autotune.matmul([[1.0]], SQUARE), "a list is no array"),
        (lambda: autotune.matmul(SQUARE, None), "two arrays"),
        (lambda: autotune.matmul(integers(4, 0), integers(0, 4)), "empty dimension"),
        (lambda: autotune.matmul(SQUARE, SQUARE.copy(), SQUARE), "the output c overlaps a"),
        (lambda: autotune.matmul(SQUARE, SQUARE, integers(4, 5)), r"the shape \(4, 4\)"),
        (lambda: autotune.matmul(SQUARE, SQUARE, SQUARE.copy().T), "row-major"),
        (lambda: autotune.matmul(SQUARE, SQUARE, READ_ONLY), "writable"),
        (lambda: autotune.matmul(SQUARE, SQUARE, stream=7), "no current stream"),
        (lambda: autotune.linear(SQUARE, SQUARE, integers(5)), "the bias must"),
        (lambda: autotune.linear(SQUARE, SQUARE, None, "mish"), "unknown activation"),
        (lambda: autotune.transpose(integers(4)), "at least two"),
    ],
)
def test_bad_arguments_get_a_clear_error(call, message):
    with pytest.raises(AutotuneError, match=message):
        call()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weight": None}, "weight must be an array, not None"),
        ({"weight": ()}, "1 to 4 matrices, not 0"),
        ({"weight": [SQUARE] * 5}, "1 to 4 matrices, not 5"),
        ({"weight": (SQUARE, integers(4, 5))}, r"weight\[1\] as \[out, in\]"),
        ({"weight": (SQUARE, SQUARE[:0])}, r"weight\[1\] is empty"),
        ({"weight": (SQUARE, SQUARE.astype(float))}, r"weight\[1\] must be float32"),
        ({"weight": (SQUARE, SQUARE), "bias": SQUARE[0]}, r"bias must have the shape \(8,\)"),
        ({"weight": (SQUARE, SQUARE), "bias": (SQUARE[0],)}, "each of the 2 weights, not 1"),
        ({"weight": (SQUARE, SQUARE), "bias": (SQUARE[0], None)}, r"bias\[1\] must be an array"),
        ({"bias": (SQUARE[0], SQUARE[1])}, "a tuple is no array"),
        ({"weight": SQUARE[:3], "activation": "swiglu"}, "swiglu takes .* not 3"),
        ({"weight": (SQUARE, SQUARE[:2]), "activation": "geglu"}, "geglu takes .* not 4 and 2"),
        ({"activation": "swiglu", "residual": SQUARE}, r"residual must have the shape \(4, 2\)"),
        ({"norm_weight": SQUARE[0]}, "norm_weight needs eps"),
        ({"eps": 1e-5}, "needs norm_weight"),
        ({"norm_weight": SQUARE[0], "eps": -1}, "eps must be a finite number"),
        ({"norm_weight": SQUARE[0], "eps": "1e-5"}, "eps must be a finite number"),
        ({"norm_weight": SQUARE, "eps": 0}, r"norm_weight must have the shape \(4,\)"),
        ({"norm_weight": SQUARE[0], "eps": 0, "dtype": "int32"}, "rms_norm needs a floating"),
        ({"pre_activation": True}, "pre_activation needs an activation"),
        ({"out_dtype": "float16"}, "out_dtype must be float32 for float32, not float16"),
    ],
)
def test_linear_says_which_argument_is_wrong(given, message):
    with pytest.raises(AutotuneError, match=message):
        autotune.linear(**{"x": SQUARE, "weight": SQUARE, **given})


def test_load_takes_coefficients_and_updates_in_place(library):
    kernel = autotune.load("matmul", "24x40x32", epilogue="alpha+beta")
    a, b, c = integers(24, 32), integers(32, 40), integers(24, 40)
    for alpha, beta in ((2, 0.5), (-1.0, 0)):
        arrays = list(map(library.give, (a, b, c)))
        assert kernel(*arrays, alpha=alpha, beta=beta) is arrays[2]
        assert np.array_equal(library.take(arrays[2]), alpha * a @ b + beta * c)
    with pytest.raises(AutotuneError, match="takes a, b, c, alpha, beta"):
        kernel(*arrays, alpha=1)
    with pytest.raises(AutotuneError, match=r"b must be float32 of shape \(32, 40\)"):
        kernel(arrays[0], arrays[0], arrays[2], alpha=1, beta=1)


def test_a_users_operation_is_loaded_by_name_or_through_its_file(library):
    files = [shutil.copy(ROOT / "examples" / n, n) for n in ("reduction.py", "reduction.cu.j2")]
    autotune.tune(files[0], "1000", trials=1, db="t.db")
    x = integers(1234)
    other_length = autotune.load(files[0], "1234", db="t.db")
    assert library.take(other_length(x=library.give(x))) == x.sum()
    for file in files:
        Path(file).unlink()
    total = autotune.load("sum", "1000", db="t.db")(library.give(x[:1000]))
    assert library.take(total) == x[:1000].sum()
    with pytest.raises(NoResultError, match="no stored kernel serves 1234"):
        autotune.load("sum", "1234", db="t.db")


EVENS = """
import math, autotune as at
OP = at.Operation("evens", ("n",), ("float32",),
    lambda p: [at.Tensor("x", p.shape, p.dtype), at.Tensor("y", (HALF,), p.dtype, "out")],
    lambda p, x: {"y": 1.5 * x[::2]}, lambda p: at.Tolerance(absolute=1e-5),
    coefficients=lambda p: {"gain": 1.5})
def plan(p, config, device):
    launch = at.Launch("evens", (p.shape[0] // 20,), (10,), ("x", "y", "gain"))
    return at.Plan([at.Memset("y"), launch])
FAMILY = at.Family("f", "evens", "evens.cu.j2", plan, any_shape=ANY_SHAPE)
"""


@pytest.mark.parametrize(
    ("half", "any_shape"), [("math.ceil(p.shape[0] / 2)", True), ("p.shape[0] // 2", False)]
)
def test_a_family_that_cannot_or_does_not_offer_it_serves_only_tuned_shapes(half, any_shape):
    Path("evens.py").write_text(EVENS.replace("HALF", half).replace("ANY_SHAPE", str(any_shape)))
    Path("evens.cu.j2").write_text("""__global__ void evens(const float* x, float* y, float gain) {
        int i = blockIdx.x * 10 + threadIdx.x; y[i] = gain * x[2 * i]; }""")
    autotune.tune("evens.py", "40", "80", db="t.db")
    for op in ("evens.py", "evens"):
        x = integers(80)
        assert np.array_equal(autotune.load(op, "80", db="t.db")(x, gain=2), 2 * x[::2])
        with pytest.raises(NoResultError):
            autotune.load(op, "50", db="t.db")
        header = autotune.export(op, format="cuda", db="t.db")
        assert all(f"set_bytes(y, 0, {nbytes})" in header for nbytes in (80, 160))


def test_a_librarys_own_dtype_is_understood():
    assert np.array_equal(autotune.matmul(SQUARE, SQUARE, dtype=np.float32), SQUARE @ SQUARE)


def test_a_kernel_file_serves_only_its_own_shape():
    autotune.tune("matmul", "16x16x16", **TEXTBOOK_KERNEL, db="t.db")
    kernel, a = autotune.load("matmul", "16x16x16", db="t.db"), integers(16, 16)
    assert "textbook_matmul.cu TILE=8" in repr(kernel)
    assert np.array_equal(kernel(a, a), a @ a)
    assert "textbook" not in repr(autotune.load("matmul", "32x32x32", db="t.db"))


def test_after_warmup_no_call_compiles(monkeypatch):
    config = {"tile": 4, "pad": 0, "bounds_check": 0, "rows_per_thread": 1}
    store_winner("transpose", "8x8", "tiled", config, describe_cpu(), db="warm.db")
    assert autotune.warmup("transpose", db="warm.db") >= 3
    monkeypatch.setattr(CompilePool, "submit", None)
    for shape in ((8, 8), (12, 4), (5, 7)):
        assert np.array_equal(
            autotune.transpose(integers(*shape), db="warm.db"), integers(*shape).T
        )


def test_warmup_and_query_take_the_steps_of_a_fused_linear(monkeypatch):
    manner = {"layout": "nt", "epilogue": "swiglu+rms_norm+weights_8_8+constant_weight"}
    autotune.tune("matmul", "4x16x8", family="naive", trials=1, db="t.db", **manner)
    [answer] = autotune.query("matmul", "3x8x8", db="t.db", **manner).itertuples()
    assert answer.epilogue == "constant_weight+weights_1_1+rms_norm+swiglu"
    assert autotune.warmup("matmul", db="t.db", **manner) >= 1
    monkeypatch.setattr(CompilePool, "submit", None)
    steps = {"norm_weight": SQUARE[0], "eps": 1, "constant_weight": True}
    assert autotune.linear(SQUARE, (SQUARE, SQUARE), None, "swiglu", db="t.db", **steps).any()


def test_warmup_leaves_out_the_stored_types_that_cannot_take_the_steps(monkeypatch):
    config = {"block_x": 8, "block_y": 4}
    for dtype in ("float32", "int32"):
        store_winner("matmul", "8x8x8", "naive", config, describe_cpu(), dtype=dtype, db="t.db")
    monkeypatch.setattr(KernelCache, "compile", lambda *_: None)
    manner = {"epilogue": "rms_norm", "device": "cpu", "db": "t.db"}
    assert autotune.warmup(**manner) == autotune.warmup(dtype="float32", **manner) > 0
    with pytest.raises(AutotuneError, match="rms_norm needs a floating-point dtype"):
        autotune.warmup(dtype="int32", **manner)


def test_tuning_makes_later_calls_take_the_new_winner(monkeypatch):
    autotune.matmul(SQUARE, SQUARE, db="new.db")
    autotune.tune("matmul", "4x4x4", family="linear", trials=1, db="new.db")
    compiled, submit = [], CompilePool.submit
    monkeypatch.setattr(CompilePool, "submit", lambda *a: compiled.append(a[2]) or submit(*a))
    autotune.matmul(SQUARE, SQUARE, db="new.db")
    assert compiled == [("matmul_linear",)]


DEEP = (64, 65536)  # Its winner cuts K into slices, and so needs a workspace.


@gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_streams_and_threads_share_no_workspace(name):
    library = Library(name)
    pairs = [(integers(*DEEP) * scale, integers(*DEEP).T.copy()) for scale in (1, -2, 3, 4)]
    given = [list(map(library.give, pair)) for pair in pairs]
    streams = [library.module.cuda.Stream() for _ in pairs]
    import_module("cuda.bindings.driver").cuCtxSynchronize()

    def work(stream, arrays):
        with stream:
            products = [autotune.matmul(*arrays) for _ in range(100)]
        stream.synchronize()
        return products

    with ThreadPoolExecutor(len(pairs)) as threads:
        for pair, products in zip(pairs, threads.map(work, streams, given), strict=True):
            wanted = exact(*pair)
            assert all(np.array_equal(library.take(product), wanted) for product in products)


@gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_even_a_first_call_can_be_captured_in_a_graph(name):
    library, a, b = Library(name), integers(72, 40000), integers(40000, 56)
    arrays = [library.give(array) for array in (a * 0, b, integers(72, 56))]
    if name == "torch":
        graph = library.module.cuda.CUDAGraph()
        with library.module.cuda.graph(graph):
            autotune.matmul(*arrays)
        replay = graph.replay
    else:
        with library.module.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            autotune.matmul(*arrays)
            replay = stream.end_capture().launch
    assert np.array_equal(library.take(arrays[2]), integers(72, 56))
    for scale in (1, -3):
        arrays[0][...] = library.give(a * scale)
        replay()
        assert np.array_equal(library.take(arrays[2]), exact(a * scale, b))


@gpu
def test_a_capture_refuses_to_copy_a_cupy_array():
    library = Library("cupy")
    a, b, out = (library.give(integers(*shape)) for shape in ((8, 16), (8, 8), (8, 8)))
    with library.module.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(AutotuneError, match="in a graph capture"):
            autotune.matmul(a[:, ::2], b, out)
        stream.end_capture()


@gpu
@pytest.mark.parametrize("shape", [(256, 512, 384), (130, 259, 1001), (3, 1024, 2048)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "int32"])
def test_no_offset_makes_a_misaligned_access(shape, dtype):
    library, (m, n, k) = Library("torch"), shape
    element = autotune.DTYPES[dtype].numpy
    a, b = integers(m, k, dtype=element), integers(k, n, dtype=element)
    for offsets in ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 4, 2)):
        arrays = [
            library.give(np.append(x.flat[:at], x))[at:].view(x.shape)
            for x, at in zip((a, b, np.zeros((m, n), element)), offsets, strict=True)
        ]
        wanted = exact(a, b).astype(element).astype(np.float64)
        assert np.array_equal(library.take(autotune.matmul(*arrays)), wanted)


class Foreign:
    """Known only by its CUDA array interface. A NumPy array's memory stands in for a GPU's."""

    def __init__(self, array, **entries):
        own = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
        self.array, self.__cuda_array_interface__ = array, own | entries


@pytest.mark.parametrize(
    ("named", "given", "chosen", "others"),
    [
        ((70, 80, 90), None, 70, {80, 90}),
        ((None, 80, 2), 60, 60, {80, 2}),
        ((70, 70, None), None, 70, set()),
        ((1, None, 1), 0, 0, set()),
        ((70, 70, 0), None, 70, {1}),
    ],
)
def test_the_arrays_streams_are_awaited_and_then_wait(monkeypatch, named, given, chosen, others):
    out, events = np.zeros((4, 4), np.float32), []
    monkeypatch.setattr(arrays_module.Arrays, "_place", lambda *_: targets.CPU)
    monkeypatch.setattr(
        "autotune.runtime.prepared_call._PreparedCall._order",
        lambda _, first, then: events.append((first, then, out.any())),
    )
    arrays = [Foreign(x, stream=s) for x, s in zip((SQUARE, SQUARE, out), named, strict=True)]
    autotune.matmul(*arrays, stream=given)
    assert np.array_equal(out, SQUARE @ SQUARE)
    assert events == ([(others, {chosen}, False), ({chosen}, others, True)] if others else [])
    with pytest.raises(AutotuneError, match="stream must be"):
        autotune.matmul(*arrays, stream="default")


@gpu
@pytest.mark.parametrize("slow", ["a", "launch"])
def test_no_stream_of_an_array_overtakes_the_launch(slow):
    cupy = Library("cupy").module
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 4e8;); }',
        "spin",
    )
    streams = {name: cupy.cuda.Stream(non_blocking=True) for name in ("a", "b", "c", "launch")}
    a, b, c, seen = (cupy.zeros((64, 64), np.float32) for _ in range(4))
    given = [Foreign(x, stream=streams[n].ptr) for x, n in zip((a, b, c), "abc", strict=True)]
    # The first round loads every kernel, which makes all streams wait.
    for value in (1, 2):
        b.fill(3)
        cupy.cuda.Device().synchronize()
        with streams[slow]:
            spin((1,), (1,), ())
        with streams["a"]:
            a.fill(value)
        with ThreadPoolExecutor(1) as thread:  # It has no current context.
            thread.submit(autotune.matmul, *given, stream=streams["launch"].ptr).result()
        with streams["b"]:
            b.fill(7)
        with streams["c"]:
            seen[...] = c
        cupy.cuda.Device().synchronize()
        assert (seen.get() == 64 * 3 * value).all()


@gpu
def test_any_array_with_the_cuda_array_interface_will_do():
    library = Library("cupy")
    a, out = (Foreign(library.give(integers(8, 8))) for _ in range(2))
    with library.module.cuda.Stream(non_blocking=True) as stream:
        autotune.matmul(a, a, out, stream=stream.ptr)
    stream.synchronize()
    assert np.array_equal(library.take(out.array), integers(8, 8) @ integers(8, 8))
    with pytest.raises(AutotuneError, match="give the output"):
        autotune.matmul(a, a)
    with pytest.raises(AutotuneError, match="from one library"):
        autotune.matmul(a.array, integers(8, 8))
