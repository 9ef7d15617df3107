"""`pack_int4` on layers that the libraries made: see `benchmarks/int4_packings.py`."""

import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT

from autotune.core.errors import AutotuneError
from autotune.runtime.int4 import Int4Weight, pack_int4

# Each one's group size once it is packed, and whether it has zero points.
LAYERS = {
    "auto-gptq": (32, True),
    "auto-gptq-short-last-group": (64, True),
    "auto-gptq-static-groups": (64, True),
    "gptqmodel-v1": (64, True),
    "gptqmodel-v1-symmetric": (128, False),
    "gptqmodel-v2": (128, True),
    "autoawq": (64, True),
    "compressed-tensors": (32, True),
    "compressed-tensors-by-row": (128, False),
}


def saved(layer):
    """Its tensors, its format, and the weight as its library dequantises it."""
    with np.load(ROOT / "tests/fixtures/int4-layers.npz") as file:
        tensors = {n.partition("/")[2]: file[n] for n in file if n.startswith(f"{layer}/")}
    return tensors, str(tensors.pop("format")), tensors.pop("dequantised")


def dequantised(weight):
    """By the documented layout, a column at a time."""
    levels = np.empty(weight.shape, np.int8)
    for word, i in np.ndindex(weight.packed.shape[1], 8):
        run, t = divmod(word, 4)
        levels[:, 32 * run + 8 * (i % 4) + 2 * t + i // 4] = weight.packed[:, word] >> 4 * i & 15
    groups = np.arange(weight.shape[1]) // weight.group_size
    zeros = 8 if weight.zero_point is None else weight.zero_point[groups].T
    return (levels - zeros) * weight.scale[groups].T


@pytest.mark.parametrize("layer", LAYERS)
def test_a_packed_layer_is_what_its_library_dequantises(layer):
    tensors, format, want = saved(layer)
    weight = pack_int4(tensors, format)
    assert (weight.group_size, weight.zero_point is not None) == LAYERS[layer]
    assert np.array_equal(dequantised(weight), want)
    for array, dtype in [(weight.packed, "int32"), (weight.scale, "float16")]:
        assert (array.dtype, array.flags.c_contiguous) == (dtype, True)
    assert all(np.array_equal(tensors[name], it) for name, it in saved(layer)[0].items())


def test_a_zero_point_of_0_survives_gptq_version_1():
    zero_point = pack_int4(*saved("gptqmodel-v1")[:2]).zero_point
    assert (zero_point.dtype, zero_point.min()) == (np.int8, 0)
    assert zero_point.max() < 16


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "library", ["cpu", *(pytest.param(it, marks=pytest.mark.gpu) for it in ("cuda", "cupy"))]
)
def test_other_arrays_stay_where_they_are(layer, library):
    tensors, format, _ = saved(layer)
    module = pytest.importorskip("cupy" if library == "cupy" else "torch")
    where = {} if library == "cupy" else {"device": library}
    given = {name: module.asarray(array, **where) for name, array in tensors.items()}
    ours, want, like = pack_int4(given, format), pack_int4(tensors, format), given.popitem()[1]
    for field in ("packed", "scale", "zero_point")[: 2 + LAYERS[layer][1]]:
        array, expected = getattr(ours, field), getattr(want, field)
        assert (type(array), array.device) == (type(like), like.device)
        assert str(array.dtype).removeprefix("torch.") == expected.dtype.name
        assert array.flags.c_contiguous if library == "cupy" else array.is_contiguous()
        assert array.tolist() == expected.tolist()


def test_the_layout_of_version_1():
    """Saved weights depend on it. The levels count from 0 to 15, and back down."""
    words = np.array([[0x76543210, 0xFEDCBA98, 0x89ABCDEF, 0x01234567]], np.uint32)
    tensors = {
        "weight_packed": words.view(np.int32),
        "weight_scale": np.ones((1, 1), ml_dtypes.bfloat16),
        "weight_shape": np.array([1, 32]),
    }
    weight = pack_int4(tensors, "compressed-tensors")
    assert (weight.version, weight.shape, weight.scale.dtype.name) == (1, (1, 32), "bfloat16")
    packed = weight.packed.view(np.uint32).tolist()
    assert packed == [[0x6E917F80, 0x4CB35DA2, 0x2AD53BC4, 0x08F719E6]]


def test_what_older_releases_wrote_is_read_too():
    tensors, format, want = saved("compressed-tensors")
    signed = pack_int4(tensors, format).zero_point.T - 8
    older = tensors | {"weight_zero_point": signed, "weight_g_idx": np.full(256, -1, np.int32)}
    assert np.array_equal(dequantised(pack_int4(older, format)), want)
    tensors, format, want = saved("auto-gptq")
    del tensors["g_idx"]
    assert np.array_equal(dequantised(pack_int4(tensors, format)), want)


def twice_as_wide(array):
    return np.hstack([array, array])


BAD_LAYERS = [
    ("auto-gptq-activation-order", {}, r"activation order \(desc_act.* g_idx has one"),
    ("auto-gptq", {"g_idx": lambda x: x // 2}, "g_idx has 4 groups, but the scales 8"),
    ("auto-gptq", {"g_idx": lambda x: x[1:]}, r"g_idx must have the shape \(256,\), not \(255,\)"),
    ("auto-gptq-short-last-group", {"g_idx": lambda x: None}, "lacks g_idx"),
    ("auto-gptq", {"qzeros": lambda x: None}, "has qweight, qzeros, scales; .* lacks qzeros"),
    ("auto-gptq", {"qzeros": twice_as_wide}, "4 bits, and these have 8"),
    ("auto-gptq", {"qzeros": lambda x: x[1:]}, r"qzeros must have the shape \(8, 4\)"),
    ("auto-gptq", {"qweight": lambda x: x[None]}, "qweight must be a matrix"),
    ("auto-gptq", {"qweight": lambda x: x.tolist()}, "CuPy or NumPy array, not a list"),
    ("auto-gptq", {"qweight": lambda x: x.view(np.int16)}, "qweight must be int32, not int16"),
    ("autoawq", {"scales": np.float32}, "scales must be float16 or bfloat16, not float32"),
    ("autoawq", {"qweight": lambda x: x[:, 1:]}, r"qweight must have the shape \(256, 4\)"),
    ("autoawq", {"qweight": lambda x: x[1:]}, "255 inputs do not divide into 4 groups"),
    ("autoawq", {"qweight": lambda x: x[:64]}, "multiples of 32, not 64 and 16"),
    ("compressed-tensors", {"weight_packed": twice_as_wide}, "4 bits, and these have 8"),
    ("compressed-tensors", {"weight_scale": lambda x: x[1:]}, r"shape \(32, 8\), not \(31, 8\)"),
    ("compressed-tensors", {"weight_zero_point": np.transpose}, r"shape \(4, 8\), not \(8, 4\)"),
    ("compressed-tensors", {"weight_g_idx": lambda x: np.arange(256) % 8}, "activation order"),
]


@pytest.mark.parametrize(("layer", "changes", "message"), BAD_LAYERS)
def test_a_bad_layer_gets_one_line(layer, changes, message):
    tensors, format, _ = saved(layer)
    tensors |= {name: change(tensors.get(name)) for name, change in changes.items()}
    with pytest.raises(AutotuneError, match=message) as refusal:
        pack_int4(tensors, format)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("layer", "format", "message"),
    [
        ("autoawq", "gptq", r"in this gptq layer qweight must have the shape \(256, 32\)"),
        ("auto-gptq", "awq", r"in this awq layer qweight must have the shape \(32, 4\)"),
        ("autoawq", "compressed-tensors", "lacks weight_packed"),
        ("autoawq", "compressed_tensors", "did you mean 'compressed-tensors'"),
    ],
)
def test_the_wrong_format_is_refused(layer, format, message):
    with pytest.raises(AutotuneError, match=message):
        pack_int4(saved(layer)[0], format)


def test_arrays_of_two_libraries_are_refused():
    tensors, format, _ = saved("autoawq")
    tensors["scales"] = pytest.importorskip("torch").asarray(tensors["scales"])
    with pytest.raises(AutotuneError, match="scales must be a numpy array on cpu, as qweight is"):
        pack_int4(tensors, format)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 1, not 2"),
        ({"packed": np.zeros((8, 6), np.int32)}, "K a multiple of 32"),
        ({"packed": None}, r"packed must be \[N, K/8\]"),
        ({"scale": np.ones((8, 2), np.float16)}, r"must be \(1, 8\) or \(2, 8\), not \(8, 2\)"),
        ({"zero_point": np.ones((1, 8), np.int8)}, r"zero_point must be \(2, 8\), not \(1, 8\)"),
    ],
)
def test_an_inconsistent_weight_cannot_be_made(change, message):
    weight = Int4Weight(np.zeros((8, 8), np.int32), np.ones((2, 8), np.float16))
    with pytest.raises(AutotuneError, match=message):
        replace(weight, **change)


def test_a_saved_weight_has_its_version_checked():
    tensors, format, want = saved("autoawq")
    weight = pack_int4(tensors, format)
    assert np.array_equal(dequantised(pickle.loads(pickle.dumps(weight))), want)
    object.__setattr__(weight, "version", 2)
    with pytest.raises(AutotuneError, match="version 1, not 2"):
        pickle.loads(pickle.dumps(weight))
