"""`graphdsl doctor`: its comparisons, its report, and the set-ups that the simulated GPU lacks."""

import getpass
import json
import platform
import sys
from pathlib import Path

import numpy as np
import pytest

from graphdsl.cli import app
from graphdsl.doctor import cases, report, worker
from graphdsl.engine import cuda, gpu_setup, loader
from tests import support

AMPERE = cuda.Gpu("Card", (8, 6), 1 << 30)
CUDA_12 = cuda.Build((12, 5), (9, 10), ((6, 0), (8, 0), (9, 0)), {})


@pytest.fixture
def machine(monkeypatch):
    """Returns a function that sets what the driver says, and returns the diagnosis."""

    def set_up(driver, card=True, build=CUDA_12, cudnn=(9, 10, 0)):
        monkeypatch.setattr(cuda, "read_driver", lambda: driver)
        monkeypatch.setattr(cuda, "has_card", lambda: card)
        monkeypatch.setattr(cuda, "read_build", lambda: build)
        monkeypatch.setattr(cuda, "read_libraries", lambda _: cuda.Libraries((), cudnn))
        monkeypatch.setattr(loader, "has_nvidia_device_file", lambda: False)
        monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda _: [])
        gpu_setup.diagnose.cache_clear()
        return gpu_setup.diagnose()

    yield set_up
    gpu_setup.diagnose.cache_clear()


def test_on_a_sound_simulated_gpu_the_numbers_disagree(simulated_gpu):
    run = simulated_gpu.cli("doctor", "--json")
    found = json.loads(run.stdout)
    assert (run.returncode, found["ok"], found["problems"]) == (1, False, [])
    assert found["gpus"] == [{"name": "Simulated GPU", "capability": "8.0", "memory_mib": 4096}]
    assert (found["versions"]["cudnn"], found["versions"]["driver_cuda"]) == ("9.10.2", "12.8")
    verdicts = {item["case"]: item["verdict"] for item in found["comparisons"]}
    assert verdicts == dict.fromkeys(cases.CASES, "disagrees")
    assert all(item["speed_up"] > 0 for item in found["comparisons"])
    lstm = run.backward_passes[-1]
    assert (lstm["mode"], lstm["directions"], lstm["math"]) == ("lstm", "2", "fma")
    assert len(set(lstm["lengths"].split(","))) > 1
    assert str(Path.home()) not in run.stdout and str(support.ROOT) not in run.stdout


def compare_the_third_gpu():
    return worker.compare("gru_block_cell_grad", 2, 600).verdict


def test_a_comparison_takes_only_its_own_gpu(simulated_gpu):
    run = simulated_gpu.batch({0: compare_the_third_gpu}, count=3)[0].succeeded()
    assert (run.value, run.args_of("cuDevicePrimaryCtxRetain")) == ("disagrees", [{"device": "2"}])


def test_a_device_that_computes_as_the_cpu_does_is_sound(machine, monkeypatch, capsys):
    machine(cuda.Driver((12, 8), (AMPERE,)))
    monkeypatch.setattr(worker, "compare", lambda name, *_: cases.compare(name, "cpu"))
    assert app.run(["doctor"]) == 0
    text = capsys.readouterr().out
    assert text.count(" agrees ") == text.count("speed-up") == 6
    assert "GPU 0: Card, compute capability 8.6, 1,024 MiB" in text and "All 6" in text


def test_the_five_op_specs_are_those_in_specs():
    for name in cases.CASES.keys() - {"ragged_lstm"}:
        assert (cases.SPECS / f"{name}.yaml").samefile(support.SPECS / f"{name}.yaml")


@pytest.mark.parametrize(
    ("found", "verdict", "difference"),
    [
        ([100.05, 0], "agrees", 5e-4),
        ([100, 0.2], "disagrees", 2e-3),
        ([100, np.nan], "disagrees", None),
        ([100], "disagrees", None),
    ],
)
def test_a_difference_is_a_share_of_the_largest_value(found, verdict, difference):
    same = {"zeros": np.zeros(2)}
    result = cases.judge(same | {"y": np.array(found)}, same | {"y": np.array([100.0, 0])})
    assert (result.verdict, result.output) == (verdict, "y")
    assert result.difference == pytest.approx(difference)


def test_a_crash_or_a_hang_costs_only_its_own_case(machine, monkeypatch, capsys):
    script = """if True:
        import os, sys, threading
        if sys.argv[1] == "cudnn_rnn_v3":
            threading.Event().wait()
        print("F0000 00:00 1 a.cc:1] cannot open", os.path.expanduser("~/a.so"), file=sys.stderr)
        os.kill(os.getpid(), 9)
    """
    machine(cuda.Driver((12, 8), (AMPERE,)))
    monkeypatch.setattr(worker, "_COMMAND", (sys.executable, "-S", "-c", script))
    assert app.run(["doctor", "--json", "--timeout", "3"]) == 1
    results = json.loads(capsys.readouterr().out)["comparisons"]
    assert [item["verdict"] for item in results] == ["crashed", "timed out", *["crashed"] * 4]
    assert results[0]["detail"] == "Killed: cannot open .../a.so"


def test_a_message_loses_what_would_identify_its_sender(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setattr(getpass, "getuser", lambda: "ann")
    monkeypatch.setattr(platform, "node", lambda: "desk.lab.example")
    text = 'ann@desk cannot open /home/Ann Lee/env/a.so for "rnn/rnn" on desk.lab.example'
    assert report.anonymous(text) == 'USER@HOST cannot open .../a.so for "rnn/rnn" on HOST'


@pytest.mark.parametrize(
    ("facts", "count", "kinds"),
    [
        ({"driver": None}, 0, ["no-driver"]),
        ({"driver": None, "card": False}, 0, []),
        ({"driver": cuda.Driver((12, 8), failure="CUDA_ERROR_UNKNOWN")}, 0, ["broken-driver"]),
        ({"driver": cuda.Driver((11, 8), (AMPERE,))}, 0, ["old-driver"]),
        ({"driver": cuda.Driver((12, 0), (AMPERE._replace(capability=(5, 2)),))}, 0, ["old-gpu"]),
        ({"driver": cuda.Driver((13, 0), (AMPERE,)), "build": None}, 0, ["cpu-only-tensorflow"]),
        ({"driver": cuda.Driver((13, 0), (AMPERE,) * 2), "cudnn": (9, 12, 0)}, 2, []),
        ({"driver": cuda.Driver((12, 0), (AMPERE,)), "cudnn": (9, 9, 9)}, 1, ["old-cudnn"]),
    ],
)
def test_each_set_up_is_told_apart(machine, facts, count, kinds):
    setup = machine(**facts)
    assert (setup.usable, [problem.kind for problem in setup.problems]) == (count, kinds)


@pytest.mark.parametrize("card", [False, True])
def test_no_driver_is_a_fault_only_where_there_is_a_card(machine, capsys, card):
    machine(None, card)
    assert app.run(["doctor"]) == card
    assert "\nno-driver: " in (text := capsys.readouterr().out) and "runs on the CPU" in text


def test_a_card_is_found_on_the_pci_bus(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_PCI_DEVICES", tmp_path)
    devices = [("0x8086", "0x030000"), ("0x10de", "0x040300"), ("0x10de", "0x030200")]
    for index, (vendor, kind) in enumerate(devices):
        assert not cuda.has_card()
        (folder := tmp_path / str(index)).mkdir()
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "class").write_text(f"{kind}\n")
    assert cuda.has_card()


def test_a_library_is_found_where_pip_puts_it(simulated_gpu, tmp_path, monkeypatch):
    (folder := tmp_path / "nvidia" / "cudnn" / "lib").mkdir(parents=True)
    (folder / "libfrom_pip.so.9").symlink_to(simulated_gpu.folder / "libsimulated.so")
    monkeypatch.setattr(loader, "package_folder", lambda: tmp_path / "tensorflow")
    build = CUDA_12._replace(libraries={"cudnn": "libfrom_pip.so.9", "cufft": "libabsent.so.1"})
    assert cuda.read_libraries(build) == (("libabsent.so.1",), (9, 10, 2))
