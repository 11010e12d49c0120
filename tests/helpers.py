import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from isaac_maskppo.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
DOUBLES = ROOT / "tests/doubles"
TINY = ("recipe=quick", "num_envs=2", "train.minibatches=1", "episodes=1", "rl_device=cpu")  # 24 steps an epoch
SMALL_PICTURES = "task.sensors.size=32"


def maskppo(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def launch(*arguments, **options):
    """Runs `train.py` in a new interpreter. `forked` is quicker, where Python's start and exit do not matter."""
    command = [sys.executable, str(ROOT / "train.py"), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


class Forked:
    """Like a `Popen` of a function whose result is the exit status. The workers' server forks it, with torch loaded."""

    def __init__(self, function, *arguments):
        self.stdout = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        context = multiprocessing.get_context("forkserver")
        self._process = context.Process(target=_call, args=(function, arguments, self.stdout.name, dict(os.environ)))
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self):
        self._process.join()
        with self.stdout:
            return self.stdout.read(), None


def _call(function, arguments, log, environment):
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.exit(function(*arguments))


def forked(*arguments):
    """Runs a command in a process of its own."""
    return Forked(main, [str(argument) for argument in arguments])


def wait_for(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_json(path):
    return json.loads(Path(path).read_text())


def logged(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
