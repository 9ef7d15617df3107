import contextlib
import csv
import itertools
import json
import math
import random
from dataclasses import replace

import pytest
from helpers import ROOT, family_of, tunable_and_problem

from autotune.codegen.catalog import built_in_operations, load_tunable
from autotune.codegen.space import legal_spaces, narrow
from autotune.core.device import H100
from autotune.core.errors import AutotuneError
from autotune.core.family import make_plan
from autotune.core.plan import IllegalConfigError, Plan
from autotune.core.problem import Kind
from autotune.core.symbolic import evaluate, from_data
from autotune.runtime.kernel_cache import KernelCache

BUILT_IN = [(op, f.name) for op in built_in_operations() for f in load_tunable(op).families]


def with_values(plan, values):
    """The plan without its guards, as plain data, with each expression evaluated."""

    def substitute(fields):
        return evaluate(from_data(fields["tree"]), values) if "tree" in fields else fields

    return {**json.loads(plan.to_json(), object_hook=substitute), "guards": None}


FUSED = [
    *("constant_weight+rms_norm+swiglu", "constant_weight+residual", "weights_3_1+rms_norm+bias"),
    *("blockwise", "blockwise+swiglu", "weights_3_1+int4_64+zero_points", "row_scale+bias"),
]


def problems_of(operation, *manners):
    for manner in manners:
        with contextlib.suppress(AutotuneError):  # As for a gate on an odd N.
            yield operation.problem(*manner)


@pytest.mark.parametrize(("op", "name"), BUILT_IN)
def test_a_traced_plan_equals_the_plan_for_each_shape(op, name):
    rng, family, operation = random.Random(2), family_of(op, name), load_tunable(op).operation
    legal = 0
    for _ in range(100_000):
        if legal == 20:
            break
        shape = [rng.choice([1, 7, 64, 128, 1000, 4096, 4099]) for _ in operation.dims]
        manner = [rng.choice(options) for options in (operation.dtypes, operation.layouts, [1, 3])]
        fused = (shape, *manner, rng.choice(FUSED) if rng.random() < 0.7 else "")
        if not (problem := next(problems_of(operation, fused, (shape, *manner)), None)):
            continue
        config = {parameter: rng.choice(values) for parameter, values in family.space.items()}
        start = family.completed(rng.choice(family.starts))  # Few random configs are legal.
        config |= {name: usual for name, usual in start.items() if rng.random() < 0.6}
        values = operation.sizes(problem)
        values |= {f"{tensor.name}_address": 256 for tensor in operation.tensors(problem)}
        values |= operation.signature(operation.symbolic(problem)).stride_values(values)
        try:
            traced = make_plan(family, operation.symbolic(problem), config, H100)
        except IllegalConfigError:
            traced = None
        if traced and all(evaluate(guard.condition, values) for guard in traced.guards):
            revived = Plan.from_json(traced.to_json())
            concrete = make_plan(family, problem, config, H100)
            assert with_values(revived, values) == with_values(concrete, values)
            legal += 1
        else:
            with pytest.raises(IllegalConfigError):
                make_plan(family, problem, config, H100)
    assert legal == 20


@pytest.mark.parametrize(("op", "name"), BUILT_IN)
def test_every_start_is_in_the_space_and_legal_somewhere(op, name):
    family = family_of(op, name)
    operation = load_tunable(op).operation
    shapes = itertools.product([4, 16, 512, 4095, 4096], repeat=len(operation.dims))
    manners = itertools.product(shapes, operation.dtypes, operation.layouts, [1], ["", "blockwise"])
    problems = list(problems_of(operation, *manners))
    problems += [replace(p, epilogue=step) for p in problems for step in operation.chained_steps]

    def is_legal(config, problem):
        with contextlib.suppress(IllegalConfigError):
            return make_plan(family, problem, config, H100)

    assert family.starts
    for start in family.starts:
        assert all(start[parameter] in values for parameter, values in family.space.items())
        assert any(is_legal(start, problem) for problem in problems), start


def test_vector_loads_guard_the_pointers_alignment():
    _, problem = tunable_and_problem("matmul", "256x256x256")
    family = family_of("matmul", "register_tiled")
    plan = make_plan(family, problem, family.starts[0], H100)
    assert (plan.alignment("b", most=256), plan.alignment("other", most=256)) == (16, 1)
    guards = plan.guards
    aligned = {"a_address": 256, "b_address": 512, "c_address": 1040}
    assert all(evaluate(guard.condition, aligned) for guard in guards)
    assert not all(evaluate(guard.condition, aligned | {"b_address": 516}) for guard in guards)


def test_unchecked_tiles_are_legal_only_where_they_divide_the_shape():
    tunable, problem = tunable_and_problem("matmul", "42x21x63")
    [space] = legal_spaces(narrow(tunable.families, ["tiled"], {"pad": [0]}), problem, H100)
    assert [c["tile"] for c in space.configs if c["bounds_check"]] == list(range(2, 33))
    assert [c["tile"] for c in space.configs if not c["bounds_check"]] == [3, 7, 21]


def test_other_families_serve_16_bit_shapes_that_wgmma_cannot_take():
    tunable, problem = tunable_and_problem("matmul", "630x840x1001", "bfloat16")
    names = {space.family.name for space in legal_spaces(tunable.families, problem, H100)}
    assert names >= {"naive", "linear", "tiled", "register_tiled", "wgmma_repacked"}
    assert not names & {"few_rows", "warp_tiled", "mma", "wgmma", "wgmma_split_k", "wgmma_planes"}
    with pytest.raises(AutotuneError, match="no config is legal"):
        legal_spaces([family_of("matmul", "wgmma")], problem, H100)


def test_setting_a_parameter_leaves_out_the_families_that_lack_it():
    [family] = narrow(load_tunable("matmul").families, [], {"tile": [7, 7, 40]})
    assert (family.name, family.space["tile"]) == ("tiled", [7, 40])


@pytest.mark.parametrize(("name", "dtype"), [("warp_tiled", "float32"), ("wgmma_planes", "int32")])
def test_listing_skips_only_what_is_illegal(name, dtype):
    family, (_, problem) = (
        family_of("matmul", name),
        tunable_and_problem("matmul", "9x65x64", dtype),
    )
    one_by_one = []
    for values in itertools.product(*family.space.values()):
        with contextlib.suppress(IllegalConfigError):
            make_plan(family, problem, config := dict(zip(family.space, values, strict=True)), H100)
            one_by_one.append(config)
    assert legal_spaces([family], problem, H100)[0].configs == one_by_one


def test_every_config_of_an_earlier_space_is_still_legal_and_ran():
    rows = list(csv.DictReader((ROOT / "results/space-wgmma-h100.csv").read_text().splitlines()))
    assert all(row.pop("time_ms") for row in rows)
    _, problem = tunable_and_problem("matmul", "1536x2304x768", "bfloat16", "nt")
    family = family_of("matmul", "wgmma")
    for row in rows:
        config = family.completed({name: int(value) for name, value in row.items()})
        plan = make_plan(family, problem, config, H100)
        meaning = plan.constants["stages"], plan.constants["swapped"], plan.steps[0].starts_early
        assert meaning == (config["stages"], config["block_m"] < 64, True)


def test_the_released_lists_of_values_can_still_be_set():
    released = {"stages": [3, 4, 5, 6, 8, 12], "group": [1, 8, 16]}
    for values in (released, {"stages": list(range(2, 17))}):
        assert "wgmma" in [
            family.name for family in narrow(load_tunable("matmul").families, [], values)
        ]


def test_a_value_leaves_out_the_families_that_cannot_take_it_unless_they_are_named():
    families = load_tunable("matmul").families
    names = {family.name for family in narrow(families, [], {"stages": [0]})}
    assert names == {"wgmma", "wgmma_one_tile", "wgmma_split_k", "wgmma_stream_k"}
    with pytest.raises(AutotuneError, match="whole numbers from 1"):
        narrow(families, ["wgmma", "mma"], {"stages": [0]})


@pytest.mark.parametrize("sm_count", [1, 2, 8])
def test_a_gpu_with_few_sms_gets_a_kernel_whose_cluster_fits(sm_count):
    device, kind = replace(H100, sm_count=sm_count), Kind("matmul", "bfloat16", "nt", False, "")
    choice = KernelCache("matmul", None).kernels(device, kind).decide((176, 1824, 16, 1), {}).choice
    assert math.prod(v for name, v in choice.config.items() if "cluster" in name) <= sm_count
