"""A transpose only moves bits, so one kernel serves every dtype of the same size."""

from autotune.model.plan import Scalar
from autotune.model.problem import Problem

_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


def word_constants(problem: Problem) -> dict[str, Scalar]:
    return {"word": _WORDS[problem.dtype.size]}
