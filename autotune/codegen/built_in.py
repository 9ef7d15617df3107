"""Where the built-in operations and families are."""

from importlib.resources import files
from pathlib import Path

BUILT_IN_PACKAGE = "autotune.templates"
TEMPLATES = Path(str(files(BUILT_IN_PACKAGE))).resolve()
