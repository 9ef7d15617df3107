"""A user's Python file of epilogue steps, and the built-in operation and families that fuse them.

A problem names its steps, and stays plain data that any process can be sent. The functions here
add the steps' records to it on the way in.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import dedent, indent
from typing import Any

import numpy as np

from autotune.codegen.family_file import FamilyFile, expect
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, errors_at
from autotune.core.family import Family
from autotune.core.operation import LibraryPeer, Operation
from autotune.core.plan import Config, Plan, require
from autotune.core.problem import Problem, name_and_numbers, split_epilogue
from autotune.core.step import Step
from autotune.core.tokens import end_of_code, tokens_of
from autotune.core.trial import Recipe, digest, hash_python

DEFINITION = "step_definition"
"""The constant of a plan, and so of its recipe, that holds `StepFile.definition`."""

_SLACK_ULPS = 512  # That of GELU. A user's step is not known to be exact.
_OPERATION_FUNCTIONS = (
    *("tensors", "reference", "tolerance", "flops", "inputs"),
    *("coefficients", "own_edge_cases", "multiples"),
)


@dataclass(frozen=True)
class _FamilyWithSteps(Family):
    step_file: str = ""
    step_file_hash: str = ""

    def _recipe(self, config: Config, plan: Plan) -> Recipe:
        recipe = super()._recipe(config, plan)
        if DEFINITION not in plan.constants:
            return recipe
        return replace(recipe, step_file=self.step_file, step_file_hash=self.step_file_hash)


class StepFile:
    def __init__(self, file: FamilyFile, steps: Sequence[Step], built_in: Operation) -> None:
        self.path: Path = file.path
        self.names = tuple(step.name for step in steps)
        self._hash = hash_python(file.source)
        parts = [part for step in steps for part in vars(step).values()]
        self.definition = digest(self._hash + file.hash_uses(parts, with_own_text=False))
        """Unlike the file's own hash, it covers what the steps take from elsewhere."""
        self._inputs = {tensor.name for step in steps for tensor in step.tensors}
        self.steps = tuple(self._adopt(step, file) for step in steps)
        with errors_at(str(self.path)):
            self._check_names(built_in)
            self.operation = self._operation(built_in)

    def steps_in(self, epilogue: str) -> list[str]:
        return [name for name in epilogue.split("+") if name in self.names]

    def require_use(self, problems: Sequence[Problem]) -> None:
        if not any(self.steps_in(problem.epilogue) for problem in problems):
            raise AutotuneError(
                f"{self.path} defines {' and '.join(self.names)}, which no epilogue names"
            )

    def family(self, family: Family) -> Family:
        def plan(problem: Problem, config: Config, device: Device) -> Plan:
            made = family.plan(self._with_steps(problem), config, device)
            if not self.steps_in(problem.epilogue):
                return made
            shared = self._inputs & made.workspaces.keys()
            require(not shared, "a step's tensor has the name of a workspace")
            return replace(made, constants={**made.constants, DEFINITION: self.definition})

        functions = self._taking_steps(family, ("least_us", "estimate", "candidates"))
        fields: dict[str, Any] = vars(family) | functions | {"plan": plan}
        return _FamilyWithSteps(**fields, step_file=str(self.path), step_file_hash=self._hash)

    def _operation(self, built_in: Operation) -> Operation:
        assert built_in.with_steps
        operation = built_in.with_steps(self.steps)
        return replace(
            operation,
            **self._taking_steps(operation, _OPERATION_FUNCTIONS),
            peers=[self._peer(peer) for peer in operation.peers],
            reference_kernel=None,  # It would run the very CUDA that is to be checked.
        )

    def _peer(self, peer: Family | LibraryPeer) -> Family | LibraryPeer:
        if isinstance(peer, Family):
            return self.family(peer)
        then = peer.then and self.family(peer.then)
        return replace(peer, then=then, **self._taking_steps(peer, ["prepare"]))

    def _taking_steps(self, owner: object, names: Sequence[str]) -> dict[str, Any]:
        """These of its functions, each of which takes a problem first."""

        def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda problem, /, *args, **named: function(
                self._with_steps(problem), *args, **named
            )

        return {name: wrap(function) for name in names if (function := getattr(owner, name))}

    def _with_steps(self, problem: Problem) -> Problem:
        return replace(problem, user_steps=self.steps)

    def _adopt(self, step: Step, file: FamilyFile) -> Step:
        def twin(x: Any, /, **inputs: Any) -> Any:
            # It may work in place, and the next test needs the same arrays.
            copies = {name: np.copy(v) if np.ndim(v) else v for name, v in inputs.items()}
            result = step.numpy(x.copy(), **copies)
            expect(np.shape(result) == x.shape, f"numpy of {step.name} must return the new x")
            return result

        cuda = _as_statements(dedent(step.cuda).strip())
        # In the source, so that no trial of the same CUDA against another twin counts for this one.
        mark = f'static_assert(true, "The step {step.name}, as defined by {self.definition}.");'
        return replace(
            step,
            cuda=f"{{\n{indent(cuda, '  ')}\n}}",
            numpy=file.wrap(twin),
            functions=f"{dedent(step.functions).strip()}\n{mark}",
            slack_ulps=step.slack_ulps or _SLACK_ULPS,
        )

    def _check_names(self, built_in: Operation) -> None:
        known = built_in.step_names
        for name in self.names:
            is_word = isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name)
            if not is_word or name_and_numbers(name)[1]:
                raise AutotuneError(
                    f"a step's name is in lower case, like leaky_relu or relu6, unlike {name!r}"
                )
            if self.names.count(name) > 1 or set(split_epilogue(name, known)) <= set(known):
                raise AutotuneError(f"{name!r} already has a meaning in an epilogue")


def _as_statements(cuda: str) -> str:
    """An expression becomes an assignment to `x`, which must end before any comment after it."""
    end = end_of_code(cuda)
    return cuda if not end or ";" in tokens_of(cuda) else f"x = {cuda[:end]};{cuda[end:]}"
