"""The commands. Each imports what it needs only once its input has been checked."""

import atexit
import gc
import re
import signal
import sys
import warnings
from typing import Any

import typer

from autotune.cli import bench, doctor, export, import_, query, replay, report, run, soak, source
from autotune.cli.options import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_NO_RESULT
from autotune.core.errors import AutotuneError, NoResultError, Notice
from autotune.core.problem import parse_shape
from autotune.device.address_space import limit_note

app = typer.Typer(
    help="Generates CUDA kernel variants, proves each one right, and keeps the fastest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(query.query)
app.command()(export.export)
app.command("import")(import_.import_)
app.command()(report.report)
app.command()(source.source)
app.command()(bench.bench)
app.command()(soak.soak)
app.command()(replay.replay)
app.command()(doctor.doctor)


def main() -> None:
    # Collecting while the libraries load, and again at exit, would take a third of a query's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Schedulers stop jobs with SIGTERM, and shells start background jobs with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    _print_notices_plainly()
    try:
        # A negative shape would otherwise be reported as an unknown option.
        for argument in filter(re.compile(r"-[0-9]+[xX]").match, sys.argv[1:]):
            parse_shape(argument)
        app(prog_name="autotune")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except MemoryError:
        print(f"error: out of memory{limit_note()}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except (AutotuneError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_NO_RESULT if isinstance(error, NoResultError) else EXIT_BAD_INPUT)


def _print_notices_plainly() -> None:
    usual = warnings.formatwarning

    def format(message: Warning | str, category: type[Warning], *place: Any) -> str:
        return f"{message}\n" if category is Notice else usual(message, category, *place)

    warnings.formatwarning = format  # type: ignore[assignment]
    warnings.simplefilter("always", Notice)
