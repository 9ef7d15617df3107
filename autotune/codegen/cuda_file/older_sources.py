"""Release 0.1.0 kept less of a file, so the same kernel may have another hash in its databases."""

import re

from autotune.codegen.cuda_file.extraction import roots_of
from autotune.codegen.cuda_file.items import CONDITIONALS, parse
from autotune.codegen.cuda_file.parameters import unroll_pragmas
from autotune.codegen.cuda_file.reachability import reachable
from autotune.codegen.includes import without_comments
from autotune.core.trial import Recipe

_ITS_LAST_MARKER = '#line 1 "after the end of the file"'
_ADDED_SINCE = re.compile(r"(?m)^#if __has_include.*\n.*\n#endif$")


def is_same_kernel(stored: str, today: str, recipe: Recipe) -> bool:
    """Whether an older source has all that the kernel names today, and has it unchanged."""
    return _ITS_LAST_MARKER in stored and _meaning(stored, recipe) == _meaning(today, recipe)


def _meaning(source: str, recipe: Recipe) -> tuple[list[object], set[str]]:
    """The items that the kernel names, each with its conditions; and the parameters' macros."""
    file = parse(_ADDED_SINCE.sub("", source))
    file = parse(
        file.edited(unroll_pragmas(file, {n: str(v) for n, v in recipe.constants.items()}))
    )
    kept, _ = reachable(file, roots_of(recipe.extract, recipe.constants), guessing=False)
    parameters = {item for item in kept if item.directive and item.macro[0] in recipe.constants}
    listed, conditions = dict[object, None](), list[str]()
    for item in sorted({*kept, *file.directed(*CONDITIONALS)}, key=lambda item: item.start):
        text = " ".join(item.code.split())
        if item.directive.startswith("if"):
            conditions.append("" if "INCLUDED_ONCE" in text else f"{item.directive} {text}")
        elif item.directive == "endif":
            del conditions[-1:]
        elif item.directive in CONDITIONALS:
            conditions[-1:] = [" ".join([*conditions[-1:], item.directive, text])]
        elif item not in parameters:
            written = without_comments(file.text[item.start : item.end])
            tokens = " ".join(re.sub(r"#line .*", "", written).split()).rstrip(" ;")
            listed[(*filter(None, conditions), *item.namespaces, tokens)] = None
    return list(listed), {item.macro[0] for item in parameters}
