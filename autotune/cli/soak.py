"""The command that tests the built-in kernels on random problems."""

import itertools
import shlex
import sys
from collections import Counter
from dataclasses import replace
from typing import Annotated

from typer import Option

from autotune.cli import options
from autotune.codegen.space import narrow
from autotune.core.errors import AutotuneError, NoResultError, notify
from autotune.tuner.settings import COMPILERS, Settings


def soak(
    operation: options.AnyOperation = None,
    draws: Annotated[int, Option(min=1, help="How many kernels to try, each on a problem.")] = 5000,
    families: options.Families = None,
    seed: Annotated[int, Option(help="Seeds the draws and the test data.")] = 0,
    compiler: options.Compiler = COMPILERS[0],
    device: options.Device = "auto",
) -> None:
    """Verify random built-in kernels on random problems, and launch each many times in a row."""
    from autotune.codegen.catalog import built_in_operations, is_family_file, load_tunable
    from autotune.device.session import DeviceSession
    from autotune.tuner.bug_report import describe_our_bug
    from autotune.tuner.progress import ProgressBar
    from autotune.tuner.soak import loop
    from autotune.tuner.soak.draws import Draws

    settings = Settings(seed=seed, compiler=compiler.lower())
    if operation and is_family_file(operation):
        raise AutotuneError("soak takes a built-in operation, not a family file")
    if families and not operation:
        raise AutotuneError("--family needs an operation, as in: soak matmul --family wgmma")
    tunables = [
        replace(tunable, families=tuple(narrow(tunable.families, chosen, {})))
        for tunable in map(load_tunable, [operation] if operation else built_in_operations())
        for chosen in [options.parse_families(families)]
    ]
    command = ["autotune", "soak", *([operation] if operation else []), "--seed", str(seed)]
    command += [word for family in families or () for word in ("--family", family)]
    command += ["--compiler", compiler, "--device", device]
    tried, failed = Counter[str](), Counter[str]()
    try:
        with (
            ProgressBar(visible=True) as bar,
            DeviceSession(device, None, settings.compiler) as session,
        ):
            bar.show("soak")
            series = itertools.islice(Draws(tunables, session.device, seed), draws)
            for draw, failure in loop.soak(session, series, seed):
                name = f"{draw.problem.op} {draw.family.name}"
                tried[name] += 1
                bar.update(tried.total() / draws, f"{tried.total()} draws, {failed.total()} failed")
                if failure:
                    failed[name] += 1
                    kernel = (draw.family.name, draw.config)
                    again = shlex.join([*command, "--draws", str(tried.total())])
                    found = (failure.status, str(failure))
                    notify(describe_our_bug(draw.problem, *kernel, *found, soak=again))
    finally:
        for name, count in sorted(tried.items()):
            sys.stdout.write(f"{name:<24}{count:>7} draws{failed[name]:>7} failed\n")
    if failed:
        raise NoResultError(f"{failed.total()} of {tried.total()} draws failed")
    print(f"All {tried.total()} draws passed on {session.device.name}.")
