"""The command that tests the built-in kernels on random problems."""

import itertools
import sys
from collections import Counter
from dataclasses import replace
from typing import Annotated

from typer import Option

from autotune.cli import display, options
from autotune.core.errors import AutotuneError, NoResultError
from autotune.tuning.settings import Settings


def soak(
    operation: options.AnyOperation = None,
    draws: Annotated[int, Option(min=1, help="How many kernels to try, each on a problem.")] = 5000,
    families: options.Families = None,
    seed: Annotated[int, Option(help="Seeds the draws and the test data.")] = 0,
    compiler: Annotated[str, Option(help="nvrtc, or nvcc, which is slower.")] = "nvrtc",
    device: options.Device = "auto",
) -> None:
    """Verify random built-in kernels on random problems, and launch each many times in a row."""
    from autotune.catalog import built_in_operations, is_family_file, load_subject
    from autotune.commands.bugs import describe_our_bug
    from autotune.commands.run import open_lab
    from autotune.soak import loop
    from autotune.soak.draws import Draws
    from autotune.space import narrow

    settings = Settings(seed=seed, compiler=compiler.lower())
    if operation and is_family_file(operation):
        raise AutotuneError("soak takes a built-in operation, not a family file")
    if families and not operation:
        raise AutotuneError("--family needs an operation, as in: soak matmul --family wgmma")
    subjects = [
        replace(subject, families=tuple(narrow(subject.families, chosen, {})))
        for subject in map(load_subject, [operation] if operation else built_in_operations())
        for chosen in [options.parse_families(families)]
    ]
    tried, failed = Counter[str](), Counter[str]()
    bar = display.ProgressBar()
    try:
        with bar, open_lab(device, None, bar, settings.compiler) as lab:
            bar.begin("soak")
            series = itertools.islice(Draws(subjects, lab.device, seed), draws)
            for draw, failure in loop.soak(lab, series, seed):
                name = f"{draw.problem.op} {draw.family.name}"
                tried[name] += 1
                bar.report(tried.total() / draws, f"{tried.total()} draws, {failed.total()} failed")
                if failure:
                    failed[name] += 1
                    kernel = (draw.family.name, draw.config)
                    bar.notice(
                        describe_our_bug(draw.problem, *kernel, failure.status, str(failure))
                    )
    finally:
        for name, count in sorted(tried.items()):
            sys.stdout.write(f"{name:<24}{count:>7} draws{failed[name]:>7} failed\n")
    if failed:
        raise NoResultError(f"{failed.total()} of {tried.total()} draws failed")
    print(f"All {tried.total()} draws passed on {lab.device.name}.")
