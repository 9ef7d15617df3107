"""Compiler flags. They travel in a variant's source, so every hash and cache key covers them.

Only listed flags pass. A record may come from anyone, and some of nvcc's flags run programs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.core.errors import AutotuneError, suggestion

_PRAGMA = "#pragma autotune flags "
_SWITCH, _BOOLEAN = "", "true|false"
_TRUTH = {"1": "true", "0": "false"}


class _Option(NamedTuple):
    short: str
    values: str = _SWITCH
    """A pattern."""


# By nvcc's long names, in the order that they are passed: later ones refine --use_fast_math.
_COMPILER = {
    "use_fast_math": _Option("use_fast_math"),
    "ftz": _Option("ftz", _BOOLEAN),
    "prec-div": _Option("prec-div", _BOOLEAN),
    "prec-sqrt": _Option("prec-sqrt", _BOOLEAN),
    "fmad": _Option("fmad", _BOOLEAN),
    "maxrregcount": _Option("maxrregcount", "[0-9]{1,3}"),
    "extra-device-vectorization": _Option("extra-device-vectorization"),
    "restrict": _Option("restrict"),
    "expt-relaxed-constexpr": _Option("expt-relaxed-constexpr"),
    "extended-lambda": _Option("expt-extended-lambda"),
}
_ASSEMBLER = {
    "opt-level": _Option("O", "0|1|2|3"),
    "def-load-cache": _Option("dlcm", "ca|cg|cs|lu|cv"),
    "def-store-cache": _Option("dscm", "wb|cg|cs|wt"),
    "force-load-cache": _Option("flcm", "ca|cg|cs|lu|cv"),
    "force-store-cache": _Option("fscm", "wb|cg|cs|wt"),
    "allow-expensive-optimizations": _Option("allow-expensive-optimizations", _BOOLEAN),
    "register-usage-level": _Option("regUsageLevel", "[0-9]|10"),
    "maxrregcount": _COMPILER["maxrregcount"],
    "fmad": _COMPILER["fmad"],
    "disable-optimizer-constants": _Option("disable-optimizer-consts"),
}
NVCC_ONLY = ("--expt-relaxed-constexpr", "--extended-lambda")
"""NVRTC does not know them, and does what they ask anyway."""

_SPELLINGS = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--ptxas-options": "-Xptxas",
    "--std": "-std",
    "--optimize": "-O",
}
# Device code is always optimised, as C++17 and with line numbers, and warnings are never shown.
_NO_EFFECT = re.compile(
    r"-std=c\+\+(11|14|17)|-O=[0-3]|--?dopt=on|-lineinfo|--generate-line-info"
    r"|-w|--disable-warnings|-Wno-deprecated-gpu-targets"
    r"|-default-device|--device-as-default-execution-space"
)
_ASSEMBLER_REPORTS = re.compile(r"-v|--verbose|-warn-(spills|lmem-usage)|--warn-on-[a-z-]+")
_TAKE_VALUES = {*_SPELLINGS.values(), "-dopt", "--dopt"} | {
    spelling
    for name, option in (_COMPILER | _ASSEMBLER).items()
    for spelling in (f"--{name}", f"-{option.short}")
    if option.values
}
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w, .]*\))?)(?:=(.*))?", re.ASCII)


def normalise_flags(flags: Iterable[str]) -> tuple[str, ...]:
    """Checks a command line's words, and gives one spelling and order for what they ask.

    Flags that change nothing are left out. So is a switch with `=0`, and `--maxrregcount=0`.
    """
    compiler, assembler, preprocessor = dict[str, str](), list[str](), list[str]()
    for name, value in _paired(flags):
        if name in ("-D", "-U", "-I"):
            preprocessor.append(_for_preprocessor(name, value or ""))
        elif name == "-Xptxas":
            assembler += (value or "").replace(",", " ").split()
        elif not _NO_EFFECT.fullmatch(name if value is None else f"{name}={value}"):
            compiler |= _read(name, value, _COMPILER, "")
    passed_on = dict[str, str]()
    for name, value in _paired(assembler):
        if not _ASSEMBLER_REPORTS.fullmatch(name):
            passed_on |= _read(name, value, _ASSEMBLER, "-Xptxas ")
    return (
        *filter(None, map(compiler.get, _COMPILER)),
        *(f"--ptxas-options={flag}" for flag in map(passed_on.get, _ASSEMBLER) if flag),
        *preprocessor,
    )


def _paired(flags: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value, which may be attached, follow `=`, or be the next word."""
    words = list(flags)[::-1]
    if not all(isinstance(word, str) and word.isprintable() for word in words):
        raise AutotuneError("a compiler flag is a string of printable characters")
    while words:
        word = words.pop().strip()
        found = re.fullmatch(r"(-[DUIO])[= ]?(.+)", word) or re.fullmatch(r"(.+?)[= ](.*)", word)
        name, value = found.groups() if found else (word, None)
        name = _SPELLINGS.get(name, name)
        if value is None and name in _TAKE_VALUES:
            if not words:
                raise AutotuneError(f"the compiler flag {word} needs a value")
            value = words.pop()
        if name:
            yield name, value and value.strip()


def _read(
    name: str, value: str | None, options: Mapping[str, _Option], prefix: str
) -> dict[str, str]:
    """The option's long name, and its flag or nothing."""
    for long, option in options.items():
        if name.startswith("-") and name.lstrip("-") in (long, option.short):
            given = "true" if value is None else value
            values = option.values or _BOOLEAN
            given = _TRUTH.get(given, given.lower()) if values == _BOOLEAN else given
            if not re.fullmatch(values, given):
                raise AutotuneError(f"the compiler flag {prefix}{name} cannot be {given!r}")
            if option.values == _SWITCH:
                return {long: f"--{long}" * (given == "true")}
            return {long: f"--{long}={given}" * ((long, given) != ("maxrregcount", "0"))}
    spelled = name if value is None else f"{name}={value}"
    advice = suggestion(name, (f"--{long}" for long in options))
    raise AutotuneError(f"the compiler flag {prefix}{spelled} is not supported{advice}")


def _for_preprocessor(name: str, value: str) -> str:
    if name == "-I":
        return f"-I{value}"
    macro = _MACRO.fullmatch(value)
    # These would let the definition reach into the next line.
    runs_on = "/*" in value or value.endswith("\\")
    if not macro or runs_on or (name == "-U" and not value.isidentifier()):
        raise AutotuneError(f"the compiler flag {name}{value} does not give a macro")
    return f"-U{value}" if name == "-U" else f"-D{macro[1]}={'1' if macro[2] is None else macro[2]}"


def folders_apart(flags: Iterable[str], base: Path = Path()) -> tuple[list[str], list[str]]:
    """The words without `-I`, and its folders as whole paths."""
    pairs = list(_paired(flags))
    others = [n if value is None else f"{n}={value}" for n, value in pairs if n != "-I"]
    return others, [str(Path(base, value or "").resolve()) for name, value in pairs if name == "-I"]


def macro_lines(flags: Sequence[str]) -> str:
    """`-D` and `-U` as directives, which hold for any compiler."""
    lines = [
        f"#define {flag[2:].replace('=', ' ', 1)}\n" if flag[1] == "D" else f"#undef {flag[2:]}\n"
        for flag in normalise_flags(flags)
        if flag.startswith(("-D", "-U"))
    ]
    return "".join(['#line 1 "the flags"\n', *lines]) if lines else ""


def with_pragma(source: str, flags: Sequence[str]) -> str:
    """Its first line then names the flags that only a GPU's compiler takes."""
    own = [flag for flag in normalise_flags(flags) if flag.startswith("--")]
    return f"{_PRAGMA}{' '.join(own)}\n{source}" if own else source


def split_pragma(source: str) -> tuple[tuple[str, ...], str]:
    """The flags of its first line, checked again, and the rest of the source."""
    if not source.startswith(_PRAGMA):
        return (), source
    line, _, rest = source.removeprefix(_PRAGMA).partition("\n")
    flags = normalise_flags(line.split())
    for flag in (flag for flag in flags if not flag.startswith("--")):
        raise AutotuneError(f"the compiler flag {flag} cannot be given in a pragma")
    return flags, rest
