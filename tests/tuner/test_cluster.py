"""Several devices, and a real scheduler with worker processes, all on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from distributed import Client
from helpers import ROOT, jobs_for, processes_marked, wait_until

import autotune
from autotune.core.device import H100
from autotune.tuner import schedule
from autotune.tuner.cluster import device_pool, placement
from autotune.tuner.cluster.backlog import Backlog
from autotune.tuner.cluster.files import find_user_files
from autotune.tuner.schedule import Priority, Schedule

LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
NO_PROFILING = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}
NAIVE = ("--family=naive", "--device=cpu")

# Every Python process of a worker's starts with this.
BLINDFOLD = """
import sys

def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith({hidden!r}):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])

sys.addaudithook(refuse)
"""

FAMILY = """
import json, os
from pathlib import Path
import autotune as at
from arithmetic import doubled

def plan(problem, config, device):
    from shapes.blocks import THREADS
    (n,) = problem.shape
    if n == 13 and "HIDDEN_FROM_HERE" in os.environ:
        os._exit(1)
    if n == 14 and "HIDDEN_FROM_HERE" in os.environ:
        raise ValueError("no plan for 14")
    launch = at.Launch("twice", (at.cdiv(n, THREADS),), (THREADS,), ("x", "y", n))
    return at.Plan([launch], constants={"size": n})

TWICE = at.Operation(
    name="twice",
    dims=("n",),
    dtypes=("float32",),
    tensors=lambda p: [at.Tensor("x", p.shape, p.dtype), at.Tensor("y", p.shape, p.dtype, "out")],
    reference=lambda p, x: {"y": doubled(x)},
    tolerance=lambda p: at.Tolerance(absolute=1e-6),
)
SPACE = json.loads((Path(__file__).parent / "tables" / "space.json").read_text())
PLAIN = at.Family("plain", "twice", "twice.cu.j2", plan, SPACE)
"""
FILES = {
    "mine/twice.py": FAMILY,
    "mine/arithmetic.py": "def doubled(x):\n    return 2 * x\n",
    "mine/shapes/blocks.py": "THREADS = 32\n",
    "mine/tables/space.json": json.dumps({"flavour": list(range(2000))}),
    # Only at size 60 is each variant compiled, which leaves time to stop a short search.
    "mine/twice.cu.j2": '// {{ flavour * (size == 60) }}\n{% include "body.j2" %}\n',
    "mine/body.j2": """#include "../common/factor.cuh"
__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}
""",
    "common/factor.cuh": "constexpr float FACTOR = 2;\n",
}


def without_autotune(folder):
    """First on the import path, it hides the package."""
    folder.mkdir()
    (folder / "autotune.py").write_text("raise ModuleNotFoundError('No module named autotune')")
    return folder


def python_path(*first):
    """Dask itself may be on the inherited one."""
    return os.pathsep.join(map(str, filter(None, (*first, os.environ.get("PYTHONPATH")))))


class Cluster:
    """Its scheduler has no autotune, and its workers cannot read the folder `hidden`."""

    def __init__(self, folder, hidden):
        self.folder, self.workers, self.marker = folder, [], uuid.uuid4().hex
        (folder / "sitecustomize.py").write_text(BLINDFOLD.format(hidden=str(hidden)))
        (folder / "tmp").mkdir()
        file, path = folder / "scheduler.json", python_path(without_autotune(folder / "scheduler"))
        options = ("--port=0", f"--scheduler-file={file}")
        self.scheduler = self._start("dask_scheduler", *options, PYTHONPATH=path)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.option = f"--scheduler={self.address}"

    def add_worker(self, *import_path):
        environment = {
            "PYTHONPATH": python_path(*import_path, self.folder),
            "HIDDEN_FROM_HERE": self.marker,
            "TMPDIR": str(self.folder / "tmp"),
        }
        arguments = (self.address, "--no-nanny", "--nthreads=1", "--memory-limit=0")
        self.workers.append(worker := self._start("dask_worker", *arguments, **environment))
        log = self.folder / worker.log
        wait_until(lambda: "Registered to" in log.read_text())
        return worker

    def leftovers(self):
        """Processes and folders that a run has left on the workers."""
        processes = set(processes_marked(self.marker)) - {worker.pid for worker in self.workers}
        return [*processes, *(self.folder / "tmp").glob("autotune-*")]

    def remove_workers(self):
        while self.workers:
            self.workers[-1].kill()
            self.workers.pop().wait()
        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: not client.nthreads())

    def close(self):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def _start(self, program, *arguments, **environment):
        name = f"{uuid.uuid4().hex}.log"
        with (self.folder / name).open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{program}", *arguments, *LOOPBACK],
                cwd=self.folder,
                env={**os.environ, **NO_PROFILING, **environment},
                stdout=log,
                stderr=log,
            )
        process.log = name
        return process


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The user's files, which no worker can read."""
    folder = tmp_path_factory.mktemp("home")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, home):
    """With one worker, which outlives the runs of all the tests."""
    with closing(Cluster(tmp_path_factory.mktemp("cluster"), home)) as started:
        started.add_worker()
        yield started


@pytest.fixture(scope="module")
def second_cluster(tmp_path_factory, home):
    with closing(Cluster(tmp_path_factory.mktemp("second"), home)) as started:
        yield started


@pytest.fixture
def empty(second_cluster):
    yield second_cluster
    second_cluster.remove_workers()


def stored(db):
    """By shape, each trial's id and when and how it was measured."""
    if not db.exists():
        return {}
    trials = {}
    with closing(sqlite3.connect(db, timeout=60)) as connection:
        if connection.execute("PRAGMA user_version").fetchone()[0]:
            for shape, *trial in connection.execute(
                "SELECT shape, t.id, time_us, measured_at FROM trials t, problems p"
                " WHERE p.id = problem"
            ):
                trials.setdefault(shape, set()).add(tuple(trial))
    return trials


def finish(process, expect=0):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == expect, stdout + stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def test_two_devices_share_a_workloads_seconds_and_listen_only_on_loopback(cli):
    Path("shapes.csv").write_text("rows,cols\n8,16\n9,16\n10,16\n11,16\n")
    started = time.monotonic()
    run = cli.start("run", "--workload=shapes.csv", "--seconds=4", "--device=cpu,cpu", "--json")
    wait_until(lambda: stored(cli.db) or run.poll() is not None)
    sockets = psutil.Process(run.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    winners = json.loads(finish(run)[0])
    assert time.monotonic() - started < 4 * 8
    assert [winner["shape"] for winner in winners] == [[8, 16], [9, 16], [10, 16], [11, 16]]
    assert not any(winner["provisional"] for winner in winners)


def test_a_stored_problem_that_gets_no_time_is_sent_to_no_card(cluster, monkeypatch):
    Path("w.csv").write_text("op,m,n\ntranspose,8,9\ntranspose,9,9\ntranspose,10,9\n")
    options = {"workload": "w.csv", "family": "naive", "device": "cpu", "db": "t.db"}
    first = autotune.tune(trials=1, **options)
    monkeypatch.setattr("autotune.tuner.cluster.client.Assignment", None)
    again = autotune.tune(seconds=0.01, scheduler=cluster.address, **options)
    assert again["variant_hash"].tolist() == first["variant_hash"].tolist()


def test_a_family_file_travels_and_is_stored_as_the_user_has_it(cluster, home, cli):
    family = home / "mine/twice.py"
    options = {"params": {"flavour": [0, 1]}, "device": "cpu", "db": cli.db}
    winners = autotune.tune(family, "40", "41", scheduler=cluster.address, **options)
    assert list(winners["shape"]) == [(40,), (41,)]
    assert not (winners["stale"] | winners["provisional"]).any()
    with closing(sqlite3.connect(cli.db)) as connection:
        templates = connection.execute("SELECT recipe ->> 'template' FROM trials").fetchall()
    assert templates == [(str(home / "mine/twice.cu.j2"),)] * 4
    assert not cluster.leftovers()
    with Client(cluster.address, set_as_default=False) as client:
        [modules] = client.run(lambda: list(sys.modules)).values()
    assert not {"arithmetic", "shapes"} & set(modules)
    before = stored(cli.db)
    autotune.tune(family, "40", **options)
    assert stored(cli.db) == before


def test_a_file_of_steps_travels_and_then_serves_where_the_user_has_it(cluster, home, cli):
    file = shutil.copy(ROOT / "examples/softcap.py", home)
    options = {"epilogue": "softcap", "device": "cpu", "db": cli.db}
    autotune.tune(file, "5x6x7", family="naive", trials=1, scheduler=cluster.address, **options)
    [record] = json.loads(autotune.export(db=cli.db))
    assert (record["recipe"]["step_file"], record["stale"]) == (file, False)
    assert "sharpness" in repr(autotune.load(file, "5x6x7", **options))


def test_a_kernel_file_travels_with_its_headers_but_not_with_absolute_ones(cluster, home, cli):
    kernel, header = home / "matmul.cu", home / "common/zero.h"
    header.write_text("#define ZERO 0\n")
    text = (ROOT / "examples/textbook_matmul.cu").read_text().replace("sum = 0", "sum = ZERO")
    launch = ("--args=a,b,c,m,n,k", "--block=TILE,TILE", "--grid=n/TILE,m/TILE", "--set=TILE=4")
    run = ("run", "matmul", "8x8x8", "--kernel", kernel, *launch, "--device=cpu", cluster.option)
    kernel.write_text(f'#include "zero.h"\n{text}')
    [winner] = cli.json(*run, "-I", os.path.relpath(header.parent))
    assert (winner["status"], winner["stale"]) == ("ok", False)

    before = stored(cli.db)
    kernel.write_text(f'#include "{header}"\n// Edited\n{text}')
    assert str(kernel) in cli(*run, expect=2).stderr.splitlines()[-1]
    assert stored(cli.db) == before


def test_a_kernels_restrictions_and_flags_hold_on_the_workers(cluster, home, cli):
    kernel, header = home / "matmul.cu", home / "common/zero.h"
    header.write_text("#define ZERO (ONE - 1)\n")
    text = (ROOT / "examples/textbook_matmul.cu").read_text().replace("sum = 0", "sum = ZERO")
    kernel.write_text(f'#include "zero.h"\n{text}')
    launch = ("--args=a,b,c,m,n,k", "--block=TILE,TILE", "--grid=n/TILE,m/TILE", "--set=TILE=3,4")
    flags = f"--flags=-DONE=1 -I{os.path.relpath(header.parent)} -use_fast_math"
    run = ("run", "matmul", "8x8x8", "--kernel", kernel, *launch, "--device=cpu", cluster.option)
    cli(*run, flags, "--restrict=n % TILE == 0")
    [trial] = cli.json("query", "--all")
    assert (trial["config"], trial["stale"]) == ({"TILE": 4}, False)
    assert trial["flags"] == "--use_fast_math -DONE=1"


def test_a_problem_too_large_for_the_workers_is_refused_before_tuning(cluster, cli):
    refused = cli("run", "transpose", "4x4", "40000x40000", *NAIVE, cluster.option, expect=2)
    [line] = refused.stderr.splitlines()
    assert "40000x40000 float32 is too large" in line
    assert not stored(cli.db)


def test_a_problem_that_kills_whatever_tunes_it_is_given_up(cluster, home, cli):
    run = ("run", home / "mine/twice.py", "13", "40", "--set=flavour=0", "--device=cpu", "--json")
    ended = cli(*run, cluster.option, expect=1)
    assert "gave up on twice 13 float32 after losing 3" in ended.stderr.splitlines()[-1]
    assert [winner["shape"] for winner in json.loads(ended.stdout)] == [[40]]
    wait_until(lambda: not cluster.leftovers())


def test_a_familys_own_error_ends_the_run_and_names_the_users_file(cluster, home, cli):
    family = home / "mine/twice.py"
    run = ("run", family, "14", "--set=flavour=0", "--device=cpu", cluster.option)
    [line] = cli(*run, expect=2).stderr.splitlines()
    assert line.startswith(f"error: {family}:")
    assert "no plan for 14 (on worker tcp://127.0.0.1:" in line


def test_a_second_run_waits_for_the_cards_and_ctrl_c_holds_the_finals(cluster, home, cli):
    run = ("run", home / "mine/twice.py", "50", "51", "52", "--device=cpu,cpu", cluster.option)
    first = cli.start(*run, "--trials=2000", "--json")
    wait_until(lambda: len(stored(cli.db)) == 2)
    with ExitStack() as paused:  # So that the first run neither ends nor takes the cores.
        for tuner in psutil.Process(cluster.workers[0].pid).children():
            tuner.suspend()
            paused.callback(tuner.resume)
        second = cli(*run, "--wait=1", expect=2).stderr
    assert second.count("is timing on that card") == 2
    assert "another run has had the cards" in second.splitlines()[-1]

    first.send_signal(signal.SIGINT)
    winners = json.loads(finish(first, expect=130)[0])
    assert [(w["shape"], w["provisional"]) for w in winners] == [([50], False), ([51], False)]
    assert not cluster.leftovers()


def test_a_killed_run_leaves_nothing_on_its_worker(cluster, home, cli):
    run = ("run", home / "mine/twice.py", "50", "--trials=2000", "--device=cpu", cluster.option)
    running = cli.start(*run)
    wait_until(lambda: stored(cli.db))
    assert cluster.leftovers()
    running.kill()
    running.communicate()
    wait_until(lambda: not cluster.leftovers(), seconds=35)


def test_a_silent_worker_is_not_waited_for(cluster, monkeypatch):
    monkeypatch.setattr(device_pool, "_SILENCE_SECONDS", 0.1)
    cluster.workers[0].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(autotune.AutotuneError, match="it no longer answers"):
            autotune.tune("transpose", "4x4", device="cpu", scheduler=cluster.address)
    finally:
        cluster.workers[0].send_signal(signal.SIGCONT)


def test_late_workers_get_work_and_a_killed_ones_trials_are_kept(empty, home, cli):
    run = ("run", home / "mine/twice.py", "60", "61", "--trials=5", "--device=cpu", "--json")
    running = cli.start(*run, empty.option, "--wait=120")
    wait_until(cli.db.exists)
    with ExitStack() as pinned:  # With many cores, it would compile all its trials at once.
        cores = os.sched_getaffinity(0)
        pinned.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {max(cores)})
        doomed = empty.add_worker()
    wait_until(lambda: stored(cli.db))
    doomed.send_signal(signal.SIGSTOP)  # It keeps its problem until the other worker has one.
    empty.add_worker()
    before = wait_until(lambda: len(now := stored(cli.db)) == 2 and now)
    assert len(before["60"]) < 5
    doomed.kill()

    stdout, stderr = finish(running)
    assert "Lost worker" in stderr
    assert [winner["provisional"] for winner in json.loads(stdout)] == [False, False]
    after = stored(cli.db)
    assert before["60"] < after["60"]
    assert [len(trials) for trials in after.values()] == [5, 5]
    wait_until(lambda: not empty.leftovers())


def assert_run_ends_without(victim, cluster, home, cli, message):
    run = ("run", home / "mine/twice.py", "70", "--trials=2000", "--device=cpu", "--wait=1")
    running = cli.start(*run, cluster.option)
    before = wait_until(lambda: stored(cli.db))
    victim.kill()
    lost, error = finish(running, expect=2)[1].splitlines()
    assert lost.startswith("Lost worker")
    assert "for 1 s" in error and message in error
    assert before["70"] <= stored(cli.db)["70"]
    wait_until(lambda: not cluster.leftovers())


def test_with_no_worker_left_the_run_ends_and_keeps_its_trials(empty, home, cli):
    assert_run_ends_without(empty.add_worker(), empty, home, cli, "no usable worker")


def test_without_its_scheduler_the_run_ends_and_keeps_its_trials(home, cli, tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("own"), home)) as own:
        own.add_worker()
        assert_run_ends_without(own.scheduler, own, home, cli, "has not answered")


def test_a_worker_without_autotune_or_with_other_code_or_templates_is_refused(empty, cli, tmp_path):
    def refusal():
        [line] = cli("run", "transpose", "4x4", *NAIVE, empty.option, expect=2).stderr.splitlines()
        return line

    site = without_autotune(tmp_path / "site")
    empty.add_worker(site)
    assert "it cannot run this version of autotune" in refusal()

    (site / "autotune.py").unlink()
    for source, target in (("autotune", ""), ("templates", "templates"), ("results", "results")):
        shutil.copytree(ROOT / source, site / "autotune" / target)
    edits = {"templates/tiling.py": "other templates", "core/errors.py": "another version"}
    for name, message in edits.items():
        with (site / "autotune" / name).open("a") as file:
            file.write("# Edited\n")
        assert f"it has {message}" in refusal()


def test_a_scheduler_that_does_not_answer_gets_one_line(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        refused = cli("run", "transpose", "4x4", "--scheduler", address, "--wait=1", expect=2)
    [line] = refused.stderr.splitlines()
    assert f"no scheduler answered at {address} within 1 s" in line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:0,cuda"}, "names one card twice"),
        ({"device": "cpu,cuda:0"}, "bad device"),
        ({"device": "cpu,"}, "bad device"),
        ({"scheduler": ""}, "bad scheduler"),
        ({"device": "cpu,cpu", "wait": 0}, "wait must be above 0"),
        ({"device": "cpu,cpu"}, "need Dask, the extra `cluster`"),
    ],
)
def test_a_bad_placement_is_refused(monkeypatch, options, message):
    monkeypatch.setattr(placement, "find_spec", lambda name: None)
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.tune("transpose", "4x4", **options)


def test_one_device_needs_no_dask():
    script = (
        "import sys, autotune, autotune.cli.app\n"
        "autotune.tune('transpose', '4x4', family='naive', trials=1, device='cpu', db='t.db')\n"
        "print({'dask', 'distributed'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_only_files_that_may_be_read_are_sent(home, tmp_path):
    shutil.copytree(home / "mine", "mine")
    shutil.copytree(home / "common", "common")
    Path("mine/notes.txt").write_text("private")
    Path("mine/other.cuh").write_text("")

    def sent():
        [job] = jobs_for("mine/twice.py", "8")
        files = find_user_files([(job.request.portable(), job)])
        return {str(p.relative_to(tmp_path)) for p in files.contents if tmp_path in p.parents}

    assert sent() == FILES.keys()
    Path("mine/twice.cu.j2").write_text('{% include "bo" ~ "dy.j2" %}\n')
    assert sent() == {*FILES, "mine/other.cuh"}


def test_a_problem_goes_to_a_card_it_fits_and_stays_with_its_model():
    small = replace(H100, name="Small", memory_bytes=2**30)
    backlog = Backlog(jobs_for("transpose", "20000x20000", "8x8"))
    assert "too large" in backlog.first_error([small])
    assert backlog.first_error([small, H100]) is None
    task = backlog.take(small, [small, H100])
    assert task.job.problem.shape == (8, 8)
    assert backlog.take(H100, [small, H100]).job.problem.shape == (20000, 20000)

    task.spent_trials = 5
    backlog.jobs.append(task)
    assert backlog.take(H100, [small, H100]) is None
    assert backlog.take(H100, [H100]) is task
    assert task.spent_trials == 0


def test_shares_count_every_cards_time_but_end_with_the_run(monkeypatch):
    monkeypatch.setattr(schedule.time, "monotonic", lambda: 0)
    shares, old = Schedule(60), Priority(1, False)
    assert shares.share(old, [old] * 3, other_cards=[0]) == 30
    assert shares.share(old, [old] * 2, other_cards=[30]) == 30
    assert shares.share(old, [], other_cards=[0, 0]) == 60


@pytest.mark.gpu
def test_a_gpu_worker_tunes_and_a_second_one_on_its_card_waits(empty, cli):
    empty.add_worker()
    empty.add_worker()
    run = ("run", "matmul", "256x256x256", "128x256x64", "--family=tiled", "--trials=2", "--json")
    ended = cli(*run, "--device=cuda:0", empty.option)
    assert ended.stderr.count("is timing on that card") == 1
    winners = json.loads(ended.stdout)
    assert [(w["status"], w["provisional"]) for w in winners] == [("ok", False)] * 2
    assert not winners[0]["device"].startswith("CPU")
    wait_until(lambda: not empty.leftovers())
