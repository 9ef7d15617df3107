"""A problem that is tuned between the kernels of its neighbours."""

from dataclasses import replace

import pytest
from helpers import built_in_variant, jobs_for

from autotune import AutotuneError
from autotune.codegen.space import narrow
from autotune.core.trial import Status
from autotune.tuner.chain import Chain
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.progress import ProgressBar
from autotune.tuner.recorder import ProblemRecorder
from autotune.tuner.run import tune_jobs
from autotune.tuner.settings import Settings

SHAPES = ["4x16x8", "4x8x16", "4x24x8"]
NAIVE = {"block_x": 8, "block_y": 4}
ONE_CONFIG = {name: [value] for name, value in NAIVE.items()}


def middle_of_a_chain():
    jobs = jobs_for("matmul", *SHAPES)
    kernels = [built_in_variant("matmul", shape, "naive", NAIVE) for shape in SHAPES]
    serving = {job.problem: kernel for job, kernel in zip(jobs, kernels, strict=True)}
    return replace(jobs[1], chain=Chain([*serving], serving)), serving


def only_trial(job, device):
    bar = ProgressBar(visible=False)
    [outcome] = tune_jobs([job], Settings(trials=1), Placement(device), None, bar, None)
    [trial] = outcome.trials
    return trial


def test_neighbours_are_those_before_and_after():
    job, serving = middle_of_a_chain()
    first, _, last = serving.items()
    around = job.chain.around(job.problem)
    assert (around.before, around.after) == ([first], [last])


def test_the_kernel_that_serves_is_tried_first(device):
    job, serving = middle_of_a_chain()
    trial = only_trial(job, device)
    assert (trial.status, trial.variant.identity) == (Status.OK, serving[job.problem].identity)


def test_a_neighbours_fault_is_not_blamed_on_a_variant():
    job, serving = middle_of_a_chain()
    last = job.chain.problems[-1]
    faulty = serving[last].source.replace("Accumulator acc = 0;", "Accumulator acc = a[1 << 28];")
    serving[last] = replace(serving[last], source=faulty)
    with pytest.raises(AutotuneError, match="cannot set up cpu: read or wrote outside"):
        only_trial(job, "cpu")


def test_a_stored_winner_meets_its_neighbours_in_new_finals(monkeypatch):
    job, _ = middle_of_a_chain()
    tunable = replace(job.tunable, families=narrow(job.tunable.families, ["naive"], ONE_CONFIG))
    only_trial(replace(job, tunable=tunable, chain=None), "cpu")
    held = []
    monkeypatch.setattr(ProblemRecorder, "finals", lambda _, finalists: held.append(finalists))
    only_trial(replace(job, tunable=tunable, chain=None), "cpu")
    assert not held
    only_trial(replace(job, tunable=tunable), "cpu")
    assert len(held) == 1
