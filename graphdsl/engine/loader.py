"""Finding and opening TensorFlow's shared library, without importing its Python package."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphdsl.diagnostics import spec_error

_LIBRARY_NAMES = ("libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib")
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")  # NVIDIA's, and WSL's for any maker
_AMD_DEVICE_FILE = "/dev/kfd"
# While the library opens, the system's loader is locked. So these are imported first.
_WITH_NATIVE_CODE = (
    *("numpy", "pydantic_core", "yaml", "google.protobuf.internal.api_implementation"),
    *("array", "binascii", "unicodedata", "zoneinfo", "hashlib", "random", "heapq", "_csv"),
    *("_socket", "_uuid", "_posixsubprocess", "fcntl", "select", "shutil"),
)
_loading = threading.RLock()
_has_started = False


def set_logging(verbose: bool) -> None:
    """Sets TensorFlow's log level. This takes effect only before the library is opened."""
    if verbose:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
    else:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def package_folder() -> Path | None:
    spec = importlib.util.find_spec("tensorflow")
    return Path(spec.origin).parent if spec and spec.origin else None


def library_path() -> Path | None:
    folder = package_folder()
    paths = [folder / name for name in _LIBRARY_NAMES] if folder else []
    return next((path for path in paths if path.exists()), None)


def may_have_accelerator() -> bool:
    """True if there may be one: a quick look, so that other machines never pay for the search."""
    return may_have_other_accelerator() or any(Path(name).exists() for name in _GPU_DEVICE_FILES)


def may_have_other_accelerator() -> bool:
    """True if there may be one that is not NVIDIA's."""
    folder = package_folder()
    has_plugins = folder is not None and (folder.parent / "tensorflow-plugins").is_dir()
    has_plugins |= bool(os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"))
    return has_plugins or Path(_AMD_DEVICE_FILE).exists()


def has_nvidia_device_file() -> bool:
    return Path(_GPU_DEVICE_FILES[0]).exists()


@contextmanager
def _quietly() -> Iterator[None]:
    """Mutes standard error: TensorFlow logs while it loads, before it has read its log level."""
    with _loading:
        set_logging(verbose=False)
        try:
            saved = os.dup(2) if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0" else None
        except OSError:
            saved = None
        try:
            if saved is not None:
                with Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            if saved is not None:
                os.dup2(saved, 2)
                os.close(saved)


def import_tensorflow() -> Any:
    """Returns the Python package, which takes seconds to import."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    with _quietly():
        return importlib.import_module("tensorflow")


def open_library() -> ctypes.CDLL:
    path = library_path()
    try:
        if path is not None:
            with _quietly():
                return ctypes.CDLL(str(path))
        import_tensorflow()
        extension = importlib.import_module("tensorflow.python.client._pywrap_tf_session")
        return ctypes.CDLL(extension.__file__)
    except (ImportError, OSError) as error:
        message = f"cannot load TensorFlow: {error}"
        raise spec_error("no-tensorflow", message, "pip install tensorflow") from None


def open_unbound(path: Path) -> None:
    """Opens the library without looking up its 380,000 functions, which saves a third of the time.

    Each is then looked up at its first call. That suits only a process of graphdsl's own: in
    another, a library that is loaded later could offer a function of the same name.
    """
    # Unlike ctypes.CDLL, a call through ctypes also lets other Python threads run.
    ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_LAZY)


def start_opening() -> None:
    """Opens the library on another thread while the caller goes on.

    Standard error is muted meanwhile, so call `finish_opening` before writing to it.
    """
    global _has_started
    if _has_started or (path := library_path()) is None:
        return
    _has_started = True
    for name in _WITH_NATIVE_CODE:
        with suppress(ImportError):
            importlib.import_module(name)
    begun = threading.Event()

    def load() -> None:
        with _quietly():
            begun.set()
            open_unbound(path)

    threading.Thread(target=load).start()
    begun.wait()


def finish_opening() -> None:
    with _loading:
        pass
