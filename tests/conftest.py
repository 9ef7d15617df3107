import gc
import os
import uuid
from contextlib import nullcontext
from importlib.util import find_spec

import fork_server
import pytest
from helpers import Cli

from autotune.codegen.catalog import load_tunable
from autotune.device.backends import has_driver, open_runner
from autotune.device.session import DeviceSession
from autotune.runtime.prepared_call import forget_results


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk through PyTorch's million objects.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (has_driver() and find_spec("pycuda")):
        pytest.skip("needs an NVIDIA GPU and PyCUDA")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One compile cache for the whole test run, its parallel workers included."""
    root = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
        patch.setenv("AUTOTUNE_CACHE", str(shared / "cache"))
        patch.delenv("AUTOTUNE_DB", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_starts(private_cache, tmp_path_factory):
    """Where there is a GPU, every process starts as it does for a user."""
    with nullcontext() if has_driver() else fork_server.running(tmp_path_factory.mktemp("server")):
        yield


@pytest.fixture
def real_processes(monkeypatch):
    """For a test of the processes themselves: none is forked. Gives a mark that they inherit."""
    marker = uuid.uuid4().hex
    monkeypatch.setenv("TEST_MARKER", marker)
    return marker


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_results()
    fork_server.accept_environment()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def random(device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=device).to(dtype)


@pytest.fixture(scope="module")
def session(device):
    with DeviceSession(device) as opened:
        yield opened


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "test.db")


@pytest.fixture
def set_candidates(monkeypatch):
    """Takes the matmul families' candidates away. What it gives sets others, by family."""

    def set_lists(**lists):
        for family in load_tunable("matmul").families:
            configs = lists.get(family.name)
            monkeypatch.setitem(vars(family), "candidates", configs and (lambda _, c=configs: c))

    set_lists()
    return set_lists


@pytest.fixture(scope="module")
def runner():
    opened = open_runner("cuda:0")
    yield opened
    opened._context.pop()
