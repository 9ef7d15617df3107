"""Half-working kernels, as users bring them: each is named, and the right one wins."""

import signal
from pathlib import Path

import pytest
from helpers import ROOT, processes_marked, wait_until

import autotune

FAULTY = """\
#define NOTHING 1
__global__ void transpose(float* in, float* out, int rows, int cols) {
  __shared__ float tile[FAULT == 14 ? 128 : 16][FAULT == 14 ? 128 : 16];
  const int x = threadIdx.x, y = threadIdx.y, count = rows * cols;
  const int row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  const bool first = row == 0 && col == 0;
  if (row < rows && col < cols) tile[y][x] = in[row * cols + col];
  __syncthreads();
  const int to_row = blockIdx.x * 16 + y, to_col = blockIdx.y * 16 + x;
  if (FAULT == NOTHING || (FAULT == 2 && to_row >= cols / 2)) return;
  if (to_row < cols && to_col < rows) out[to_row * rows + to_col] = tile[x][y];

  volatile float *source = in, *target = out;
  float sink = 0;
  if (FAULT == 3 && first) target[count] = 1;
  if (FAULT == 4 && first) target[-1] = 1;
  if (FAULT == 5 && first) sink = source[count];
  if (FAULT == 6 && first) sink = source[-1];
  if (FAULT == 7 && first) target[1 << 28] = 1;
  if (FAULT == 8 && first) sink = source[-(1 << 28)];
  if (FAULT == 9 && first) in[0] = 1;
  if (FAULT == 10) while (source[0] != 12345.0f) {}
  if (FAULT == 11) __trap();
#if FAULT == 12
  this does not compile;
#endif
}
"""
LAUNCH = {"args": "input,output,rows,cols", "block": "16,16", "grid": "cdiv(cols,16),cdiv(rows,16)"}
TIMEOUTS = {"cpu": 4, "cuda:0": 8}  # Ample for a sound variant to compile.
TEXTBOOK = ROOT / "examples/textbook_matmul.cu"
TEXTBOOK_LAUNCH = {"args": "a,b,c,m,n,k", "block": "TILE,TILE", "grid": "cdiv(n,TILE),cdiv(m,TILE)"}
TEXTBOOK_OPTIONS = [f"--{name}={value}" for name, value in TEXTBOOK_LAUNCH.items()]


def tune_faults(device, faults, **options):
    """Gives the winner's fault and each trial by its fault."""
    Path("faulty.cu").write_text(FAULTY)
    options = {**LAUNCH, "params": {"FAULT": faults}, "sampler": "exhaustive", **options}
    winners = autotune.tune(
        "transpose", "37x21", kernel="faulty.cu", device=device, db="t.db", **options
    )
    trials = autotune.query(all=True, db="t.db").to_dict("records")
    return winners["config"][0]["FAULT"], {trial["config"]["FAULT"]: trial for trial in trials}


def test_missing_output_is_caught_even_after_a_right_variant(device):
    tune_faults(device, [0])
    winner, trials = tune_faults(device, [1, 0, 2, 100, 101])
    assert winner in (0, 100, 101)
    assert trials[1]["status"] == trials[2]["status"] == "wrong_result"
    assert trials[1]["message"].startswith("output[0, 0] is nan (outputs start as NaN: never wri")
    assert "777 of 777 elements differ" in trials[1]["message"]
    assert trials[2]["message"].startswith("output[10, 0] is ")
    assert "407 of 777 elements differ" in trials[2]["message"]


def test_stray_accesses_are_caught_near_and_far(device):
    winner, trials = tune_faults(device, [3, 4, 5, 6, 7, 8, 9, 0])
    assert winner == 0
    assert [trials[fault]["status"] for fault in range(3, 9)] == ["out_of_bounds"] * 6
    assert "wrote 4 bytes past the end of output, first at byte 3108" in trials[3]["message"]
    assert trials[9]["status"] == "wrong_result"
    assert trials[9]["message"].startswith("changed its input: input[0, 0] is 1, expected ")


def test_variants_that_never_run_or_never_return(device, real_processes):
    winner, trials = tune_faults(device, [10, 11, 12, 14, 0], timeout=TIMEOUTS[device])
    assert winner == 0
    statuses = [trials[fault]["status"] for fault in (10, 11, 12, 14)]
    assert statuses == ["timeout", "crashed", "compile_error", "compile_error"]
    assert trials[12]["message"].startswith(("faulty.cu(25): error", "faulty.cu:25:"))
    assert "shared" in trials[14]["message"]
    wait_until(lambda: not processes_marked(real_processes), seconds=10)


def test_too_many_threads_or_too_much_dynamic_shared_memory(device):
    launch = {"block": "16,16,1+FAULT/200*7", "shared": "FAULT%2*300000"}
    winner, trials = tune_faults(device, [200, 101, 0], **launch)
    assert winner == 0
    assert trials[200]["status"] == trials[101]["status"] == "launch_error"
    assert "2048 threads" in trials[200]["message"]
    assert "shared memory" in trials[101]["message"]


def endless_compile():
    """A kernel file whose variant FAULT=13 makes the preprocessor expand 10^12 empty macros."""
    doubling = "".join(f"#define E{level + 1} {f'E{level} ' * 10}\n" for level in range(12))
    body = FAULTY.replace("#if FAULT == 12", "#if FAULT == 13\n  E12\n#endif\n#if FAULT == 12")
    Path("endless.cu").write_text(f"#define E0\n{doubling}{body}")
    options = [f"--{name}={value}" for name, value in LAUNCH.items()]
    return "run", "transpose", "37x21", "--kernel=endless.cu", "--set=FAULT=13,0", *options


def test_a_compile_that_never_ends(cli, device, real_processes):
    [winner] = cli.json(*endless_compile(), "--timeout", TIMEOUTS[device], "--device", device)
    assert winner["config"] == {"FAULT": 0}
    failed = cli.json("query", "--all")[-1]
    assert failed["status"] == "timeout"
    assert failed["message"] == f"still compiling after {TIMEOUTS[device]} s"
    wait_until(lambda: not processes_marked(real_processes), seconds=10)


def test_a_killed_run_takes_its_worker_and_compilers_with_it(cli, device, real_processes):
    process = cli.start(*endless_compile(), "--set=FAULT=10", "--timeout=500", "--device", device)
    wait_until(
        lambda: (
            len(autotune.query(all=True, db=cli.db)) or len(processes_marked(real_processes)) > 5
        )
    )
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not processes_marked(real_processes), seconds=10)


def test_the_textbook_kernel_wins_only_where_its_tile_divides_the_shape(cli, device):
    shape = "40x40x40" if device == "cpu" else "1000x1000x1000"
    run = ("run", "matmul", shape, "--kernel", TEXTBOOK, *TEXTBOOK_OPTIONS, "--device", device)
    result = cli(*run, "--set", "TILE=8,16,20,32")
    assert (
        "matmul(const float* A <- a, const float* B <- b, float* C <- c, int M <- m"
        in result.stderr
    )
    assert "Failures: 2 out_of_bounds" in result.stdout
    assert "textbook_matmul.cu TILE=32: out_of_bounds: wrote" in result.stdout
    assert cli.json("query")[0]["config"]["TILE"] in (8, 20)
    assert "no valid kernel" in cli(*run, "--set", "TILE=32", expect=1).stderr


@pytest.mark.parametrize("missing", [0, 1])
def test_a_missing_barrier(device, missing):
    parts = TEXTBOOK.read_text().split("__syncthreads();")
    barriers = ["if (!RACY) " * (index == missing) + "__syncthreads();" for index in range(2)]
    Path("racy.cu").write_text(parts[0] + barriers[0] + parts[1] + barriers[1] + parts[2])
    shape = "32x32x64" if device == "cpu" else "1024x1024x1024"
    options = {"params": {"TILE": 16, "RACY": [1, 0]}, "device": device, "db": "t.db"}
    autotune.tune("matmul", shape, kernel="racy.cu", **TEXTBOOK_LAUNCH, **options)
    trials = autotune.query(all=True, db="t.db")
    assert [config["RACY"] for config in trials["config"]] == [0, 1]
    assert trials["status"].tolist() == ["ok", "wrong_result"]


def test_the_sanitizer_sees_what_outputs_cannot(device):
    """On the GPU, a race between equal values; on the CPU, a discarded read of shared memory."""
    unseen = (
        "sink = ((volatile float*)tile)[256 + x];"
        if device == "cpu"
        else "((volatile float*)tile)[y * 16 + x] = tile[y][x];"
    )
    Path("subtle.cu").write_text(
        FAULTY.replace("#if FAULT == 12", f"if (FAULT == 20) {unseen}\n#if FAULT == 12")
    )
    options = {"kernel": "subtle.cu", **LAUNCH, "device": device, "db": "t.db"}
    assert len(autotune.tune("transpose", "32x32", params={"FAULT": 20}, **options)) == 1
    with pytest.raises(autotune.NoResultError):
        autotune.tune("transpose", "32x32", params={"FAULT": 20}, sanitize=True, **options)
    [trial] = autotune.query(all=True, db="t.db").to_dict("records")
    assert trial["message"].startswith("AddressSanitizer: " if device == "cpu" else "racecheck: ")
    assert "subtle.cu:24" in trial["message"]

    clean = autotune.tune("transpose", "32x32", params={"FAULT": [20, 0]}, sanitize=True, **options)
    assert clean["config"][0] == {"FAULT": 0}
    assert "verdict" not in clean["warning"][0]


def test_a_kernel_that_goes_wrong_only_later_is_caught_by_the_repeats(device):
    counted = "__device__ int launches;\n" + FAULTY.replace(
        "#if FAULT == 12", "if (first && ++launches == FAULT) out[0] = 0;\n#if FAULT == 12"
    ).replace("FAULT == 7 &&", "false &&")
    Path("late.cu").write_text(counted)
    options = {"kernel": "late.cu", **LAUNCH, "device": device, "db": "t.db"}
    with pytest.raises(autotune.NoResultError):
        autotune.tune("transpose", "16x16", params={"FAULT": 7}, **options)
    assert autotune.query(all=True, db="t.db")["status"].tolist() == ["wrong_result"]


@pytest.mark.gpu
def test_another_process_on_the_gpu_is_noted_with_the_result(cli):
    from autotune.device.session import DeviceSession

    with DeviceSession("cuda:0"):
        cli("run", "transpose", "64x64", "--trials", 1)
    assert "other processes" in cli.json("query")[0]["warning"]
