"""The package's own shape. import-linter holds the order of its imports."""

import ast
import pkgutil
from functools import cache
from pathlib import Path

import autotune

PACKAGE = Path(autotune.__file__).parent
HEAVY_OR_OPTIONAL = {
    *("numpy", "pandas", "jinja2", "rich", "plotly", "optuna", "tree_sitter", "threadpoolctl"),
    *("torch", "pycuda", "cuda", "pynvml", "distributed"),
}


def test_no_module_hides_a_public_name():
    """Importing `autotune.export`, were it a module, would replace the function of that name."""
    modules = {module.name for module in pkgutil.iter_modules(autotune.__path__)}
    assert "exporters" in modules
    assert not modules & set(autotune.__all__)


def file_of(module):
    path = PACKAGE.parent.joinpath(*module.split("."))
    return next((f for f in (path.with_suffix(".py"), path / "__init__.py") if f.is_file()), None)


def imported_by(statement):
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    children = [f"{statement.module}.{alias.name}" for alias in statement.names]
    return [name for name in children if file_of(name)] or [statement.module]


@cache
def libraries_loaded_by(module):
    if not (module.startswith("autotune.") and file_of(module)):
        return HEAVY_OR_OPTIONAL & {module.partition(".")[0]}
    statements = ast.parse(file_of(module).read_text()).body
    names = [name for statement in statements for name in imported_by(statement)]
    return set().union(*map(libraries_loaded_by, names))


def test_an_import_inside_a_function_puts_off_a_heavy_or_optional_library():
    needless = set()
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for function in ast.walk(ast.parse(path.read_text())):
            for statement in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
                for name in imported_by(statement):
                    if not libraries_loaded_by(name) - libraries_loaded_by(module):
                        needless.add(f"{module} imports {name}")
    assert not needless


def test_importing_the_package_or_the_command_line_loads_no_heavy_library():
    assert libraries_loaded_by("autotune.api") == libraries_loaded_by("autotune.cli.app") == set()
