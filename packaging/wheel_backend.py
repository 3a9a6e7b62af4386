"""scikit-build-core's build backend, but auditwheel then copies the shared libraries that a wheel
needs into it. MPI stays the system's, as it has to be that of the launcher."""

import pathlib
import shutil
import subprocess
import sys
import tempfile
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 - the other hooks


def build_wheel(  # type: ignore[no-redef, unused-ignore]
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        plain = pathlib.Path(
            scratch, build.build_wheel(scratch, config_settings, metadata_directory)
        )
        repair = ["repair", "--exclude", "libmpi*", "--wheel-dir", f"{scratch}/whole", str(plain)]
        subprocess.run([sys.executable, "-m", "auditwheel", *repair], check=True)
        (whole,) = pathlib.Path(scratch, "whole").iterdir()
        shutil.copy(whole, wheel_directory)
    return whole.name
