"""A group is the elements that share a scale: a whole row, or a block of one."""

from autotune import Problem, cdiv
from autotune.core.symbolic import Size

BLOCKWISE = "blockwise"
BLOCK = 128


def is_blockwise(problem: Problem) -> bool:
    return BLOCKWISE in problem.steps


def group_length(problem: Problem) -> Size:
    """The last block of a row may be shorter."""
    return BLOCK if is_blockwise(problem) else problem.shape[1]


def groups_in_a_row(problem: Problem) -> Size:
    return cdiv(problem.shape[1], BLOCK) if is_blockwise(problem) else 1
