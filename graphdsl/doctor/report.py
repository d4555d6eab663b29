"""What `doctor` finds, as data for a bug report and as text."""

from __future__ import annotations

import getpass
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphdsl.doctor import cases, worker
from graphdsl.engine.capi import tf
from graphdsl.engine.gpu_setup import Setup, dotted
from graphdsl.version import __version__

Entry = dict[str, Any]

_SECONDS = 120
_SECONDS_TO_COMPILE = 3600
_FOLDERS = re.compile(r"(?<![\w.])/(?:[^\s/:'\"]+/)+")


def describe(setup: Setup) -> Entry:
    """Returns the versions, the GPUs, and the problems with their cures."""
    driver, build, libraries = setup.driver, setup.build, setup.libraries
    problems = setup.problems or (() if setup.usable else (setup.why_none,))
    return {
        "versions": {
            "graphdsl": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            "tensorflow": tf.TF_Version().decode(),
            "driver_cuda": dotted(driver.cuda) if driver else None,
            "cudnn": dotted(libraries.cudnn) if libraries and libraries.cudnn else None,
        },
        "built_for": build
        and {
            "cuda": dotted(build.cuda),
            "cudnn": dotted(build.cudnn),
            "capabilities": list(map(dotted, build.capabilities)),
        },
        "gpus": [
            {"name": gpu.name, "capability": dotted(gpu.capability), "memory_mib": gpu.memory >> 20}
            for gpu in setup.gpus
        ],
        "usable_gpus": setup.usable,
        "problems": [problem._asdict() for problem in problems],
    }


def comparisons(setup: Setup, seconds: int | None) -> Iterator[Entry]:
    """Yields the result of each case on each GPU, as it comes."""
    seconds = seconds or (_SECONDS_TO_COMPILE if setup.problem("new-gpu") else _SECONDS)
    for gpu in range(setup.usable):
        for name in cases.CASES:
            result = worker.compare(name, gpu, seconds)
            detail = result.detail and anonymous(result.detail)[:400]
            yield {"gpu": gpu, "case": name, **result._replace(detail=detail)._asdict()}


def anonymous(text: str) -> str:
    """Returns a message without its folders, and without the user's and the machine's names."""
    names = {platform.node(): "HOST", platform.node().partition(".")[0]: "HOST"}
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name
        text = text.replace(f"{Path.home()}/", "/home/")
        names[getpass.getuser()] = "USER"
    text = _FOLDERS.sub(".../", text)
    for name, stand_in in names.items():
        text = re.sub(rf"(?i)\b{re.escape(name)}\b", stand_in, text) if name else text
    return text


def setup_lines(found: Entry) -> Iterator[str]:
    versions, build = found["versions"], found["built_for"]
    yield "graphdsl {graphdsl}, Python {python}, {system}".format(**versions)
    target = "without CUDA"
    if build:
        target = "for CUDA {cuda}, cuDNN {cudnn} and compute capabilities ".format(**build)
        target += ", ".join(build["capabilities"])
    yield f"TensorFlow {versions['tensorflow']}, built {target}"
    if versions["driver_cuda"]:
        cudnn = f", cuDNN {versions['cudnn']}" if versions["cudnn"] else ""
        yield f"NVIDIA driver for CUDA {versions['driver_cuda']}{cudnn}"
    for number, gpu in enumerate(found["gpus"]):
        described = "{name}, compute capability {capability}, {memory_mib:,} MiB".format(**gpu)
        yield f"GPU {number}: {described}"
    for problem in found["problems"]:
        yield "\n{kind}: {message}\n  cure: {cure}".format(**problem)
    yield ""


def comparison_line(result: Entry) -> str:
    parts = [result["detail"]] if result["detail"] else []
    if result["difference"] is not None:
        parts.append("largest difference {difference:.1e} in {output}".format(**result))
    if result["speed_up"] is not None:
        parts.append(f"speed-up {result['speed_up']:.2f}x")
    return "GPU {gpu}  {case:<25} {verdict:<10} ".format(**result) + ", ".join(parts)


def conclusion(results: list[Entry]) -> str:
    if not results:
        return "No GPU can be used, so graphdsl runs on the CPU."
    verdicts, total = [result["verdict"] for result in results], len(results)
    wrong = verdicts.count("disagrees")
    unfinished = total - wrong - verdicts.count("agrees")
    if not wrong and not unfinished:
        return f"All {total} comparisons agree with the CPU, to {cases.TOLERANCE:g}."
    parts = [f"the numbers disagree with the CPU's in {wrong}"] if wrong else []
    parts += [f"{unfinished} gave no result"] if unfinished else []
    advice = "Use --device cpu until this is mended. For a bug report, attach `doctor --json`."
    return f"Of {total} comparisons, {' and '.join(parts)}.\n{advice}"
