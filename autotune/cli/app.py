"""The commands. Each imports what it needs only once its input has been checked."""

import atexit
import gc
import re
import signal
import sys

import typer

from autotune.backends.address_space import limit_note
from autotune.cli import benching, looking, replaying, reporting, sharing, soak, tuning
from autotune.cli.options import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_NO_RESULT
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.problem import parse_shape

app = typer.Typer(
    help="Generates CUDA kernel variants, proves each one right, and keeps the fastest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(tuning.run)
app.command()(looking.query)
app.command()(sharing.export)
app.command("import")(sharing.merge)
app.command()(reporting.report)
app.command()(looking.source)
app.command()(benching.bench)
app.command()(soak.soak)
app.command()(replaying.replay)
app.command()(looking.doctor)


def main() -> None:
    # Collecting while the libraries load, and again at exit, would take a third of a query's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Schedulers stop jobs with SIGTERM, and shells start background jobs with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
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
