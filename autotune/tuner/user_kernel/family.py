"""The family that a kernel file and its command-line options describe."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.codegen.cuda_file.extraction import needed_by, roots_of
from autotune.codegen.cuda_file.items import parse, words_in
from autotune.codegen.cuda_file.kernels import KernelDefinition, find_kernels
from autotune.codegen.cuda_file.parameters import bind_parameters
from autotune.codegen.expressions import Expression, Value, parse_list
from autotune.codegen.source import expand
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, suggestion, unknown
from autotune.core.family import Family
from autotune.core.operation import Operation
from autotune.core.plan import Config, Launch, Plan, Scalar
from autotune.core.problem import Problem
from autotune.core.trial import Recipe
from autotune.tuner.user_kernel.options import KernelOptions
from autotune.tuner.user_kernel.preprocessor import Preprocessed, preprocess
from autotune.tuner.user_kernel.signature import fit_arguments, read_parameters

MAX_FILE_BYTES = 2**21
_MOST_READINGS = 12
# A value that is no expression goes into C++ as it is, so it must be a name, a type or a number.
_TOKEN = re.compile(r"[A-Za-z_][\w ]*|-?[0-9.]+(e-?[0-9]+)?[fu]?", re.ASCII)
_ENTRY = re.compile(r"(?P<name>\w+(::\w+)*)\s*(?P<arguments><[\w\s,:*/%+()<>-]*>)?", re.ASCII)


@dataclass(frozen=True)
class _KernelFamily(Family):
    include_dirs: Sequence[str] = ()

    def _recipe(self, config: Config, plan: Plan) -> Recipe:
        return Recipe(str(self.template), plan.constants, plan.entries[0], self.include_dirs)


class KernelFile:
    """Checks the options against the file, before any variant is compiled."""

    def __init__(
        self,
        options: KernelOptions,
        operation: Operation,
        space: Mapping[str, Sequence[Scalar]],
        problem: Problem,
    ) -> None:
        self._operation, self._space = operation, space
        self._path = _checked_path(options)
        self._include_dirs = [str(Path(folder).resolve()) for folder in options.include_dirs]
        self._args = parse_list("--args", options.args or "")
        self._block = _parse_sizes("--block", options.block, most=3)
        self._grid = _parse_sizes("--grid", options.grid, most=3)
        [self._shared] = _parse_sizes("--shared", options.shared or "0", most=1)

        self._check_names(problem)

        first = {name: values[0] for name, values in space.items()}
        self._text = expand(self._recipe(self._constants(problem, first)))
        self._read_signature(options.entry, problem, first)
        self._check_parameters_matter()

    def family(self) -> Family:
        return _KernelFamily(
            name=f"{self._path.name}:{self._name}" if self._has_others else self._path.name,
            operation=self._operation.name,
            template=self._path,
            plan=self._plan,
            space=self._space,
            include_dirs=self._include_dirs,
        )

    def describe(self) -> str:
        """Which argument goes to which parameter, and which headers are missing."""
        pairs = zip(self._parameters, self._args, strict=True)
        mapping = ", ".join(f"{parameter.spelling} <- {argument}" for parameter, argument in pairs)
        return f"{self._name}{self._template_arguments}({mapping}){self._missing_headers}"

    def _plan(self, problem: Problem, config: Config, device: Device) -> Plan:
        constants = self._constants(problem, config)
        scope = {**self._operation.sizes(problem), **constants}
        launch = Launch(
            self._entry(constants),
            grid=[size.integer(scope) for size in self._grid],
            block=[size.integer(scope) for size in self._block],
            args=self._arguments(problem, constants),
            shared=self._shared.integer(scope),
        )
        return Plan([launch], constants)

    def _arguments(self, problem: Problem, constants: Mapping[str, Scalar]) -> list[Value]:
        tensors = {tensor.name: tensor for tensor in self._operation.tensors(problem)}
        scope = {
            **{name: name for name in tensors},
            **self._operation.sizes(problem),
            **constants,
        }
        coefficients = self._operation.coefficients(problem)
        return fit_arguments(self._name, self._parameters, self._args, scope, tensors, coefficients)

    def _constants(self, problem: Problem, config: Config) -> dict[str, Scalar]:
        """The config with its expressions worked out. They may use the parameters before them."""
        constants = {name: value for name, value in config.items() if not isinstance(value, str)}
        for name in [name for name in config if name not in constants]:
            scope = {**self._operation.sizes(problem), **constants}
            if _TOKEN.fullmatch(config[name]) and config[name] not in scope:
                constants[name] = config[name]
            else:
                [expression] = _parse_sizes(f"--set {name}", config[name], most=1)
                constants[name] = expression.integer(scope)
        return constants

    def _entry(self, constants: Mapping[str, Scalar]) -> str:
        arguments = re.sub(
            r"\w+", lambda w: str(constants.get(w[0], w[0])), self._template_arguments
        )
        return self._name + arguments

    def _recipe(self, constants: Mapping[str, Scalar]) -> Recipe:
        """For reading the whole file; which kernel is cut out of it makes no difference to that."""
        return Recipe(str(self._path), constants, extract="any", include_dirs=self._include_dirs)

    def _check_names(self, problem: Problem) -> None:
        """In an expression, a name must have one meaning."""
        operation, passed = self._operation, {name for arg in self._args for name in arg.names}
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

    def _read_signature(self, entry: str | None, problem: Problem, first: Config) -> None:
        """From the first config that takes the arguments. The others are left to verification."""
        refusals = []
        for config in itertools.islice(self._near(first), _MOST_READINGS):
            try:
                return self._read_config(entry, problem, self._constants(problem, config))
            except AutotuneError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _near(self, first: Config) -> Iterator[Config]:
        """It, and then those that differ from it in one parameter, the shortest lists first."""
        yield first
        for name, values in sorted(self._space.items(), key=lambda axis: len(axis[1])):
            yield from ({**first, name: value} for value in values[1:])

    def _read_config(
        self, entry: str | None, problem: Problem, constants: Mapping[str, Scalar]
    ) -> None:
        written = parse(expand(self._recipe(constants)))
        seen = preprocess(bind_parameters(written, constants))
        self._missing_headers = _note_on_headers(seen)
        file = parse(seen.text)
        if written.unmatched is not None and file.unmatched is not None and not seen.is_as_written:
            name, line = written.place(written.unmatched)
            raise AutotuneError(f"{name}:{line}: the brackets do not match from here on")
        kernels: dict[str, KernelDefinition | None] = {**find_kernels(file)}
        if seen.is_as_written and (given := _ENTRY.match((entry or "").strip())):
            unseen = not any(name.endswith(given["name"]) for name in kernels)
            if unseen and (given["name"] in words_in(file.code) or "##" in file.code):
                kernels[given["name"]] = None  # A macro may declare it.
        self._name, self._template_arguments = self._choose_kernel(entry, kernels)
        self._has_others = len(kernels | find_kernels(written)) > 1
        kernel, count = kernels[self._name], len(self._args)
        self._parameters = read_parameters(file, kernel, self._entry(constants), count)
        self._arguments(problem, constants)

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
        given = _ENTRY.fullmatch((entry or next(iter(kernels))).strip())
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
        needed = parse(needed_by(self._text, roots_of(entry, {}) | named))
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
        for name in self._space.keys() - used:
            words = words_in(needed.code)
            if name in words:
                raise AutotuneError(
                    f"{name} is a variable in {self._name}, so --set cannot change it"
                )
            raise AutotuneError(
                f"neither {self._name} nor its launch uses {name}{suggestion(name, words)}"
            )


def _note_on_headers(seen: Preprocessed) -> str:
    missing = ", ".join(seen.missing_headers)
    return f"\nNot found, so left out: {missing} (-I adds a folder)" if missing else ""


def _checked_path(options: KernelOptions) -> Path:
    path = Path(options.file or "").resolve()
    if not path.is_file():
        raise AutotuneError(f"there is no kernel file {options.file}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise AutotuneError(f"{options.file} is larger than {MAX_FILE_BYTES >> 20} MiB")
    for folder in options.include_dirs:
        if not Path(folder).is_dir():
            raise AutotuneError(f"-I: there is no folder {folder}")
    if missing := [f"--{name}" for name in ("args", "block", "grid") if not getattr(options, name)]:
        raise AutotuneError(f"--kernel needs {' and '.join(missing)} too")
    return path


def _parse_sizes(option: str, text: str | None, most: int) -> list[Expression]:
    expressions = parse_list(option, text or "")
    if not 1 <= len(expressions) <= most:
        raise AutotuneError(f"{option} takes {'one value' if most == 1 else f'1 to {most} values'}")
    return expressions
