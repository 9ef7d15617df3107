"""The family that a kernel file and its command-line options describe."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from autotune.codegen.constants import Constants, parse_sizes
from autotune.codegen.cuda_file.extraction import needed_by, roots_of
from autotune.codegen.cuda_file.items import CudaFile, parse, words_in
from autotune.codegen.cuda_file.kernels import KernelDefinition, find_kernels
from autotune.codegen.cuda_file.parameters import bind_parameters
from autotune.codegen.cuda_file.reachability import reachable
from autotune.codegen.expressions import parse_list
from autotune.codegen.flags import normalise_flags
from autotune.codegen.restrict_option import restrictions_of
from autotune.codegen.source import expand
from autotune.codegen.space import combinations_of, neighbours_of
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, notify, suggestion, unknown
from autotune.core.family import Family
from autotune.core.operation import Operation
from autotune.core.plan import Argument, Config, IllegalConfigError, Launch, Plan, Scalar
from autotune.core.problem import Problem
from autotune.core.trial import Recipe
from autotune.tuner.user_kernel.options import (
    ENTRY,
    KernelOptions,
    bound_entry,
    checked_kernel_file,
)
from autotune.tuner.user_kernel.partials import Partial, parse_partials
from autotune.tuner.user_kernel.preprocessor import Preprocessed, preprocess
from autotune.tuner.user_kernel.signature import Parameter, fit_arguments, read_parameters
from autotune.tuner.user_kernel.symbols import parse_symbols, qualify, unfilled_constants
from autotune.tuner.user_kernel.tuned_flags import flags_for, parameters_of

_MOST_READINGS = 12


@dataclass(frozen=True)
class _KernelFamily(Family):
    include_dirs: Sequence[str] = ()
    flags: Sequence[str] = ()
    partials: Sequence[Partial] = ()

    def _recipe(self, config: Config, plan: Plan) -> Recipe:
        constants = dict(plan.constants)
        # The parts' types are the problem's, which only the plan has seen.
        finishers = [(str(constants.pop(p.workspace)), p.function) for p in self.partials]
        recipe = Recipe(str(self.template), constants, plan.kernels[0], self.include_dirs)
        return replace(recipe, flags=flags_for(self.flags, constants), finishers=finishers)


class _Facts:
    """What every config's plan reads of a problem."""

    def __init__(self, operation: Operation, problem: Problem) -> None:
        self.sizes = operation.sizes(problem)
        self.tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
        self.coefficients = operation.coefficients(problem)
        self.arguments: dict[str, list[Argument]] = {}


class KernelFile:
    """Checks the options against the file, before any variant is compiled."""

    def __init__(
        self,
        options: KernelOptions,
        operation: Operation,
        space: Mapping[str, Sequence[Scalar]],
        problem: Problem,
        restrictions: Sequence[str] = (),
    ) -> None:
        self._operation, self._space, self._values = operation, space, Constants(space)
        self._facts = lru_cache(maxsize=1)(partial(_Facts, operation))
        options = options.with_all_folders()
        self._path = _checked_path(options)
        self._include_dirs = [str(Path(folder).resolve()) for folder in options.include_dirs]
        self._args = parse_list("--args", options.args or "")
        self._block = parse_sizes("--block", options.block, most=3)
        self._grid = parse_sizes("--grid", options.grid, most=3)
        [self._shared] = parse_sizes("--shared", options.shared or "0", most=1)
        self._passed = {name for argument in self._args for name in argument.names}
        self._restrictions = restrictions_of(restrictions, operation, space, self._values)
        self._partials, self._flags = parse_partials(options.partials), options.flag_words()

        self._check_names(problem)

        first = self._first_config(problem)
        self._check_flags(problem, first)
        self._text = expand(self._recipe(self._constants(problem, first)))
        file, tensors = parse(self._text), self._facts(problem).tensors
        self._copies = [qualify(copy, file, tensors) for copy in parse_symbols(options.symbols)]
        for output in self._partials:
            output.check(tensors, self._passed, words_in(file.code))
        self._read_signature(options.entry, problem, first)
        self._check_parameters_matter()
        self._notify_of_unfilled_constants()

    def family(self) -> Family:
        return _KernelFamily(
            name=f"{self._path.name}:{self._name}" if self._has_others else self._path.name,
            operation=self._operation.name,
            template=self._path,
            plan=self._plan,
            space=self._space,
            restrictions=self._restrictions,
            include_dirs=self._include_dirs,
            flags=self._flags,
            partials=self._partials,
        )

    def describe(self) -> str:
        """Which argument goes to which parameter, and which headers are missing."""
        pairs = zip(self._parameters, self._args, strict=True)
        mapping = ", ".join(f"{parameter.spelling} <- {argument}" for parameter, argument in pairs)
        copies = "".join(f", {copy.symbol} <- {copy.buffer}" for copy in self._copies)
        return f"{self._name}{self._template_arguments}({mapping}){copies}{self._missing_headers}"

    def _plan(self, problem: Problem, config: Config, device: Device) -> Plan:
        facts = self._facts(problem)
        constants = self._values.of(config, facts.sizes)
        scope = {**facts.sizes, **constants}
        launch = Launch(
            self._entry(constants),
            grid=[size.integer(scope) for size in self._grid],
            block=[size.integer(scope) for size in self._block],
            args=self._arguments(facts, constants),
            shared=self._shared.integer(scope),
        )
        finishes, workspaces = [], {}
        for index, output in enumerate(self._partials):
            tensor = facts.tensors[output.output]
            finish, workspaces[output.workspace] = output.finish(index, tensor, scope)
            finishes.append(finish)
            constants[output.workspace] = tensor.dtype.name
        return Plan([*self._copies, launch, *finishes], constants, workspaces)

    def _arguments(self, facts: _Facts, constants: Mapping[str, Scalar]) -> list[Argument]:
        """Most configs have the same ones."""
        key = repr([constants[name] for name in self._argument_parameters])
        if key not in facts.arguments:
            facts.arguments[key] = fit_arguments(
                self._name,
                self._parameters_for(constants),
                self._args,
                {**{name: name for name in facts.tensors}, **facts.sizes, **constants},
                facts.tensors,
                facts.coefficients,
                {output.output: output.workspace for output in self._partials},
            )
        return facts.arguments[key]

    def _parameters_for(self, constants: Mapping[str, Scalar]) -> list[Parameter]:
        """A number takes its width from the binary, but a struct's layout must be known before."""
        key = repr([constants[name] for name in self._layout_parameters])
        if key not in self._signatures:
            file = parse(self._preprocessed(constants)[1].text)
            kernel, entry = find_kernels(file).get(self._name), self._entry(constants)
            self._signatures[key] = read_parameters(file, kernel, entry, self._args)
        return self._signatures[key]

    def _constants(self, problem: Problem, config: Config) -> dict[str, Scalar]:
        return self._values.of(config, self._facts(problem).sizes)

    def _entry(self, constants: Mapping[str, Scalar]) -> str:
        return bound_entry(self._name + self._template_arguments, constants)

    def _recipe(self, constants: Mapping[str, Scalar]) -> Recipe:
        """For reading the whole file; which kernel is cut out of it makes no difference to that."""
        flags = flags_for(self._flags, constants)
        return Recipe(str(self._path), constants, "any", self._include_dirs, flags=flags)

    def _preprocessed(self, constants: Mapping[str, Scalar]) -> tuple[CudaFile, Preprocessed]:
        """And the file as it is written."""
        written = parse(expand(self._recipe(constants)))
        return written, preprocess(bind_parameters(written, constants))

    def _roots(self) -> frozenset[str]:
        """The words that some variant uses beside those in the file."""
        values = (str(value) for values in self._space.values() for value in values)
        names = [*(c.symbol for c in self._copies), *(p.function for p in self._partials)]
        return roots_of(" ".join([self._name, self._template_arguments, *values, *names]), {})

    def _first_config(self, problem: Problem) -> Config:
        """One that the restrictions rule out might not even be read."""
        first = {name: values[0] for name, values in self._space.items()}
        if all(restriction.allows(problem, first) for restriction in self._restrictions):
            return first
        family = Family(
            "", "", self._path, self._plan, self._space, restrictions=self._restrictions
        )
        combinations = combinations_of(family, problem)
        return combinations.config_at(0) if combinations.count else first

    def _check_names(self, problem: Problem) -> None:
        """In an expression, a name must have one meaning."""
        operation, passed = self._operation, self._passed
        for name, values in self._space.items():
            if name in operation.sizes(problem) and list(values) != [name]:
                meaning = "a dimension"
            elif name in passed and name in (t.name for t in operation.tensors(problem)):
                meaning = "a tensor"
            elif name in passed and name in operation.coefficients(problem):
                meaning = "a coefficient"
            else:
                continue
            raise AutotuneError(
                f"--set {name}: {name} is already {meaning} of {operation.name}; "
                "give the parameter another name"
            )

    def _check_flags(self, problem: Problem, first: Config) -> None:
        """With each value of each of their parameters."""
        tuned = parameters_of(self._flags, self._space)
        for config in (first, *({**first, n: value} for n in tuned for value in self._space[n])):
            with suppress(IllegalConfigError):
                normalise_flags(flags_for(self._flags, self._constants(problem, config)))

    def _read_signature(self, entry: str | None, problem: Problem, first: Config) -> None:
        """From the first config that takes the arguments. The others are left to verification."""
        refusals = []
        shortest_first = dict(sorted(self._space.items(), key=lambda axis: len(axis[1])))
        near = itertools.chain([first], neighbours_of(first, shortest_first))
        for config in itertools.islice(near, _MOST_READINGS):
            try:
                return self._read_config(entry, problem, self._constants(problem, config))
            except AutotuneError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _read_config(
        self, entry: str | None, problem: Problem, constants: Mapping[str, Scalar]
    ) -> None:
        written, seen = self._preprocessed(constants)
        self._missing_headers = _note_on_headers(seen)
        file = parse(seen.text)
        if written.unmatched is not None and file.unmatched is not None and not seen.is_as_written:
            name, line = written.place(written.unmatched)
            raise AutotuneError(f"{name}:{line}: the brackets do not match from here on")
        kernels: dict[str, KernelDefinition | None] = {**find_kernels(file)}
        if seen.is_as_written and (given := ENTRY.match((entry or "").strip())):
            unseen = not any(name.endswith(given["name"]) for name in kernels)
            if unseen and (given["name"] in words_in(file.code) or "##" in file.code):
                kernels[given["name"]] = None  # A macro may declare it.
        self._name, self._template_arguments = self._choose_kernel(entry, kernels)
        self._has_others = len(kernels | find_kernels(written)) > 1
        kernel = kernels[self._name]
        self._parameters = read_parameters(file, kernel, self._entry(constants), self._args)
        shaping = self._words_of_structs(written, kernel)
        self._layout_parameters = [name for name in self._space if name in shaping]
        self._argument_parameters = [name for name in self._space if name in shaping | self._passed]
        layout = repr([constants[name] for name in self._layout_parameters])
        self._signatures = {layout: self._parameters}
        self._facts.cache_clear()  # Its arguments fit another signature.
        self._arguments(self._facts(problem), constants)

    def _words_of_structs(self, written: CudaFile, kernel: KernelDefinition | None) -> set[str]:
        """Those that the layout of a struct among the arguments may depend on."""
        words = words_in(" ".join(p.spelling for p in self._parameters if p.fields))
        if not words:
            return words
        if kernel and words & words_in(kernel.template):
            words |= words_in(self._template_arguments)
        return words.union(*(item.words for item in reachable(written, words, guessing=False)[0]))

    def _choose_kernel(
        self, entry: str | None, kernels: Mapping[str, KernelDefinition | None]
    ) -> tuple[str, str]:
        if not kernels:
            missing = self._missing_headers.replace("\nNot", "; not")
            raise AutotuneError(f"{self._path} defines no __global__ function{missing}")
        if entry is None and len(kernels) > 1:
            raise AutotuneError(
                f"{self._path} has several kernels; give --entry: {', '.join(kernels)}"
            )
        given = ENTRY.fullmatch((entry or next(iter(kernels))).strip())
        if given is None:
            raise AutotuneError(f"bad --entry {entry!r}: give a kernel's name, as mm or 'mm<TILE>'")
        names = [name for name in kernels if name.endswith(f"::{given['name']}")]
        name = names[0] if len(names) == 1 and given["name"] not in kernels else given["name"]
        if name not in kernels:
            raise unknown("kernel", name, kernels)
        if (kernel := kernels[name]) and (wanted := kernel.template) and not given["arguments"]:
            raise AutotuneError(f"{name} is a template of {wanted}: give --entry '{name}<...>'")
        return name, given["arguments"] or ""

    def _check_parameters_matter(self) -> None:
        """Otherwise every variant would be the same kernel, and the winner mere noise."""
        entry = self._name + self._template_arguments
        named = words_in(
            " ".join(str(value) for values in self._space.values() for value in values)
        )
        needed = parse(needed_by(self._text, self._roots()))
        used = words_in(entry) | named
        used |= {
            name
            for name in self._space
            if bind_parameters(needed, {name: 1}) != bind_parameters(needed, {name: 2})
        }
        if self._path.suffix.lower() == ".j2":
            used |= set(re.findall(r"\w+", self._path.read_text(errors="replace")))
        for expression in (*self._args, *self._block, *self._grid, self._shared):
            used |= expression.names
        used.update(*(restriction.names for restriction in self._restrictions))
        used.update(parameters_of(self._flags, self._space))
        used.update(*(output.count.names for output in self._partials))
        for name in self._space.keys() - used:
            words = words_in(needed.code)
            if name in words:
                raise AutotuneError(
                    f"{name} is a variable in {self._name}, so --set cannot change it"
                )
            raise AutotuneError(
                f"neither {self._name} nor its launch uses {name}{suggestion(name, words)}"
            )

    def _notify_of_unfilled_constants(self) -> None:
        """It is no error, since the configs to be tuned may never read them."""
        filled = [copy.symbol for copy in self._copies]
        if names := unfilled_constants(parse(self._text), self._roots(), filled):
            notify(
                f"{self._name} reads the __constant__ {' and '.join(names)}, which nothing fills; "
                f"give --symbol {names[0]}=TENSOR"
            )


def _note_on_headers(seen: Preprocessed) -> str:
    missing = ", ".join(seen.missing_headers)
    return f"\nNot found, so left out: {missing} (-I adds a folder)" if missing else ""


def _checked_path(options: KernelOptions) -> Path:
    path = checked_kernel_file(options.file or "")
    for folder in options.include_dirs:
        if not Path(folder).is_dir():
            raise AutotuneError(f"-I: there is no folder {folder}")
    if missing := [f"--{name}" for name in ("args", "block", "grid") if not getattr(options, name)]:
        raise AutotuneError(f"--kernel needs {' and '.join(missing)} too")
    return path
