"""The compile pool's children: started ahead, loaded once, and gone when it closes."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import wait_until

from autotune.core.trial import Status, VariantError
from autotune.device.compile_cache import CompileCache
from autotune.device.compile_pool import CompilePool


@dataclass(frozen=True)
class Marking:
    """Leaves a file for each process that loads it, and compiles to that process's number."""

    folder: Path
    load_seconds: float = 0.0
    name: str = "marking"

    def cache_key(self, source, entries):
        return repr((self, source))

    def load(self):
        time.sleep(self.load_seconds)
        (self.folder / str(os.getpid())).touch(exist_ok=False)

    def compile(self, source, entries):
        if source == "die":
            os._exit(3)
        if source.startswith("slow"):
            time.sleep(0.2)
        if source.endswith("wrong"):
            raise VariantError(Status.COMPILE_ERROR, "wrong")
        return str(os.getpid()).encode()


@pytest.fixture
def pool_of(tmp_path, real_processes):
    pools = []

    def make(**options):
        (folder := tmp_path / "loaded").mkdir()
        pools.append(pool := CompilePool([Marking(folder, **options)]))
        pool.resize(2)
        return pool

    yield make
    for pool in pools:
        pool.close()


def loaded(pool, at_least=0):
    markers = pool.toolchains[0].folder.iterdir
    wait_until(lambda: len([*markers()]) >= at_least, seconds=60)
    return {int(path.name) for path in markers()}


def test_children_that_were_started_ahead_do_all_the_compiling(pool_of):
    pool = pool_of()
    pool.prestart()
    ahead = loaded(pool, at_least=2)
    futures = [pool.submit(f"source {number}", (), 60) for number in range(8)]
    assert {int(future.result()) for future in futures} <= ahead == loaded(pool)


def test_closing_ends_children_that_never_compiled(pool_of):
    pool = pool_of()
    pool.prestart()
    pids = loaded(pool, at_least=2)
    pool.close()
    assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def test_loading_does_not_count_against_a_compile_s_time(pool_of):
    pool = pool_of(load_seconds=1.5)
    assert int(pool.submit("source", (), 1.0).result()) in loaded(pool)


def test_a_compile_is_timed_without_the_loading_even_if_it_fails(pool_of):
    pool = pool_of(load_seconds=1.5)
    assert pool.seconds_of("slow", ()) is None
    pool.submit("slow", (), 60).result()
    assert pool.submit("slow and wrong", (), 60).exception()
    assert 0.2 <= pool.seconds_of("slow", ()) < 1.5
    assert 0.2 <= pool.seconds_of("slow and wrong", ()) < 1.5


def test_a_cached_binary_has_the_time_of_the_compile_that_made_it_or_none(pool_of):
    pool = pool_of()
    pool.submit("slow", (), 60).result()
    CompileCache().put(pool.toolchains[0].cache_key("untimed", ()), b"binary")
    later = CompilePool(pool.toolchains)
    assert later.submit("slow", (), 60).done() and later.submit("untimed", (), 60).done()
    assert later.seconds_of("slow", ()) == pool.seconds_of("slow", ()) >= 0.2
    assert later.seconds_of("untimed", ()) is None
    later.close()


def test_a_child_that_dies_is_replaced_by_a_loaded_one(pool_of):
    pool = pool_of()
    pool.resize(1)
    pool.prestart()
    [first] = loaded(pool, at_least=1)
    with pytest.raises(VariantError, match="exit status 3") as failure:
        pool.submit("die", (), 60).result()
    assert failure.value.status is Status.COMPILE_ERROR
    assert {int(pool.submit("source", (), 60).result())} == loaded(pool) - {first}
