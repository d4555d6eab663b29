"""Whether this machine's GPUs can be used, and if not, why not and what cures it."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from graphdsl.engine import cuda, loader
from graphdsl.engine.cuda import Version

_EXTRA = "install graphdsl with its extra `gpu`, as in pip install '.[gpu]'"


class Problem(NamedTuple):
    kind: str
    message: str
    cure: str


class Setup(NamedTuple):
    """`usable` counts the GPUs that TensorFlow takes. If it takes none, `problems` say why."""

    usable: int
    problems: tuple[Problem, ...]
    driver: cuda.Driver | None = None
    build: cuda.Build | None = None
    libraries: cuda.Libraries | None = None

    @property
    def gpus(self) -> tuple[cuda.Gpu, ...]:
        return self.driver.gpus if self.driver else ()

    def problem(self, kind: str) -> Problem | None:
        return next((problem for problem in self.problems if problem.kind == kind), None)

    @property
    def why_none(self) -> Problem:
        """Why no GPU is usable. To have none is no problem, but has its reason too."""
        if self.problems:
            return self.problems[0]
        if self.driver:
            cure = "see what `nvidia-smi` lists, and whether CUDA_VISIBLE_DEVICES hides it"
            return Problem("no-gpu", "NVIDIA's driver shows no GPU", cure)
        cure = f"if this machine has an NVIDIA GPU, install its driver. Then {_EXTRA}"
        return Problem("no-driver", "NVIDIA's driver is not installed", cure)


@cache
def diagnose() -> Setup:
    driver, build = cuda.read_driver(), cuda.read_build()
    gpus = driver.gpus if driver else ()
    libraries = cuda.read_libraries(build) if build and gpus else None
    bars = _bars(driver, build, libraries)
    count = 0 if bars else len(gpus)
    # TensorFlow takes a GPU that is too old for its kernels, and then fails to launch them.
    is_too_old = any(problem.kind == "old-gpu" for problem in bars)
    if not (count or is_too_old) and (gpus or loader.may_have_other_accelerator()):
        # The Python package has the last word, and loads the plug-ins for other makers' GPUs.
        count = len(loader.import_tensorflow().config.list_physical_devices("GPU"))
    problems = _flaws(gpus, build, libraries) if count else bars
    return Setup(count, tuple(problems), driver, build, libraries)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _bars(
    driver: cuda.Driver | None, build: cuda.Build | None, libraries: cuda.Libraries | None
) -> list[Problem]:
    """Returns what keeps TensorFlow from an NVIDIA GPU that is there."""
    if driver is None:
        message = "there is an NVIDIA GPU, but its driver (libcuda.so.1) is not installed"
        cure = "install NVIDIA's driver. Start a container with `--gpus all`"
        is_there = loader.has_nvidia_device_file() or cuda.has_card()
        return [Problem("no-driver", message, cure)] if is_there else []
    if driver.failure:
        message = f"NVIDIA's driver does not start: {driver.failure}"
        cure = "restart the machine if the driver was just updated, or else install it again"
        return [Problem("broken-driver", message, cure)]
    if not driver.gpus:
        return []
    if build is None or libraries is None:
        message = "there is a GPU and a driver, but this TensorFlow was built without CUDA"
        return [Problem("cpu-only-tensorflow", message, f"on Linux for x86-64, {_EXTRA}")]
    found = []
    if libraries.missing:
        message = "there is a GPU and a driver, but CUDA's libraries are missing: "
        found.append(Problem("no-cuda-libraries", message + ", ".join(libraries.missing), _EXTRA))
    if driver.cuda[0] < build.cuda[0]:
        message = f"NVIDIA's driver supports CUDA {dotted(driver.cuda)}, "
        message += f"and TensorFlow needs {build.cuda[0]}.0 or later"
        found.append(Problem("old-driver", message, "update the driver"))
    if (first := driver.gpus[0]).capability < build.capabilities[0]:
        message = f"{_described(first)} is too old: TensorFlow needs "
        message += f"{dotted(build.capabilities[0])} or later"
        found.append(Problem("old-gpu", message, "choose another with CUDA_VISIBLE_DEVICES"))
    return found


def _flaws(
    gpus: tuple[cuda.Gpu, ...], build: cuda.Build | None, libraries: cuda.Libraries | None
) -> list[Problem]:
    """Returns what will go wrong on GPUs that TensorFlow does take."""
    if build is None or libraries is None:
        return []
    found = []
    if libraries.cudnn and libraries.cudnn < build.cudnn:
        needed = dotted(build.cudnn)
        message = f"cuDNN is {dotted(libraries.cudnn)}, and must be {needed} or later"
        cure = f"pip install 'nvidia-cudnn-cu{build.cuda[0]}>={needed},<{build.cudnn[0] + 1}', "
        cure += "and take any older copy out of LD_LIBRARY_PATH. Until then, convolutions, "
        cure += "pooling, batch norms and RNNs need --device cpu"
        found.append(Problem("old-cudnn", message, cure))
    # A kernel runs on the later GPUs of its own generation too.
    generations = {major for major, _ in build.capabilities}
    for gpu in dict.fromkeys(gpus):
        if gpu.capability[0] > max(generations):
            message = f"this TensorFlow has no kernels for {_described(gpu)}, "
            message += "and compiling them may take half an hour"
            cure = "install a TensorFlow that is built for it, or set "
            cure += "CUDA_CACHE_MAXSIZE=4294967296 so that the driver keeps what it compiles"
            found.append(Problem("new-gpu", message, cure))
    return found


def _described(gpu: cuda.Gpu) -> str:
    return f"the {gpu.name} (compute capability {dotted(gpu.capability)})"
