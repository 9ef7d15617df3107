"""`bench --families` and `bench --transfers`."""

import csv

import numpy as np
import pytest
from helpers import tunable_and_problem

from autotune.core.errors import AutotuneError
from autotune.device.measurement.round_trip import check_managed, make_inputs, time_numpy


def test_each_family_that_can_serve_gets_one_row(cli, device, tmp_path):
    shape = ("transpose", "48x67", "--device", device)
    cli("run", *shape, "--family", "tiled", "--set", "tile=5", "--trials", 1)
    cli("run", *shape, "--family", "naive", "--set", "block_x=2", "--trials", 1)
    records = cli.json("bench", *shape, "--families", "-o", "families.csv")
    configs = {record["family"]: record["config"] for record in records}
    assert sorted(record["family"] for record in records) == [
        "naive",
        "packed",
        "realigned",
        "tiled",
    ]
    assert (configs["tiled"]["tile"], configs["naive"]["block_x"]) == (5, 2)
    times = [record["time_us"] for record in records]
    assert times == sorted(times, reverse=True)
    rows = csv.DictReader((tmp_path / "families.csv").read_text().splitlines())
    assert [row["family"] for row in rows] == list(configs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--families"], "takes an operation and a shape"),
        (["--transfers"], "needs a GPU"),
        (["--transfers", "--memory", "mapped"], "unknown memory"),
    ],
)
def test_bad_options_are_refused(cli, arguments, message):
    assert message in cli("bench", *arguments, "--device", "cpu", expect=2).stderr


def test_managed_memory_may_take_half_of_what_is_free():
    _, problem = tunable_and_problem("transpose", "8x8")
    check_managed(problem, 500, free_bytes=1000)
    with pytest.raises(AutotuneError, match="over half"):
        check_managed(problem, 501, free_bytes=1000)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "computed_as"),
    [
        ("matmul", "8x9x10", "float32", np.float32),
        ("matmul", "8x9x10", "float8_e4m3", np.float32),
        ("matmul", "8x9x10", "int8", np.int32),
        ("transpose", "8x9", "float16", np.float16),
    ],
)
def test_numpy_works_in_the_nearest_type_and_moves_the_data(op, shape, dtype, computed_as):
    tunable, problem = tunable_and_problem(op, shape, dtype, epilogue="gelu" * ("32" in dtype))
    inputs = make_inputs(tunable.operation, problem)
    [result] = time_numpy(tunable.operation, problem, inputs)[1].values()
    assert result.dtype == computed_as
    assert not any(np.shares_memory(result, given) for given in inputs.values())


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["pinned", "managed"])
@pytest.mark.parametrize(
    ("problem", "most"),
    [
        (["matmul", "128x256x512", "--epilogue", "beta+bias", "--family", "warp_tiled"], 1e-3),
        (["transpose", "256x512", "--dtype", "bfloat16"], 0),
    ],
)
def test_a_round_trip_brings_the_result_back(cli, memory, problem, most):
    cli("run", *problem, "--trials", 1)
    [record] = cli.json("bench", "--transfers", "--memory", memory)
    assert record["memory"] == memory
    assert record["max_difference"] <= most
    assert min(record["round_trip_us"], record["numpy_us"]) > 0
