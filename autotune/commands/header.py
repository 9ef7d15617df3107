"""`export --format cuda`: which device and which kinds of problem go into the header."""

from dataclasses import replace

from autotune.commands.lookup import Query
from autotune.core.errors import AutotuneError
from autotune.dispatch.library import Library
from autotune.header.writing import write_header
from autotune.store.database import Database, database_path
from autotune.store.results import ProblemKey


def header_text(query: Query) -> str:
    """Without `--gpu`, your own results decide the device before the shipped ones do."""
    with Database(database_path(query.db), create=False) as database:
        results = query.results(database)
        selection = query.selection(results)
        own = replace(query, db=database.path).results(database).winners(selection)
        names = sorted(set((results.winners(selection) if own.empty else own)["device"]))
        if not names:
            raise query.no_match()
        if len(names) > 1:
            raise AutotuneError(f"a header is for one device; --gpu picks from {', '.join(names)}")
        device, selection = results.devices()[names[0]], replace(selection, device=names[0])
        winners = results.winners(selection).to_dict("records")
        kinds = sorted({ProblemKey.of(winner).kind for winner in winners})
        libraries = {
            op: Library(results, query.origin(selection) or op, device, selection)
            for op in {kind.op for kind in kinds}
        }
        return write_header([(libraries[kind.op], kind) for kind in kinds], device)
