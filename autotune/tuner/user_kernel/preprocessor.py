"""Runs the host's preprocessor on a variant's source, to read it as a GPU's compiler will."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from autotune.codegen.cuda_file.items import parse
from autotune.codegen.cuda_file.system_headers import header_of, if_present
from autotune.core.errors import AutotuneError
from autotune.device.cpu.compiler import INCLUDE, HostCompiler, cuda_macros
from autotune.device.gpu.nvcc import toolkit_headers

_OPTIONAL_INCLUDE = re.compile(r"#if __has_include\((.+)\)\n(#include \1)\n#endif")
# A limit on CPU seconds ends a macro that expands for ever, even if this process is killed first.
_LIMITED = ("sh", "-c", 'ulimit -c 0; ulimit -t 2; exec "$@"', "sh")


@dataclass(frozen=True)
class Preprocessed:
    text: str
    """With the `#include`s that were reached, and without their contents."""
    missing_headers: list[str]
    is_as_written: bool = False


def preprocess(source: str) -> Preprocessed:
    """Where no preprocessor is installed, or it does not finish, the source stays as written."""
    file = parse(_OPTIONAL_INCLUDE.sub(r"\2", source))
    includes = {item: header_of(file, item) for item in file.directed("include")}
    asking = file.edited(
        (item.start, item.end, _report(header)) for item, header in includes.items()
    )
    try:
        compiler = HostCompiler.find()
    except AutotuneError:
        quoted = [name[1:-1] for name in includes.values() if name.startswith('"')]
        return Preprocessed(source, quoted, is_as_written=True)
    folders = [f"-idirafter{folder}" for folder in (*toolkit_headers(), INCLUDE)]
    options = ("-std=c++17", "-E", "-P", "-w", "-DCUDA_VERSION=CUDART_VERSION", *cuda_macros())
    run = subprocess.run(
        [*_LIMITED, *compiler.command, *options, *folders, "-xc++", "-"],
        input=f"{asking}\n#pragma end\n",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=Path(os.sep),  # It would look for headers in the working directory.
    )
    if "#pragma end" not in run.stdout:  # An `#error` is no reason: a later config may pass it.
        return Preprocessed(source, [], is_as_written=True)
    missing = re.findall(r"(?m)^\s*#pragma missing [<\"]?([^>\"\n]*)", run.stdout)
    text = re.sub(r"(?m)^\s*#pragma (?:found|missing) ", "#include ", run.stdout)
    text = re.sub(r"(?m)^\s*#pragma .*", "", text)
    return Preprocessed(f'#line 1 "preprocessed"\n{text}', list(dict.fromkeys(missing)))


def _report(header: str) -> str:
    return if_present(header, f"#pragma found {header}\n#else\n#pragma missing {header}")
