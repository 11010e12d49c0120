import gc
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import pytest
from cheap_pictures import charts_painted_once, small_films_and_strips
from helpers import DOUBLES

import isaac_maskppo.sim.backends  # before torch, in case Isaac Gym is installed
from isaac_maskppo.cli.main import main

import torch  # isort: skip


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


def pytest_collection_finish():
    gc.freeze()  # the libraries' million objects need no looking at in every collection


@pytest.fixture(autouse=True, scope="module")
def _few_objects():
    """Likewise for the libraries that tests import later. Opening an environment looks at every unfrozen object."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _same_threads():
    """rl-games' Runner sets their number for the whole process, and sums round differently with another."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True, scope="session")
def _maps_timed_once():
    """An audit repeats each method for half a second to time it, and no test reads a time."""
    with mock.patch("isaac_maskppo.explain.audit.survey.SECONDS_TO_TIME", 0):
        yield


@pytest.fixture(autouse=True, scope="module")
def _cheap_pictures(request):
    """The tests of privacy, and those that measure the explain page's files, paint every picture in full."""
    with ExitStack() as stack:
        if request.path.parent.name != "utils" and request.path.name != "test_pages.py":
            stack.enter_context(charts_painted_once())
            stack.enter_context(small_films_and_strips())
        yield


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """So that imported meshes stay out of the user's cache. Child processes inherit it."""
    with mock.patch.dict(os.environ, MASKPPO_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(autouse=True, scope="session")
def _one_fork_server():
    """Its first user starts it, and it serves every worker and `Forked` of the session. So it loads what all need."""
    ours = "cli.train", "training.ppo.learner", "training.a3c.worker", "tasks.atari.task", "tasks.grasp.task"
    forkserver.set_forkserver_preload(["torch._dynamo", *(f"isaac_maskppo.{name}" for name in ours)])
    with mock.patch.object(forkserver, "set_forkserver_preload"):
        yield


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("MASKPPO_REFERENCE_DATA")
    if not folder:
        pytest.skip("MASKPPO_REFERENCE_DATA is not set (see docs/development.md)")
    return Path(folder).resolve()


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    """Runs a command that must fail, and returns its one line of explanation."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def gymapi(monkeypatch):
    """Installs the double of Isaac Gym for one test."""
    if isaac_maskppo.sim.backends.is_installed("isaacgym"):
        pytest.skip("the real Isaac Gym is installed: run `maskppo doctor`")
    monkeypatch.syspath_prepend(DOUBLES)
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "torch")  # it refuses to load after torch, like the real one
        import isaacgym.gymapi
    yield isaacgym.gymapi
    for name in [name for name in sys.modules if name.startswith(("isaacgym", "isaac_maskppo.sim.isaacgym.s"))]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def released(reference_data):
    """The authors' Breakout agent."""
    return reference_data / "atari/BreakoutNoFrameskip-v4_Mask-A3C-double+ConvLSTM_best.dat"


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Opens a file, and fails the test if the page asks for anything else or has an error."""
    context, complaints = browser.new_context(), []

    def opened(path):
        page = context.new_page()
        allowed = path.as_uri(), "data:", "blob:"
        page.on("request", lambda request: request.url.startswith(allowed) or complaints.append(request.url))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert complaints == []
