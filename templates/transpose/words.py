"""A transpose only moves bits, so one kernel serves every dtype of the same size."""

from autotune.model.plan import Scalar
from autotune.model.problem import Problem

from ..tiling import WORDS


def word_constants(problem: Problem) -> dict[str, Scalar]:
    return {"word": WORDS[problem.dtype.size], "batched": problem.is_batched}
