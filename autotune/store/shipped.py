"""The winners that ship with the package."""

from importlib.resources import files
from pathlib import Path

import pandas as pd

from autotune.codegen.source import hash_templates, render
from autotune.core.trial import Recipe, hash_code
from autotune.store.tables import read_csv, stack

SHIPPED = files("autotune.results")
SHIPPED_HASHES = SHIPPED / "templates.hash"
"""What `describe_templates()` gave when the shipped winners were exported."""


def read_winners() -> pd.DataFrame:
    tables = [file for file in SHIPPED.iterdir() if file.name.startswith("winners-")]
    return stack([read_csv(table.read_text()) for table in tables])


def describe_templates() -> str:
    """The hash of all templates. Then, as their sources do not ship, each winner's code's."""
    winners = read_winners()
    recipes = dict(zip(winners["source_hash"], winners["recipe"], strict=True))
    codes = [f"{h} {hash_code(render(Recipe.from_json(r)))}" for h, r in sorted(recipes.items())]
    return "\n".join([hash_templates(), *codes])


def write_hashes() -> None:
    Path(str(SHIPPED_HASHES)).write_text(describe_templates() + "\n")


def read_hashes() -> tuple[bool, dict[str, str]]:
    """Whether the templates are the same still, and the code's hash for each source's."""
    templates, *codes = SHIPPED_HASHES.read_text().splitlines()
    return templates == hash_templates(), dict(map(str.split, codes))
