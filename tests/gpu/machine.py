"""Finds the GPU and cuBLAS, and says what is being checked on what."""

import ctypes
import importlib.metadata
import os
import pathlib
import re
import subprocess
import sys

from compare import describe_machine
from harness import BIN, ROOT

CUDA_MODULE = BIN.parent / "lib/paramux/libparamux-cuda.so"


def output_of(*words):
    try:
        return subprocess.run(words, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""


def first_gpu():
    """Asks the driver, which unlike nvidia-smi heeds CUDA_VISIBLE_DEVICES. Raises OSError."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function, *arguments):
        if status := getattr(driver, function)(*arguments):
            raise OSError(f"{function} returned {status}")

    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDriverGetVersion", ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    return f"{name.value.decode()}, with a driver for CUDA {major}.{minor}"


def linked_cublas():
    found = re.search(r"libcublas\.so\S* => (/\S+)", output_of("ldd", CUDA_MODULE))
    return found and os.path.realpath(found[1])


def find_cublas():
    """A host may have cuBLAS only in a toolkit that the loader does not know, or among PyTorch's
    packages. The first such folder that serves the module is left on the library path."""
    given = os.environ.get("LD_LIBRARY_PATH", "")
    folders = ["", pathlib.Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")]
    folders += [it for entry in sys.path for it in pathlib.Path(entry).glob("nvidia/cu*/lib")]
    for folder in folders:
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [given, str(folder)]))
        if path := linked_cublas():
            return path
    os.environ["LD_LIBRARY_PATH"] = given
    return "not found"


def toolkit():
    """The release of nvcc that built the module, which it notes beside the kernels."""
    if not CUDA_MODULE.exists():
        return "none, as the build has no CUDA module"
    found = re.search(
        rb"Cuda compilation tools, release [\d.]+, V([\d.]+)", CUDA_MODULE.read_bytes()
    )
    return f"CUDA {found[1].decode()}" if found else "unknown"


def commit():
    if (noted := ROOT / "COMMIT").exists():
        return noted.read_text().strip()
    describe = ["describe", "--always", "--dirty", "--abbrev=12", "--exclude", "*"]
    return output_of("git", "-C", ROOT, *describe) or "unknown"


def pytorch():
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return f"not installed for {sys.executable}"


def prepare(device):
    """Prints the set-up, and returns whether the checks have a GPU."""
    gpu, absence = None, "this is a rehearsal on the simulated device"
    if device == "cuda":
        try:
            gpu = first_gpu()
        except OSError as error:
            absence = error
    print(f"GPU:     {gpu or f'none; {absence}'}")
    print(f"toolkit: {toolkit()}")
    print(f"cuBLAS:  {find_cublas()}")
    print(f"CPU:     {describe_machine()}")
    print(f"PyTorch: {pytorch()}")
    print(f"commit:  {commit()}\n")
    return gpu is not None
