import time
from pathlib import Path

import pytest
from helpers import ROOT, TEXTBOOK_KERNEL, tunable_and_problem

import autotune
from autotune import AutotuneError
from autotune.tuner import run
from autotune.tuner.workloads import workload as workload_module
from autotune.tuner.workloads.writer import format_workload

HEADER = "op,m,n,k,dtype\n"
CLEAN = HEADER + "matmul,24,2048,40,bfloat16\ntranspose,30,50,,float32\n"
GEMM = "GemmTunableOp_float_NN,nn_6_5_7_ld_6_7_6\n"
SCALED = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_32_16_64_ld_64_64_32"


def written(text):
    path = Path("work.csv")
    path.write_bytes(text.encode())
    return path


def read(text, *op, **options):
    """Each problem in words, without the fields that have their usual values."""
    problems = autotune.tune(*op, workload=written(text), dry_run=True, **options)
    problems["shape"] = ["x".join(map(str, shape)) for shape in problems["shape"]]
    rows = problems.itertuples(index=False)
    return [" ".join(str(cell) for cell in row if cell not in ("nn", 1, "")) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        '"Tiny" model\n' + CLEAN,
        CLEAN.upper().replace(",", "\t"),
        CLEAN.replace(",", " | ").replace("\n", "\r"),
        "\ufeffMy model;;\r\n;;\r\nOp;M;N;K;Data type\r\nMatMul; 24 ;2 048;40,0;BF16\r\n\r\n"
        "# the head\r\nTranspose;30;50;n/a;float\r\n",
        ",op,m,n,k,dtype\n0,matmul,24.0,2.048e3,40.0,torch.bfloat16\n1,transpose,30.0,50.0,,\n",
        "dtype,shape,group,op\nbf16,24X2048X40,a,matmul\nfp32,30 x 50,b,transpose\n",
        'op,shape,dtype\nmatmul,"(24, 2048, 40)",bf16\ntranspose,"[30,50]"\n',
        "m,n,k,rows,cols,dtype\n24,2048,40,,,bf16\n,,,30,50\n",
    ],
)
def test_every_spelling_reads_like_the_clean_file(text):
    assert read(text) == ["matmul 24x2048x40 bfloat16", "transpose 30x50 float32"]


def test_options_fill_empty_cells_where_the_operation_takes_them():
    text = (
        "op,m,n,k,dtype,layout,batch,epilogue,bias\n,2,3,4\n,2,3,4,int8,TN,1,none\n"
        ",2,3,5,,,,,true\ntranspose,2,3\n"
    )
    assert read(text, "matmul", dtype="half", layout="nt", batch=2, epilogue="relu") == [
        "matmul 2x3x4 float16 nt 2 relu",
        "matmul 2x3x4 int8 tn",
        "matmul 2x3x5 float16 nt 2 bias+relu",
        "transpose 2x3 float16 2",
    ]


def test_repeated_rows_add_their_counts_up(cli):
    text = "m,n,k,Count\n2,3,4,30\n5,6,7,\n2,3,4,2.0\n8,8,8,1 000\n2,3,4\n"
    assert cli("run", "--workload", written(text), "--dry-run").stdout.splitlines() == [
        "matmul 2x3x4 float32 count 33",
        "matmul 5x6x7 float32",
        "matmul 8x8x8 float32 count 1000",
    ]
    assert read(text, "matmul", **TEXTBOOK_KERNEL)[0] == "matmul 2x3x4 float32 33"
    assert read(CLEAN + CLEAN) == ["matmul 24x2048x40 bfloat16 2", "transpose 30x50 float32 2"]


@pytest.mark.parametrize("count", ["0", "-3", "2.5", "often", '"1,024"', '"1,8"', "3000000000"])
def test_a_bad_count_is_refused(count):
    with pytest.raises(AutotuneError, match="line 2: count is '"):
        read(f"m,n,k,count\n2,3,4,{count}")


def test_repeats_in_an_export_or_a_recording_are_not_calls():
    header, row, *_ = (ROOT / "results/winners-h100.csv").read_text().splitlines(keepends=True)
    assert read(header + row * 3) == read(header + row)
    assert read(GEMM * 3) == ["matmul 5x6x7 float32"]


def test_a_written_workload_reads_back_whatever_the_options():
    fused = ("bf16", "nt", 1, "weights_64_16_16+rms_norm+bias")
    counts = {
        tunable_and_problem("matmul", "16x96x64", *fused)[1]: 32,
        tunable_and_problem("matmul", "1x128x256", batch=3)[1]: 1,
        tunable_and_problem("transpose", "30x50", "half")[1]: 1024,
    }
    assert read(format_workload(counts), dtype="int8", layout="tt", batch=9, epilogue="relu") == [
        "matmul 16x96x64 bfloat16 nt weights_4_1_1+rms_norm+bias 32",
        "matmul 1x128x256 float32 3",
        "transpose 30x50 float16 1024",
    ]
    with pytest.raises(AutotuneError, match=r"matmul 16x96x64 .*: count is '0'"):
        format_workload(dict.fromkeys(counts, 0))


def test_the_projects_own_tables_are_workloads():
    for table in ("shapes.csv", "winners-h100.csv"):
        text = (ROOT / "results" / table).read_text()
        assert len(read(text)) == len(text.splitlines()) - 1


def test_a_recording_is_read_as_row_major_problems():
    text = (
        "Validator,PT_VERSION,2.13.0\n"
        "GemmTunableOp_Half_TN,tn_48_16_32_ld_32_32_48,Gemm_Cublaslt_3,0.01\n"
        "GemmTunableOp_Half_TN,tn_48_16_32\n"
        "GemmTunableOp_tf32_NT,nt_48_16_32_ld_48_16_48,Default,0.02,{ M: 48, N: 16 }\n"
        "GemmAndBiasTunableOp_BFloat16_TN,tn_8_9_10_ld_10_10_8\n"
        "GemmStridedBatchedTunableOp_double_NN,nn_6_5_7_B_3_ld_6_7_6\n"
        f"{GEMM}{SCALED}_rw_0_bias_None\n{SCALED}_rw_0_bias_BFloat16\n"
    )
    assert read(text, dtype="int8", epilogue="relu", batch=9) == [
        "matmul 16x48x32 float16 nt",
        "matmul 16x48x32 tf32 tn",
        "matmul 9x8x10 bfloat16 nt bias",
        "matmul 5x6x7 float64 3",
        "matmul 5x6x7 float32",
        "matmul 16x32x64 float8_e4m3 nt",
        "matmul 16x32x64 float8_e4m3 nt bias",
    ]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (HEADER + "conv2d,1,2,3,fp32\nmatmul,5,6,7", "line 2: skipped: .* operation 'conv2d'"),
        (HEADER + "mine.py,1,2,3,fp32\nmatmul,5,6,7", "line 2: skipped: .* operation 'mine.py'"),
        (HEADER + "matmul,5,6,7\n" + "matmul,1,2,3,complex64\n" * 2, "lines 3, 4: skipped"),
        (HEADER + "matmul,5,6,7\nmatmul,1,2,3,int16", "line 3: skipped: matmul has no int16"),
        (GEMM + GEMM.replace("float", "c10::complex<float>"), "line 2: skipped: .*complex"),
        (GEMM + SCALED + "_rw_1_bias_None", "line 2: skipped: .* each row"),
        (GEMM + SCALED.replace("e4m3fn", "e5m2", 1), "line 2: skipped: .*e5m2"),
        (GEMM.replace("6_7_6", "6_21_6"), "line 1: rows are padded or strided"),
    ],
)
def test_what_is_left_out_or_changed_is_said(text, notice):
    with pytest.warns(UserWarning, match=notice):
        assert read(text) == ["matmul 5x6x7 float32"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\nmatmul,0,2,3", "line 5: m is '0'"),
        (CLEAN + "matmul,1,2.5,3", "line 4: n is '2.5'"),
        (CLEAN + "matmul,1.024,2,3", "line 4: m is '1.024', which could be"),
        (CLEAN + "matmul,64.000,2,3", "line 4: m is '64.000', which could be"),
        (CLEAN + 'matmul,"1,024",2,3', "line 4: m is '1,024', which could be"),
        (CLEAN + "matmul,1,024,2,3,fp32", "line 4: there are 6 cells under 5 columns"),
        (CLEAN + "matmul,1,024,2,3", "line 4: unknown dtype '3'"),
        (CLEAN + "matmul,1.02E+03,2,3", "line 4: .* may be rounded"),
        (CLEAN + "matmul,1,2", "line 4: k is missing"),
        (CLEAN + "transpose,1,2,3", "line 4: k is '3', but transpose takes rows x cols"),
        (CLEAN + "matmul,1,2,3,flaot32", "line 4: .* did you mean 'float32'"),
        (CLEAN + '"matmul,1,2,3\nmatmul,4,5,6', "line 4: check its quotes"),
        ("m,n,k\n1,2,3\n#REF!,2,3", "line 3: m is '#REF!'"),
        ("m,n\n1,2", "line 2: no operation is named"),
        ("op,m,n,M\n", "line 1: there are two columns named m"),
        ("op,shape,m,n\ntranspose,2x3,3,2", "line 2: shape is 2x3, but"),
        (GEMM + GEMM[:29], "line 2: .* is not a call"),
        (GEMM + GEMM.replace("NN", "TN"), "line 2: .* does not go with"),
        ("Gemm,nn_6_5_7\n" + GEMM, "line 1: .* is not a call"),
        (HEADER, "has no problem to tune"),
        (HEADER + "softmax,1,2", "has no problem to tune; .* line 2: skipped"),
        ("", "has no header"),
    ],
)
def test_a_bad_file_is_refused_by_line(text, message):
    with pytest.raises(AutotuneError, match=message):
        read(text)


def test_files_past_the_limits_are_refused(monkeypatch):
    with pytest.raises(AutotuneError, match="larger than 4 MiB"):
        read(CLEAN + "\n" * workload_module.MAX_FILE_BYTES)
    monkeypatch.setattr(workload_module, "MAX_PROBLEMS", 1)
    with pytest.raises(AutotuneError, match="more than 1 distinct problems"):
        read(CLEAN)


def test_families_and_kernels_apply_to_their_own_operation():
    text = CLEAN.replace("bfloat16", "float32")
    for options in ({"family": "linear"}, TEXTBOOK_KERNEL):
        with pytest.warns(UserWarning, match="line 3: skipped"):
            assert read(text, "matmul", **options) == ["matmul 24x2048x40 float32"]
    with pytest.raises(AutotuneError, match="several operations"):
        read(text, **TEXTBOOK_KERNEL)
    with pytest.raises(AutotuneError, match="did you mean 'tiled'"):
        read(text, family=["naive", "tield"])


def test_a_family_file_adds_its_operation():
    problems = read("shape\n1000\n", ROOT / "examples/reduction.py")
    assert [problem.split()[1:] for problem in problems] == [["1000", "float32"]]


def test_a_dry_run_needs_no_device_and_writes_nothing(cli):
    arguments = ("matmul", "9000X8000.0x7000", "--dtype", "bf16", "--device", "cuda:99")
    assert cli.json("run", *arguments, "--dry-run") == [
        {
            "op": "matmul",
            "shape": [9000, 8000, 7000],
            "dtype": "bfloat16",
            "layout": "nn",
            "batch": 1,
            "epilogue": "",
            "count": 1,
        }
    ]
    assert not cli.db.exists()


@pytest.mark.parametrize(
    ("last", "message"), [("4096,4096,4096", "too large"), ("9,9,9", "must divide the shape")]
)
def test_a_row_that_cannot_run_stops_everything(cli, last, message):
    rows = "".join(f"{4 * size},8,8\n" for size in range(1, 200))
    options = ("--set", "tile=4", "--set", "bounds_check=0", "--device", "cpu")
    result = cli("run", "--workload", written(f"m,n,k\n{rows}{last}"), *options, expect=2)
    [line] = result.stderr.splitlines()
    assert "line 201" in line and message in line
    assert not cli.db.exists()


def test_a_mixed_workload_shares_one_session_and_resumes(monkeypatch):
    sessions, open_session = [], run.DeviceSession
    monkeypatch.setattr(
        run, "DeviceSession", lambda *args: sessions.append(args) or open_session(*args)
    )
    path = written(HEADER + "matmul,5,6,7\ntranspose,5,6\nmatmul,5,6,7\nmatmul,8,6,7")
    options = {"workload": path, "family": "naive", "device": "cpu", "db": "test.db"}
    for _ in range(2):  # Without time, a problem gets one variant, unless it has had one.
        winners = autotune.tune(seconds=0.001, **options)
        assert list(winners["shape"]) == [(5, 6, 7), (5, 6), (8, 6, 7)]
        assert not winners["provisional"].any()
        assert len(autotune.query(all=True, db="test.db")) == 3
    assert len(sessions) == 2


def test_seconds_are_the_total(cli):
    path = written("rows,cols\n" + "".join(f"{rows},16\n" for rows in range(8, 14)))
    started = time.monotonic()
    winners = cli.json("run", "--workload", path, "--seconds", 4, "--device", "cpu")
    assert time.monotonic() - started < 6 * 4 / 2
    assert [winner["status"] for winner in winners] == ["ok"] * 6


def test_a_stored_problem_that_gets_no_time_keeps_its_winner_without_a_turn(monkeypatch):
    Path("w.csv").write_text("op,m,n\ntranspose,8,9\n")
    options = {"workload": "w.csv", "family": "naive", "device": "cpu", "db": "t.db"}
    first = autotune.tune(trials=1, **options)
    monkeypatch.setattr("autotune.tuner.run.Tuner", None)
    again = autotune.tune(seconds=0.01, **options)
    assert again["variant_hash"].tolist() == first["variant_hash"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,m,n,k\nmlp;128;128;128\n",
        "op,m,n,k\nmatmul;8;8;8\n",
        "op,m,n,k,dtype\n32,32,32,fp32\n",
    ],
)
def test_a_row_whose_cells_have_slipped_is_refused(text):
    Path("w.csv").write_text(text)
    with pytest.raises(autotune.AutotuneError, match=r"line 2: .*separator"):
        autotune.tune(workload="w.csv", dry_run=True)


def test_python_is_told_of_ignored_columns():
    Path("w.csv").write_text("name,M,N,K,type,batch_size\n#3,64,64,64,bf16,8\n")
    with pytest.warns(UserWarning, match="ignoring 'name', 'type'"):
        assert autotune.tune(workload="w.csv", dry_run=True)["batch"].tolist() == [8]
