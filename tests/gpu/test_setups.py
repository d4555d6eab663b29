"""What the commands, the Python API and `doctor` say of a faulty GPU set-up."""

import json
import warnings
from functools import partial

import pytest

import graphdsl
from graphdsl.doctor import cases
from tests.gpu.simulator import command_case

SPECS = {
    "neg.yaml": """
        inputs: {x: "float32[2]"}
        nodes: {y: {op: Neg, x: x}}
        outputs: [y]
        tests: {negates: {feed: {x: [1, 2]}, expect: {y: [-1, -2]}}}
    """,
    "rnn.yaml": """
        inputs: {x: "float32[1, 3, 1]"}
        nodes: {rnn: {use: std.rnn, x: x, units: 2}}
        outputs: {y: rnn.last}
    """,
    "pool.yaml": """
        inputs: {x: "float32[1, 2, 2, 1]"}
        nodes:
          y: {op: AvgPool, value: x, ksize: [1, 2, 2, 1], strides: [1, 1, 1, 1], padding: VALID}
        outputs: [y]
    """,
}
SETUPS = {
    "no libraries": {"toolkit": 0},
    "old cudnn": {"cudnn": "9.1.0"},
    "new gpu": {"capability": "12.0"},
    "old gpu": {"capability": "5.2"},
    "no device file": {"device_file": 0},
    "hidden": {"count": 0},
}


def in_python():
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with graphdsl.build("neg.yaml").session() as session:
            return session.device, [(item.filename, str(item.message)) for item in warned]


def doctor_without_cases(*flags):
    cases.CASES = {}
    return command_case("doctor", *flags)()


@pytest.fixture(scope="module")
def said(simulated_gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("setups")
    for name, text in SPECS.items():
        (folder / name).write_text(text)
    tried = {
        "auto": command_case("run", "neg.yaml", "--random"),
        "gpu": command_case("run", "neg.yaml", "--random", "--device", "gpu"),
        "cpu": command_case("run", "neg.yaml", "--random", "--device", "cpu"),
        "test": command_case("test", "neg.yaml", "neg.yaml"),
        "rnn": command_case("run", "rnn.yaml", "--random"),
        "pool": command_case("run", "pool.yaml", "--random"),
        "python": in_python,
        "doctor": doctor_without_cases,
        "json": partial(doctor_without_cases, "--json"),
    }
    runs = {name: simulated_gpu.batch(tried, cwd=folder, **how) for name, how in SETUPS.items()}
    return lambda setup, case: runs[setup][case].succeeded().value


@pytest.mark.parametrize("case", ["auto", "test"])
def test_auto_names_the_missing_extra_once_and_runs_on_the_cpu(said, case):
    status, text = said("no libraries", case)
    assert status == 0 and ("ran on the CPU" in text or "2 passed" in text)
    assert text.count("there is a GPU and a driver, but CUDA's libraries are missing") == 1
    assert "libcudnn.so.9" in text and "extra `gpu`" in text


def test_a_gpu_that_is_asked_for_is_refused_with_the_reason(said):
    for setup, reason in (("no libraries", "libraries are missing"), ("hidden", "shows no GPU")):
        status, text = said(setup, "gpu")
        assert status == 1 and "error[no-gpu]" in text and reason in text


@pytest.mark.parametrize(
    ("setup", "device", "reason"),
    [("no libraries", "cpu", "libraries are missing"), ("new gpu", "gpu", "half an hour")],
)
def test_python_warns_on_the_callers_line(said, setup, device, reason):
    chosen, [(file, message)] = said(setup, "python")
    assert (chosen, file) == (device, __file__) and reason in message


def test_a_gpu_that_is_older_than_every_kernel_is_not_used(said):
    status, text = said("old gpu", "auto")
    assert status == 0 and "ran on the CPU" in text and "5.2) is too old" in text


def test_a_new_gpu_is_used_with_a_warning(said):
    status, text = said("new gpu", "auto")
    assert status == 0 and "ran on the GPU" in text
    assert "no kernels for the Simulated GPU (compute capability 12.0)" in text


@pytest.mark.parametrize("case", ["rnn", "pool"])
def test_an_op_that_needs_cudnn_fails_with_both_versions(said, case):
    status, text = said("old cudnn", case)
    error = text.partition("error[run-failed]")[2]
    assert status == 1 and "failed: cuDNN is 9.1.0, and must be 9.10 or later" in error
    assert "nvidia-cudnn-cu12>=9.10" in error


def test_other_ops_still_run_beside_an_old_cudnn(said):
    status, text = said("old cudnn", "auto")
    assert status == 0 and "ran on the GPU" in text and "cuDNN is 9.1.0" in text


def test_a_gpu_that_is_asked_for_is_found_without_a_device_file(said):
    assert said("no device file", "gpu")[1].startswith("ran on the GPU")


def test_nothing_is_said_where_no_gpu_is_found_or_wanted(said):
    quiet = [("hidden", "auto"), ("no device file", "auto"), *((s, "cpu") for s in SETUPS)]
    assert all(said(*case)[1].startswith("ran on the CPU") for case in quiet)


@pytest.mark.parametrize(
    ("setup", "kind", "cure", "status"),
    [
        ("no libraries", "no-cuda-libraries", "extra `gpu`", 1),
        ("old cudnn", "old-cudnn", "nvidia-cudnn-cu12>=9.10", 1),
        ("new gpu", "new-gpu", "CUDA_CACHE_MAXSIZE", 1),
        ("hidden", "no-gpu", "CUDA_VISIBLE_DEVICES", 0),
    ],
)
def test_doctor_names_the_fault_and_its_cure(said, setup, kind, cure, status):
    (ended, text), (_, printed) = said(setup, "doctor"), said(setup, "json")
    assert ended == status and f"\n{kind}: " in text and cure in text
    found = json.loads(printed)
    assert ([item["kind"] for item in found["problems"]], found["ok"]) == ([kind], status == 0)
