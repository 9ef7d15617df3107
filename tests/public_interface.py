"""The calls, commands and operators of whichever autotune is imported, as plain data.

Run with a release on PYTHONPATH, it prints that release's `interface.json`.
"""

import inspect
import json

import typer

import autotune
from autotune.cli.app import app

OPERATORS = ("matmul", "linear", "transpose")


def calls():
    """Each public name, with its parameters if it has any to give."""
    return {name: _parameters(getattr(autotune, name)) for name in autotune.__all__}


def _parameters(value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if is_error or not (inspect.isfunction(value) or type(value) is type):
        return []
    return [
        {"name": p.name, "kind": p.kind.name, "default": _default(p)}
        for p in inspect.signature(value).parameters.values()
    ]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return "a function" if callable(parameter.default) else repr(parameter.default)


def commands():
    found = typer.main.get_command(app).commands
    return {name: _command(command.params) for name, command in found.items()}


def _command(parameters):
    arguments = [p for p in parameters if p.param_type_name == "argument"]
    options = [p for p in parameters if p.param_type_name == "option"]
    return {
        "arguments": [{"count": p.nargs, **_value(p)} for p in arguments],
        "flags": {
            flag: {"takes_value": not p.is_flag, "repeats": p.multiple, **_value(p)}
            for p in options
            for flag in (*p.opts, *p.secondary_opts)
        },
    }


def _value(parameter):
    default = None if parameter.required or parameter.default is None else str(parameter.default)
    return {"required": parameter.required, "default": default}


def operators():
    import torch

    import autotune.pytorch.operators  # noqa: F401

    return {name: str(getattr(torch.ops.autotune, name).default._schema) for name in OPERATORS}


if __name__ == "__main__":
    print(
        json.dumps({"calls": calls(), "commands": commands(), "operators": operators()}, indent=1)
    )
