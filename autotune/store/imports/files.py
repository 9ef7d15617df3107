"""`import`: merges databases and exports into the database."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from autotune.core.errors import AutotuneError
from autotune.store.database import Database, database_path, is_sqlite
from autotune.store.imports.audit import audit, templates_of
from autotune.store.imports.checks import check_records, check_template
from autotune.store.imports.merge import Tally, count_trials, merge
from autotune.store.imports.records import read_records
from autotune.store.imports.rows import stage

MAX_EXPORT_BYTES = 256 * 2**20
MAX_DATABASE_BYTES = 16 * 2**30


def merge_files(files: Sequence[Path], db: str | os.PathLike[str] | None) -> Iterator[Tally]:
    """A tally for each file. Nothing is written unless every file is sound."""
    with TemporaryDirectory(prefix="autotune-") as folder:
        sources = [_checked(file, Path(folder, f"{n}.db")) for n, file in enumerate(files)]
        path = database_path(db)
        for source in sources:
            is_itself = path.exists() and path.samefile(source)
            with Database(path, create=not is_itself) as target:
                tally = (
                    Tally(unchanged=count_trials(target)) if is_itself else merge(target, source)
                )
            yield tally


def _checked(file: Path, scratch: Path) -> Path:
    """A sound database of the file's results: the file itself, or `scratch`."""
    if not file.is_file():
        raise AutotuneError(f"there is no file {file}")
    if is_sqlite(file):
        _check_database(file)
        return file
    if file.stat().st_size > MAX_EXPORT_BYTES:
        limit = f"{MAX_EXPORT_BYTES >> 20} MiB"
        raise AutotuneError(f"{file} is larger than {limit}: import the database that it came from")
    stage(check_records(file, read_records(file)), scratch)
    return scratch


def _check_database(file: Path) -> None:
    if file.stat().st_size > MAX_DATABASE_BYTES:
        limit = f"{MAX_DATABASE_BYTES >> 30} GiB"
        raise AutotuneError(f"{file} is larger than {limit}: export its winners, and import those")
    with Database(file, create=False) as database:
        if database.is_blank:
            raise AutotuneError(f"{file} is not an autotune database")
        audit(database)
        templates = templates_of(database)
    try:
        for template in templates:
            check_template(template, file)
    except AutotuneError as error:
        raise AutotuneError(f"{file}: {error}") from None
