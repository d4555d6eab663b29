"""Facts about NVIDIA's driver and libraries, and about what TensorFlow was built for.

TensorFlow gives these only in its log. Reading them takes no memory on any GPU.
"""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graphdsl.engine import loader

Version = tuple[int, ...]

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_CAPABILITY_ATTRIBUTES = (75, 76)
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
# TensorFlow uses no GPU unless it can open all of these. Each has its macro in cuda_config.h.
_LIBRARIES = {
    "cudart": "CUDART",
    "cublas": "CUBLAS",
    "cublasLt": "CUBLAS",
    "cufft": "CUFFT",
    "cusparse": "CUSPARSE",
    "cusolver": "CUSOLVER",
    "cudnn": "CUDNN",
}


class Gpu(NamedTuple):
    name: str
    capability: Version
    memory: int  # in bytes


class Driver(NamedTuple):
    cuda: Version  # the newest that it supports
    gpus: tuple[Gpu, ...] = ()
    failure: str | None = None  # why it did not start


class Build(NamedTuple):
    """What the installed TensorFlow was compiled for."""

    cuda: Version
    cudnn: Version
    capabilities: tuple[Version, ...]
    libraries: dict[str, str]  # file names


class Libraries(NamedTuple):
    missing: tuple[str, ...]
    cudnn: Version | None


def read_driver() -> Driver | None:
    """Returns None if NVIDIA's driver is not installed."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None

    def number(function: str, *args: int) -> int:
        getattr(driver, function)(ctypes.byref(result := ctypes.c_int()), *args)
        return result.value

    major, rest = divmod(number("cuDriverGetVersion"), 1000)
    cuda = (major, rest // 10)
    if (status := driver.cuInit(0)) == _NO_DEVICE:
        return Driver(cuda)
    if status:
        driver.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
        return Driver(cuda, failure=text.value.decode() if text.value else f"error {status}")
    gpus = []
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        driver.cuDeviceGetName(name := ctypes.create_string_buffer(256), len(name), device)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory := ctypes.c_size_t()), device)
        capability = (number("cuDeviceGetAttribute", a, device) for a in _CAPABILITY_ATTRIBUTES)
        gpus.append(Gpu(name.value.decode(errors="replace"), tuple(capability), memory.value))
    return Driver(cuda, tuple(gpus))


def has_card() -> bool:
    """True if the PCI bus holds an NVIDIA GPU, with or without a driver."""
    with suppress(OSError):
        for device in _PCI_DEVICES.iterdir():
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA_VENDOR) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def read_build() -> Build | None:
    """Reads the headers that TensorFlow ships. Returns None if they tell of no build for CUDA."""
    if (package := loader.package_folder()) is None:
        return None
    folder = package / "include" / "third_party" / "gpus"
    try:
        headers = (folder / "cuda/cuda_config.h", folder / "cudnn/include/cudnn_version.h")
        text = "\n".join(header.read_text(encoding="utf-8") for header in headers)
        macros = dict(re.findall(r'(?m)^#define (\w+) "?(\d[\d., ]*)', text))
        capabilities = macros["TF_CUDA_COMPUTE_CAPABILITIES"].split(",")
        return Build(
            tuple(map(int, macros["TF_CUDA_VERSION"].split(".")[:2])),
            (int(macros["CUDNN_MAJOR"]), int(macros["CUDNN_MINOR"])),
            tuple(sorted(divmod(int(item), 10) for item in capabilities)),
            {k: f"lib{k}.so.{macros[f'TF_{macro}_VERSION']}" for k, macro in _LIBRARIES.items()},
        )
    except (OSError, KeyError, ValueError):
        return None


def read_libraries(build: Build) -> Libraries:
    opened = {name: _open(file) for name, file in build.libraries.items()}
    missing = tuple(build.libraries[name] for name, library in opened.items() if library is None)
    if (cudnn := opened["cudnn"]) is None:
        return Libraries(missing, None)
    parts = [ctypes.c_int() for _ in range(3)]
    for index, part in enumerate(parts):
        cudnn.cudnnGetProperty(index, ctypes.byref(part))
    return Libraries(missing, tuple(part.value for part in parts))


def _open(file: str) -> ctypes.CDLL | None:
    """Opens the copy that TensorFlow will: in LD_LIBRARY_PATH, from pip, or of the system."""
    first = [Path(item) / file for item in os.environ.get("LD_LIBRARY_PATH", "").split(":") if item]
    package = loader.package_folder()
    from_pip = sorted(package.parent.glob(f"nvidia/*/lib/{file}")) if package else []
    for path in (file,) if any(map(Path.exists, first)) else (*from_pip, file):
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    return None
