"""Recorded timings as the spaces that a search takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.codegen.space import MAX_COMBINATIONS, Space
from autotune.core.errors import AutotuneError, errors_at
from autotune.core.family import Family
from autotune.core.plan import Config, Plan, Scalar
from autotune.core.trial import config_key
from autotune.search.replay.files import read_text
from autotune.search.replay.formats import RecordedTime, read_timings

MAX_PARAMETERS = 100


@dataclass(frozen=True)
class RecordedSpace:
    spaces: Sequence[Space]
    times: Mapping[tuple[str, str], float | None]
    """By family and `config_key`. None is a failure."""

    @property
    def optimum_us(self) -> float:
        return min(filter(None, self.times.values()))

    def time_us(self, family: str, config: Config) -> float | None:
        return self.times[family, config_key(config)]


def read_recorded_space(path: Path) -> RecordedSpace:
    with errors_at(str(path)):
        return make_recorded_space(read_timings(read_text(path)))


def make_recorded_space(timings: Iterable[RecordedTime]) -> RecordedSpace:
    """Of a config's several timings, a fresh one counts before a stale one, and then the last."""
    kept: dict[tuple[str, str], RecordedTime] = {}
    problems = set()
    for timing in timings:
        key = timing.family, config_key(timing.config)
        if key not in kept or timing.stale <= kept[key].stale:
            kept[key] = timing
        problems.add(timing.problem)
        if len(kept) > MAX_COMBINATIONS:
            raise AutotuneError(f"it has more than {MAX_COMBINATIONS:,} configs")
    if len(problems) > 1:
        raise AutotuneError(
            f"it holds {len(problems)} problems; export one, by shape, --dtype, --gpu and --timing"
        )
    if not any(timing.time_us for timing in kept.values()):
        raise AutotuneError("no config in it has a time")
    families: dict[str, list[Config]] = {}
    for timing in kept.values():
        families.setdefault(timing.family, []).append(timing.config)
    spaces = [_space(name, families[name]) for name in sorted(families)]
    return RecordedSpace(spaces, {key: timing.time_us for key, timing in kept.items()})


def _space(family: str, configs: Sequence[Config]) -> Space:
    """All is sorted, so the file's order of rows and columns says nothing to the search."""
    names = sorted(configs[0])
    if len(names) > MAX_PARAMETERS:
        raise AutotuneError(f"it has {len(names):,} parameters; the most is {MAX_PARAMETERS}")
    for config in configs:
        if differing := config.keys() ^ names:
            raise AutotuneError(f"only some configs of {family} have {min(differing)}")
    values = {name: sorted({config[name] for config in configs}, key=_order) for name in names}
    in_order = sorted(configs, key=lambda config: [_order(config[name]) for name in names])
    return Space(Family(family, "replay", "", _refuse_to_plan, values), in_order)


def _order(value: Scalar) -> tuple[bool, Scalar]:
    return isinstance(value, str), value


def _refuse_to_plan(*_: object) -> Plan:
    raise AutotuneError("a recorded config has a time, but no kernel to launch")
