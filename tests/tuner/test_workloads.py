import time
from pathlib import Path

import pytest
from helpers import ROOT, TEXTBOOK_KERNEL, tunable_and_problem

import autotune
from autotune import AutotuneError
from autotune.tuner import run
from autotune.tuner.recorder import RunRecorder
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
def test_a_bad_count_is_read_as_one_with_a_notice(count):
    with pytest.warns(UserWarning, match="line 2: count is read as 1; give a whole number"):
        assert read(f"m,n,k,count\n2,3,4,{count}") == ["matmul 2x3x4 float32"]


@pytest.mark.filterwarnings("ignore:.*(skipped|ignoring|count is read as 1)")
@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,count\n2,3,4,\n,,,100",
        "m,n,k,count\n2,3,4,3x",
        "m,n,k,count,Count\n2,3,4,5,6",
        "op,m,n,k,dtype\nconv,8,8,8,16\nmatmul,2,3,4,",
        "dtype,m,n,k,layout\nint4,8,8,8,0\n,2,3,4,",
    ],
)
def test_a_file_from_before_counts_and_lists_reads_as_it_did(text):
    assert read(text, "matmul") == ["matmul 2x3x4 float32"]


def test_a_users_dimension_may_be_named_count():
    for name in ("reduction.py", "reduction.cu.j2"):
        Path(name).write_text((ROOT / "examples" / name).read_text())
    Path("reduction.py").write_text(
        Path("reduction.py").read_text().replace('("n",)', '("count",)')
    )
    [problem] = read("count\n900", "reduction.py")
    assert problem.endswith(" 900 float32")


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("m,n,k,batch\n8,8,8,2,\n9,9,9,3,", ["8x8x8 float32 2", "9x9x9 float32 3"]),
        ("m;n;k;batch\n8;8;8;2;\n9;9;9;3;;", ["8x8x8 float32 2", "9x9x9 float32 3"]),
        ("shape,count\n8x8x8,2,\n9x9x9,3,", ["8x8x8 float32 2", "9x9x9 float32 3"]),
    ],
)
def test_a_separator_at_the_end_of_rows_is_ignored_with_one_notice(text, problems):
    with pytest.warns(UserWarning, match="lines 2, 3: .*quote a list") as notices:
        assert read(text, "matmul") == [f"matmul {problem}" for problem in problems]
    assert len(notices) == 1


@pytest.mark.parametrize(
    "text",
    [
        'm,n,k,count\n"1,8","64, 128",32,5',
        'shape,count\n"1,8,8x64;128x32",5',
        "m,n,k,count\n1;8,64;128,32,5",
        'm;n;k;count\n1,8;"64;128";32,0;5',
        "shape\tcount\n1,8 x 64, 128 x 32\t5",
        "m,n,k,count\n1;8,64;128,32,2\n1;8,64,32,3\n1;8,128,32,3",
    ],
)
def test_lists_of_sizes_multiply_out_and_each_problem_has_the_rows_count(text):
    assert read(text, "matmul") == [
        f"matmul {m}x{n}x32 float32 5" for m in (1, 8) for n in (64, 128)
    ]


def shapes_of(*shapes):
    return autotune.tune("transpose", *shapes, dry_run=True)["shape"].tolist()


@pytest.mark.parametrize(
    ("cell", "sizes"),
    [
        ("1,8,64,512", [1, 8, 64, 512]),
        ("512,1024", [512, 1024]),
        ("1024,512", [1024, 512]),
        ("1;128", [1, 128]),
        ("1, 128", [1, 128]),
        ("1,048,576", [1048576]),
        ("64,0", [64]),
        ("2,048E+03", [2048]),
    ],
)
def test_commas_that_have_one_meaning_are_read(cell, sizes):
    assert read(f'rows,cols\n"{cell}",7') == [f"transpose {size}x7 float32" for size in sizes]
    assert shapes_of(f"{cell}x7") == [(size, 7) for size in sizes]


@pytest.mark.parametrize(
    "cell", ["1,128", "2,048", "16,384", "1,8,1,024", "8,192,16,384", "512, 16,384", "8;1,024"]
)
def test_commas_that_could_separate_thousands_are_refused(cell):
    for text in (f'rows,cols\n"{cell}",7', f"op|shape\ntranspose|7x{cell}"):
        with pytest.raises(AutotuneError, match=r"line 2: .* could .*; write .*;"):
            read(text)
    with pytest.raises(AutotuneError, match=r"could .*; write .*;"):
        shapes_of(f"{cell}x7")


def test_millions_in_a_file_stay_one_size_with_a_notice():
    with pytest.warns(UserWarning, match="line 2: read as one size: .*'16;777;216' for a list"):
        assert read('rows,cols\n"16,777,216",7') == ["transpose 16777216x7 float32"]


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n1,8,64,64",
        "m,n,k,dtype,count\n1,8,64,64",
        "shape,count\n1,8x64x64",
        "shape,batch\n64x64x1,8x8",
        "shape,note\n1,8x64x64",
    ],
)
def test_a_row_that_an_unquoted_list_spoils_is_refused(text):
    with pytest.raises(AutotuneError, match=r"line 2: .*quote a list"):
        read(text, "matmul")


def test_python_takes_lists_of_sizes_but_no_list_of_shapes():
    assert shapes_of(([1, 128], range(2, 4)), "1x2,5") == [
        (1, 2),
        (1, 3),
        (128, 2),
        (128, 3),
        (1, 5),
    ]
    for shape, message in (([[8, 9], [16, 17]], "bad shape"), (([], 8), "is empty")):
        with pytest.raises(AutotuneError, match=message):
            shapes_of(shape)


def test_the_limit_holds_for_lists_before_they_are_multiplied_out():
    hundred, many = (";".join(map(str, range(1, last + 1))) for last in (100, 5000))
    row = f"{hundred},{hundred},8\n"
    assert len(read("m,n,k\n" + row * 2)) == 10_000
    for rows, message in (
        (f"{many},{many},{many}", "line 2: .* more than 10,000 problems"),
        (row + "1,1,9", "more than 10,000 distinct problems"),
        (row * 5000, "repeats included"),
    ):
        with pytest.raises(AutotuneError, match=message):
            read("m,n,k\n" + rows)
    for shapes in ([(range(1, 10**9), 8)], [f"{hundred}x{hundred}", "101;102x1"]):
        with pytest.raises(AutotuneError, match="more than 10,000 problems"):
            shapes_of(*shapes)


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
        f"{SCALED}_rw_1_bias_None\n{SCALED}_rw_1_bias_BFloat16\n"
    )
    assert read(text, dtype="int8", epilogue="relu", batch=9) == [
        "matmul 16x48x32 float16 nt",
        "matmul 16x48x32 tf32 tn",
        "matmul 9x8x10 bfloat16 nt bias",
        "matmul 5x6x7 float64 3",
        "matmul 5x6x7 float32",
        "matmul 16x32x64 float8_e4m3 nt",
        "matmul 16x32x64 float8_e4m3 nt bias",
        "matmul 16x32x64 float8_e4m3 nt rowwise",
        "matmul 16x32x64 float8_e4m3 nt rowwise+bias",
    ]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (HEADER + "conv2d,1,2,3,fp32\nmatmul,5,6,7", "line 2: skipped: .* operation 'conv2d'"),
        (HEADER + "mine.py,1,2,3,fp32\nmatmul,5,6,7", "line 2: skipped: .* operation 'mine.py'"),
        (HEADER + "matmul,5,6,7\n" + "matmul,1,2,3,complex64\n" * 2, "lines 3, 4: skipped"),
        (HEADER + "matmul,5,6,7\nmatmul,1,2,3,int16", "line 3: skipped: matmul has no int16"),
        (GEMM + GEMM.replace("float", "c10::complex<float>"), "line 2: skipped: .*complex"),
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
        ("m,n,k,dtype\n8,,128,bf16", "line 2: no operation is named"),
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


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_the_problem_that_runs_most_is_tuned_first_and_listed_in_place(monkeypatch, device):
    begun, open_problem = [], RunRecorder.open
    monkeypatch.setattr(
        RunRecorder,
        "open",
        lambda run, job, *rest: begun.append(job) or open_problem(run, job, *rest),
    )
    path = written("rows,cols,count\n64,64,\n8,8,100\n16,16,10\n")
    winners = autotune.tune(workload=path, seconds=0.01, family="naive", device=device, db="t.db")
    assert [job.count for job in begun] == [100, 10, 1]
    assert list(winners["shape"]) == [(64, 64), (8, 8), (16, 16)]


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
