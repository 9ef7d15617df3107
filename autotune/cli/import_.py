"""The command that merges other databases and exports into the database."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.cli import options


def import_(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Databases, or JSON or CSV exports.")
    ],
    db: Annotated[
        Path | None, Option(help="The database. Default: AUTOTUNE_DB or results/autotune.db.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Merge other databases or exports into the database."""
    from autotune.store.imports.files import merge_files

    tallies = zip(files, merge_files(files, db), strict=True)
    if as_json:
        print(json.dumps([{"file": str(f), **asdict(tally)} for f, tally in tallies], indent=2))
        return
    for file, tally in tallies:
        counts = ", ".join(f"{count:,} {fate}" for fate, count in asdict(tally).items())
        print(f"{file}: {counts}")
