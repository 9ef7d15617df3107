"""`source`: the CUDA that one config generates, with no GPU and no compiler."""

import os

from autotune.catalog import Subject
from autotune.commands.observer import Observer
from autotune.core.device import H100, KNOWN_DEVICES
from autotune.core.problem import Problem
from autotune.core.trial import format_config
from autotune.includes import without_line_markers
from autotune.rendering import make_variant
from autotune.space import legal_spaces
from autotune.store.database import Database, database_path
from autotune.store.results import match_device


def generate_source(
    subject: Subject,
    problem: Problem,
    gpu: str | None,
    db: str | os.PathLike[str] | None,
    observer: Observer,
) -> str:
    """Parameters that were left open take the legal values nearest to the family's first start."""
    device = H100
    if gpu:
        with Database(database_path(db), create=False) as database:
            devices = KNOWN_DEVICES | database.devices()
        device = devices[match_device(gpu, devices)]
    space = legal_spaces(subject.families, problem, device)[0]
    start = space.family.starts[0] if space.family.starts else {}
    config = max(space.configs, key=lambda config: len(config.items() & start.items()))
    observer.notice(f"{problem} on {device.name}: {space.family.name} {format_config(config)}")
    return without_line_markers(make_variant(space.family, problem, config, device).source)
