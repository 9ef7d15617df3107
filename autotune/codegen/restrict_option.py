"""`--restrict`: conditions on parameters and dimensions, as restrictions of the families."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from autotune.codegen.constants import Constants
from autotune.codegen.expressions import parse
from autotune.core.errors import AutotuneError
from autotune.core.family import Family, Restriction
from autotune.core.operation import Operation
from autotune.core.plan import Config, Scalar
from autotune.core.problem import Problem

_OPTION = "--restrict"
_Space = Mapping[str, Sequence[Scalar]]


def parameters_in(texts: Sequence[str], operation: Operation) -> set[str]:
    """Their names that are no dimensions."""
    return {name for text in texts for name in parse(_OPTION, text).names} - _dimensions(operation)


def restricted(
    families: Sequence[Family], texts: Sequence[str], operation: Operation, named: Sequence[str]
) -> list[Family]:
    """As with `--set`, a family that lacks a parameter stays only if families were named."""
    if not (texts and families):
        return list(families)
    chosen = [family for family in families if family.name in named] or families
    _check_names(texts, operation, [name for family in chosen for name in family.space])
    groups = [[text] for text in texts] if named else [texts]
    for wanted in (parameters_in(group, operation) for group in groups):
        if not any(wanted <= family.space.keys() for family in chosen):
            raise AutotuneError(f"{_OPTION}: no one family has all of {', '.join(sorted(wanted))}")
    kept = []
    for family in families:
        own = [text for text in texts if parameters_in([text], operation) <= family.space.keys()]
        if named or len(own) == len(texts):
            added = restrictions_of(own, operation, family.space)
            kept.append(replace(family, restrictions=(*family.restrictions, *added)))
    return kept


def restrictions_of(
    texts: Sequence[str], operation: Operation, space: _Space, constants: Constants | None = None
) -> list[Restriction]:
    """With `constants`, a parameter whose value is an expression stands for its result."""
    _check_names(texts, operation, list(space))
    return [_restriction(text, operation, space, constants) for text in texts]


def _check_names(texts: Sequence[str], operation: Operation, parameters: Sequence[str]) -> None:
    for text in texts:
        parse(_OPTION, text).check_names([*parameters, *sorted(_dimensions(operation))])


def _dimensions(operation: Operation) -> set[str]:
    return {*operation.dims, *["batch"] * operation.takes_batches}


def _restriction(
    text: str, operation: Operation, space: _Space, constants: Constants | None
) -> Restriction:
    expression, sizes_of = parse(_OPTION, text), lru_cache(maxsize=1)(operation.sizes)
    read = expression.names
    names = constants.needed_for(read) if constants else read.intersection(space)
    has_text = constants and any(isinstance(value, str) for n in names for value in space[n])
    is_plain = read <= names and not has_text

    def holds(problem: Problem, config: Config) -> bool:
        if is_plain:  # As in most large spaces, where the rest would take most of the time.
            return bool(expression.evaluate(config))
        sizes = sizes_of(problem)
        values = constants.of(config, sizes) if constants else config
        return bool(expression.evaluate({**sizes, **values}))

    return Restriction(text, names, holds)
