"""The commands that pip installs. Each becomes the program of its name inside the package paramux,
which is slow to import and so is only looked up."""

import importlib.util
import os
import signal
import sys
from typing import NoReturn


def _become(name: str) -> NoReturn:
    package = importlib.util.find_spec("paramux")
    assert package
    paths = (os.path.join(it, "bin", name) for it in package.submodule_search_locations or ())
    program = next(filter(os.path.exists, paths))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


def worker() -> NoReturn:
    _become("paramux-worker")


def server() -> NoReturn:
    _become("paramux-server")


def launch() -> NoReturn:
    _become("paramux-launch")
