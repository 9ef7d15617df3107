import json
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import fork_server
import pytest

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.core.errors import AutotuneError
from autotune.core.plan import Launch, Plan
from autotune.core.trial import Finalist, Recipe, Status, Trial, Variant
from autotune.device.gpu.nvcc import find_tool
from autotune.store.database import Database, database_path
from autotune.tuner.jobs import list_jobs
from autotune.tuner.request import Request
from autotune.tuner.soak.draws import Draw
from autotune.tuner.soak.loop import soak
from autotune.tuner.user_kernel.options import KernelOptions

ROOT = Path(__file__).parent.parent
TEXTBOOK_KERNEL = {
    "kernel": ROOT / "examples/textbook_matmul.cu",
    "params": {"TILE": 8},
    "args": "a,b,c,m,n,k",
    "block": "TILE,TILE",
    "grid": "cdiv(n,TILE),cdiv(m,TILE)",
}
KERNELS = ROOT / "tests/fixtures/kernels"
HOPPER = "-gencode=arch=compute_90a,code=sm_90a"
AUTOTUNE = (sys.executable, "-P", "-m", "autotune")


@dataclass
class Cli:
    """Runs the command line on one database, in a process of its own."""

    db: Path

    def __call__(self, *args, expect=0):
        ended = run_python(self._command(args))
        assert ended.returncode == expect, ended.stdout + ended.stderr
        assert "Traceback" not in ended.stderr
        return ended

    def json(self, *args, expect=0):
        return json.loads(self(*args, "--json", expect=expect).stdout)

    def start(self, *args):
        """Never a fork, so that it can be watched and sent signals."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self._command(args), **pipes, text=True)

    def _command(self, args):
        return [*AUTOTUNE, *map(str, args), *(("--db", str(self.db)) if self.db else ())]


def run_python(command):
    """As `subprocess.run`, through the fork server if there is one."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = fork_server.start(command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)
        process.stdin.close()
        try:
            code = process.wait(timeout=600)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


def run_as_its_first_line_says(cli, name, device, expect=0):
    """For a file in KERNELS, whose command ends with the device."""
    words = shlex.split((KERNELS / name).read_text().partition("\n")[0])[2:-1]
    return cli(*(KERNELS / word if word == name else word for word in words), device, expect=expect)


def tunable_and_problem(op, shape, dtype="float32", layout="nn", batch=1, epilogue=""):
    tunable = load_tunable(op)
    return tunable, tunable.operation.problem(shape, dtype, layout, batch, epilogue)


def family_of(op, name):
    return next(family for family in load_tunable(op).families if family.name == name)


def built_in_variant(
    op, shape, family, config, dtype="float32", layout="nn", device=H100, **manner
):
    _, problem = tunable_and_problem(op, shape, dtype, layout, **manner)
    found = family_of(op, family)
    return make_variant(found, problem, found.completed(config), device)


def jobs_for(op, *shapes, kernel=None):
    request = Request(str(op), shapes, "float32", "nn", 1, "", (), {}, kernel or KernelOptions())
    return list_jobs(request, None, None)


def handmade(source, grid, block, args, shared=0):
    """A variant whose kernel, named `kernel`, is given as text."""
    plan = Plan([Launch("kernel", grid, block, args, shared)])
    return Variant("handmade", {}, Recipe("handmade.cu", {}), source, plan)


def measure(session, variant, best_us=None, **options):
    return session.measure(variant, session.compile(variant), best_us, **options)


def assert_all_pass(session, tunable, problem, family, configs, device=None):
    session.begin(tunable, problem, seed=0)
    variants = [
        make_variant(family, problem, config, device or session.device) for config in configs
    ]
    binaries = [session.compile(variant, proven=True) for variant in variants]
    for variant, binary in zip(variants, binaries, strict=True):
        trial = session.measure(variant, binary, best_us=None)
        assert trial.status is Status.OK, f"{problem} {variant.config}: {trial.message}"
        assert trial.time_us > 0


def assert_sample_passes(session, rng, family, problem, count):
    [space] = legal_spaces([family], problem, session.device)
    sample = rng.sample(space.configs, min(count, len(space.configs)))
    assert_all_pass(session, load_tunable(problem.op), problem, family, sample)


def assert_all_soak(session, problem, family, configs):
    """On the edge cases too, and in place."""
    draws = [Draw(load_tunable("matmul"), problem, family, config) for config in configs]
    failures = [(draw.config, str(found)) for draw, found in soak(session, draws, 0) if found]
    assert not failures


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        started = time.process_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "gave up waiting"
        # A costly condition must leave the cores to whatever it waits for.
        time.sleep(min(0.02 + 3 * (time.process_time() - started), 0.3))


def processes_marked(marker):
    """The live processes that inherited this text in their environment."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            if marker.encode() in environment.read_bytes():
                found.append(int(environment.parent.name))
        except OSError:
            continue
    return found


def store_winner(
    op, shape, family, config, device=H100, status=Status.OK, peer_us=None, db=None, **manner
):
    """With a made-up time of 10 us. A failure is stored as a trial only."""
    tunable, problem = tunable_and_problem(op, shape, **manner)
    variant = built_in_variant(op, shape, family, config, device=device, **manner)
    trial = Trial(variant, "nvcc", status, time_us=10.0 if status is Status.OK else None)
    with Database(database_path(db), create=True) as database:
        problem_id = database.add_problem(device, tunable, problem)
        database.add_trial(problem_id, trial)
        database.add_finals(problem_id, [Finalist(trial, 10.0, 0.0, "cublas", peer_us)], 0)


def kernel_variants(file, values, op="matmul", shape="9x10x11", dtype="float32", **options):
    listed = {name: value if isinstance(value, list) else [value] for name, value in values.items()}
    request = Request(op, [shape], dtype, "nn", 1, "", (), listed, KernelOptions(file, **options))
    tunable, [problem] = request.resolve()
    [space] = legal_spaces(tunable.families, problem, H100)
    return [make_variant(space.family, problem, config, H100) for config in space.configs]


def variant_of(text, values, name="k.cu", **options):
    Path(name).write_text(text)
    launch = {"args": "a,b,c", "block": "1", "grid": "1", **options}
    return kernel_variants(name, values, **launch)[0]


def nvcc(*arguments):
    """With every warning an error."""
    try:
        compiler = find_tool("nvcc")
    except AutotuneError:
        pytest.skip("needs nvcc")
    strict = ["-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
    done = subprocess.run([compiler, *strict, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def limited(limit, *command):
    """Runs it under `ulimit`."""
    shell = ["bash", "-c", f'ulimit {limit} && exec "$@"', "-"]
    return subprocess.run([*shell, *map(str, command)], capture_output=True, text=True)
