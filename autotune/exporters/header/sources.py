"""Kernels' sources, changed so that many can share one file and any build."""

import re
from dataclasses import dataclass, field

from autotune.codegen.flags import split_pragma
from autotune.codegen.includes import read_source, without_line_markers
from autotune.codegen.source import SHARED_HEADERS, fill
from autotune.core.plan import ENTRY_POINT
from autotune.exporters.header.builtins import builtins_in
from autotune.runtime.choices import Choice

_OWN_INCLUDE = re.compile(r'(?m)^#include "(.+)"\n')
_ANY_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*(["<][^">\n]+[">]).*\n?')
_EMPTY_TEST = re.compile(r"(?m)^#if __has_include.*\n#endif$\n?")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)")
_NOT_CODE = re.compile(
    r"""#[ \t]*define(?:\\\n|.)*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//.*|/\*[\s\S]*?\*/"""
)


@dataclass
class Sources:
    """Collects what kernels include: none of it can stay inside their namespaces."""

    guard: str
    """The macro that is true where the tuned kernels can be compiled."""
    system_headers: dict[str, None] = field(default_factory=dict)
    shared_headers: dict[str, str] = field(default_factory=dict)
    """Our own, each after those that it includes."""
    flags: dict[str, None] = field(default_factory=dict)
    """Each set of compiler flags that a kernel was tuned with."""

    def embed(self, choice: Choice, *, guarded: bool) -> str:
        is_ours = choice.is_built_in and not (choice.stored_source or choice.recipe.flags)
        text = self._without_shared(fill(choice.recipe)) if is_ours else choice.source
        flags, text = split_pragma(text)
        text = without_line_markers(text).strip()
        self.system_headers |= dict.fromkeys(_ANY_INCLUDE.findall(text))
        text = _EMPTY_TEST.sub("", _ANY_INCLUDE.sub("", text)).strip()
        # The kernel is no longer in the global namespace.
        text = text.replace(f"{ENTRY_POINT}::", ENTRY_POINT)
        # With C's linkage, two variants of one kernel would have the same name.
        text = re.sub(r'\bextern\s*"C"', 'extern "C++"', text)
        if guarded:
            text = text.replace("__cluster_dims__(", f"{self.guard}_CLUSTER_DIMS(")
            text = _guard_bodies(text, self.guard)
        if choice.recipe.step_file or not is_ours:
            text = "".join(f"using ::{name};\n" for name in builtins_in(text)) + text
        undefined = [flag[2:] for flag in choice.recipe.flags if flag.startswith("-U")]
        macros = dict.fromkeys([*_DEFINE.findall(text), *filter(str.isidentifier, undefined)])
        saved = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in macros)
        if flags:
            self.flags[" ".join(flags)] = None
            saved = f"// Tuned with {' '.join(flags)}\n{saved}"
        return saved + text + "".join(f'\n#pragma pop_macro("{name}")' for name in macros)

    def _without_shared(self, text: str) -> str:
        for name in _OWN_INCLUDE.findall(text):
            if name not in self.shared_headers:
                header = read_source(SHARED_HEADERS / name).replace("#pragma once\n", "")
                self.shared_headers[name] = self._without_shared(header).strip()
        return _OWN_INCLUDE.sub("", text)


def _guard_bodies(text: str, guard: str) -> str:
    """CUDA wants the same kernels declared for every architecture, so only bodies may differ.

    A body that macros or conditionals make hard to delimit stays as it is.
    """
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
    for kernel in reversed(list(re.finditer(r"\b__global__\b[^;{]*\{", code))):
        depth = 0
        for brace in re.compile("[{}]").finditer(code, kernel.end() - 1):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                body = text[kernel.end() : brace.start()].strip("\n")
                if _is_self_contained(body):
                    guarded = f"\n#if {guard}\n{body}\n#endif\n"
                    text = text[: kernel.end()] + guarded + text[brace.start() :]
                break
    return text


def _is_self_contained(body: str) -> bool:
    """Whether every conditional that it touches begins and ends within it."""
    depth = 0
    for directive in re.findall(r"(?m)^[ \t]*#[ \t]*(if|el|endif)", body):
        if directive != "if" and depth == 0:
            return False
        depth += {"if": 1, "el": 0, "endif": -1}[directive]
    return depth == 0
