import pytest

from autotune.core.errors import AutotuneError
from autotune.device import backends


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run matmul 0x4x4", "positive integers"),
        ("run matmul -4x4x4", "positive integers"),
        ("run matmul 4x-4x4", "positive integers"),
        ("run matmul 4x4.5x4", "positive integers"),
        ("run matmul 4x4", "matmul takes m x n x k"),
        ("run matmul 4,096x64x64", "write 4096 for one size"),
        ("run matmul 1,128x64x64", "write 1128 for one size, or '1;128' for a list"),
        ("run matmul 64x128,256,512x64", "or '128;256;512' for a list"),
        ("run matmul 1,,8x4x4", "in '1,,8', a size in shape is ''"),
        ("run matmul 8,16,32", "matmul takes m x n x k"),
        ("source matmul 1,8x4x4", "source takes one shape"),
        ("run matmul", "give a shape"),
        ("run transpose 1x3000000000", "no dimension may exceed"),
        ("run matmull 4x4x4", "did you mean 'matmul'?"),
        ("run matmul 4x4x4 --dtype flaot32", "did you mean 'float32'?"),
        ("run matmul 4x4x4 --dtype int16", "not int16"),
        ("run matmul 4x4x4 --batch 0", "bad batch"),
        ("run matmul 4x4x4 --epilogue bias+rleu", "did you mean 'relu'?"),
        ("run matmul 4x4x4 --epilogue relu,gelu", "only one of relu and gelu"),
        ("run matmul 4x4x4 --epilogue gelu --dtype int8", "gelu needs a floating-point"),
        ("run transpose 4x4 --epilogue relu", "transpose takes no epilogue"),
        ("run matmul 4x4x4 --layout nx", "known: nn, nt, tn, tt"),
        ("run matmul 4x4x4 --family tield", "did you mean 'tiled'?"),
        ("run matmul 4x4x4 --set tiel=4", "did you mean 'tile'?"),
        ("run matmul 4x4x4 --set tile", "NAME=VALUE"),
        ("run matmul 4x4x4 --set tile=0", "whole numbers from 1"),
        ("run matmul 4x4x4 --set tile=4;x", "whole numbers from 1"),
        ("run matmul 4x4x4 --trials 0", "trials must be above 0"),
        ("run matmul 4x4x4 --seconds nan", "seconds must be above 0"),
        ("run matmul 4x4x4 --sampler tpf", "did you mean 'tpe'?"),
        ("run matmul 4x4x4 --device tpu", "auto, cpu or cuda:N"),
        ("run matmul 4x4x4 4096x4096x4096 --device cpu", "too large for the CPU device"),
        (
            "run matmul 9x9x9 --set tile=4 --set bounds_check=0 --device cpu",
            "must divide the shape",
        ),
        ("run matmul 8x8x8 --family wgmma --dtype bf16 --device cpu", "needs a Hopper GPU"),
        ("query matmull", "did you mean 'matmul'?"),
        ("query --epilogue rleu", "did you mean 'relu'?"),
        ("export --format yaml", "known: json, csv"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, command, message):
    result = cli(*command.split(), expect=2)
    [line] = result.stderr.splitlines()
    assert message in line
    assert not result.stdout
    assert not cli.db.exists()


def test_no_match_is_exit_code_1(cli):
    assert cli.json("query", "matmul", expect=1) == []
    assert "no database" in cli("export", expect=1).stderr


def test_export_does_not_overwrite_a_database(cli):
    cli("run", "transpose", "4x4", "--trials", 1, "--device", "cpu")
    before = cli.db.read_bytes()
    assert "will not be overwritten" in cli("export", "-o", cli.db, expect=2).stderr
    assert cli.db.read_bytes() == before


def test_a_gpu_without_pycuda_is_an_error_with_the_install_command(monkeypatch):
    monkeypatch.setattr(backends, "has_driver", lambda: True)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.raises(AutotuneError, match="pip install pycuda"):
        backends.resolve_device("auto")


def test_a_problem_beyond_the_devices_memory_is_refused(cli, device):
    result = cli("run", "matmul", "2000000x2000000x2000000", "--device", device, expect=2)
    [line] = result.stderr.splitlines()
    assert "is too large" in line


def test_a_space_too_large_to_enumerate_is_refused(cli):
    values = ",".join(map(str, range(1, 1100)))
    sets = (f"--set=block_x={values}", f"--set=block_y={values}")
    [line] = cli("run", "matmul", "8x8x8", *sets, expect=2).stderr.splitlines()
    assert "1,207,801 combinations" in line
