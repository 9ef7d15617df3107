"""Gates, several weights, the norm and constant weights, in the families before Hopper's."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest
from helpers import (
    assert_all_pass,
    assert_all_soak,
    assert_sample_passes,
    built_in_variant,
    family_of,
    tunable_and_problem,
)

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces, narrow
from autotune.core.device import H100
from autotune.core.family import make_plan
from autotune.core.plan import IllegalConfigError
from autotune.core.strides import Strides
from autotune.core.symbolic import symbols_in

MERGED_GATE = "rms_norm+column_scale+bias+pre_activation+swiglu+residual"
SEPARATE_GATE = "constant_weight+weights_1_1+bias+geglu"
SEVERAL = "constant_weight+weights_3_1_2+rms_norm+bias+pre_activation+relu"
FAMILIES = ["naive", "linear", "tiled", "register_tiled", "warp_tiled", "few_rows", "mma"]
ONE_ROW = {"block_m": 1, "block_n": 4, "threads": 128, "loads": 8}


@pytest.mark.parametrize(
    ("epilogue", "layout"), [(MERGED_GATE, "nn"), (SEPARATE_GATE, "nt"), (SEVERAL, "tn")]
)
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_takes_gates_weights_and_the_norm(session, name, epilogue, layout):
    """No part is a whole number of tiles wide."""
    if session.device.is_cpu and name == "mma":
        pytest.skip("the CPU device has no tensor cores")
    dtype = "float32" if name == "warp_tiled" else "bfloat16"
    shape = "8x144x72" if name == "few_rows" else "40x144x72"
    _, problem = tunable_and_problem("matmul", shape, dtype, layout, 2, epilogue)
    [space] = legal_spaces([family_of("matmul", name)], problem, session.device)
    configs = random.Random(name).sample(space.configs, 1 if session.device.is_cpu else 6)
    assert_all_soak(session, problem, space.family, configs)


@pytest.mark.parametrize("epilogue", [MERGED_GATE, SEPARATE_GATE, SEVERAL])
@pytest.mark.parametrize("name", ["register_tiled", "warp_tiled", "mma"])
def test_slices_of_k_take_them(session, name, epilogue):
    if session.device.is_cpu and name == "mma":
        pytest.skip("the CPU device has no tensor cores")
    tunable, problem = tunable_and_problem("matmul", "20x144x136", "tf32", "nt", 2, epilogue)
    many_sms = replace(session.device, sm_count=H100.sm_count)
    [space] = legal_spaces(narrow(tunable.families, [name], {"split_k": [2]}), problem, many_sms)
    config = random.Random(epilogue).choice(space.configs)
    assert_all_pass(session, tunable, problem, space.family, [config], many_sms)


@pytest.mark.parametrize("epilogue", [MERGED_GATE, SEPARATE_GATE, SEVERAL])
@pytest.mark.parametrize("layout", ["nn", "tt"])
def test_the_last_fallback_takes_any_alignment_and_strides(session, layout, epilogue):
    tunable, dense = tunable_and_problem("matmul", "5x42x11", "float16", layout, 2, epilogue)
    matrices = [t for t in tunable.operation.tensors(dense) if t.name in tunable.operation.strided]
    strides = {t.name: Strides(3001 + i, 43 + 2 * i) for i, t in enumerate(matrices)}
    family = family_of("matmul", "register_tiled")
    assert_all_soak(session, replace(dense, strides=strides), family, family.fallbacks[-1:])


@pytest.mark.parametrize("dtype", load_tunable("matmul").operation.dtypes)
def test_the_last_fallback_asks_nothing_of_addresses_or_strides(dtype):
    family, operation = family_of("matmul", "register_tiled"), load_tunable("matmul").operation
    several = "weights_3_1_2+bias+pre_activation+relu"
    for epilogue in [several, SEPARATE_GATE][: 1 if "int" in dtype else 2]:
        problem = operation.symbolic(operation.problem("1x6x1", dtype, "nt", 2, epilogue))
        plan = make_variant(family, problem, family.fallbacks[-1], H100).plan
        assert symbols_in(*(guard.condition for guard in plan.guards)) <= {"m", "n", "batch"}
        assert plan.holds_for({"m": 1, "n": 6, "batch": 2})


@pytest.mark.parametrize("epilogue", [MERGED_GATE, SEPARATE_GATE, SEVERAL])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_traced_plan_launches_as_that_of_the_shape(name, epilogue):
    tunable, problem = tunable_and_problem("matmul", "8x144x520", "tf32", "nn", 3, epilogue)
    family, operation = family_of("matmul", name), tunable.operation
    sizes, traced = operation.sizes(problem), operation.symbolic(problem)
    sizes |= operation.signature(traced).stride_values(sizes)
    compared = 0
    for config in family.starts:
        with suppress(IllegalConfigError):
            plan = make_plan(family, problem, config, H100)
            assert (
                make_plan(family, traced, config, H100).substituted(sizes, {}).launches_like(plan)
            )
            compared += 1
    assert compared


@pytest.mark.parametrize("name", FAMILIES)
def test_only_the_norm_may_add_a_launch(name):
    family = family_of("matmul", name)
    for epilogue, launches in [(SEPARATE_GATE, 1), (SEVERAL, 1 if name == "few_rows" else 2)]:
        _, problem = tunable_and_problem("matmul", "8x768x512", "tf32", "nt", 1, epilogue)
        [space] = legal_spaces([family], problem, H100)
        start = next(c for c in family.starts if c in space.configs and not c.get("split_k"))
        plan = make_variant(family, problem, start, H100).plan
        assert (len(plan.steps), len(plan.workspaces)) == (launches, launches - 1)


@pytest.mark.parametrize(
    ("name", "config", "dtype"),
    [
        ("few_rows", {**ONE_ROW, "block_n": 32}, "bfloat16"),
        ("mma", family_of("matmul", "mma").fallbacks[0], "bfloat16"),
    ],
)
def test_a_vector_may_not_hold_gates_and_ups(name, config, dtype):
    """The rows of B and of C are both multiples of 16 bytes, but the ups begin at byte 24."""
    with pytest.raises(IllegalConfigError, match="columns must be a multiple of 8"):
        built_in_variant("matmul", "1x24x64", name, config, dtype, epilogue="swiglu+float32_output")


@pytest.mark.parametrize(
    ("shape", "epilogue"),
    [
        ("1x50x1096", "residual"),
        ("1x44x4104", "rms_norm+swiglu"),
        ("3x44x40", "weights_1_1+rms_norm+swiglu"),
        ("2x54x1032", "weights_4_1_1+rms_norm"),
    ],
)
def test_few_rows_loads_constant_weights_early(session, shape, epilogue):
    """As for Hopper, but on two SMs, so that blocks prefetch for later ones."""
    steps = f"constant_weight+{epilogue}"
    tunable, problem = tunable_and_problem("matmul", shape, "bfloat16", "nt", 1, steps)
    family, device = family_of("matmul", "few_rows"), replace(H100, sm_count=2)
    early = {"early_release": 1, "evict_first": 1}
    configs = [
        {**ONE_ROW, **early, "thread_n": 4, "prefetch_kib": 192},
        {**ONE_ROW, **early, "thread_n": 2, "prefetch_kib": 32, "block_m": 2},
    ]
    if not session.device.is_cpu and session.device.generation < 90:
        pytest.skip("starting early needs Hopper")
    assert_all_pass(session, tunable, problem, family, configs, device)


@pytest.mark.parametrize("parameter", ["thread_n", "early_release", "evict_first", "prefetch_kib"])
@pytest.mark.parametrize("epilogue", ["", "rms_norm+swiglu"])
def test_few_rows_starts_early_only_on_a_promise(parameter, epilogue):
    config = {**ONE_ROW, parameter: family_of("matmul", "few_rows").space[parameter][1]}
    with pytest.raises(IllegalConfigError, match=f"{parameter} needs constant_weight"):
        built_in_variant("matmul", "1x64x64", "few_rows", config, layout="nt", epilogue=epilogue)


@pytest.mark.parametrize("name", ["register_tiled", "few_rows", "mma"])
def test_a_family_leaves_its_sums_in_float32(session, name):
    if session.device.is_cpu and name == "mma":
        pytest.skip("the CPU device has no tensor cores")
    manner = ("nt", 1, "rms_norm+bias+pre_activation+swiglu+float32_output")
    _, problem = tunable_and_problem("matmul", "7x80x72", "float16", *manner)
    assert_sample_passes(session, random.Random(name), family_of("matmul", name), problem, 1)
