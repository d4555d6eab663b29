"""What a session must leave alone in its process, so each test has a process of its own."""

import os
import subprocess
import sys

import pytest

CHAIN = """
import graphdsl

def chain(length):
    nodes = {f"n{i + 1}": {"op": "Neg", "x": f"n{i}"} for i in range(length)}
    spec = graphdsl.Spec(inputs={"n0": "float32[?]"}, nodes=nodes, outputs=[f"n{length}"])
    return graphdsl.build(spec)
"""


def output_of(program, **variables):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, text=True, env=os.environ | variables).strip()


def test_a_view_of_a_result_outlives_its_session_and_the_exit_handlers():
    program = f"""
import atexit, gc
atexit.register(lambda: print(view.sum(dtype="float64")))
{CHAIN}
view = chain(1).run({{"n0": [1.0] * 32768}})["n1"][::2]
gc.collect()
chain(1).run({{"n0": [5.0] * 32768}})
"""
    assert output_of(program, MALLOC_PERTURB_="85") == "-16384.0"


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_small_graph_leaves_the_thread_pool_its_size():
    program = f"""
{CHAIN}
from pathlib import Path
chain(1).run({{"n0": [1]}})
chain(400).run({{"n0": [1]}})
print([name.read_text() for name in Path("/proc/self/task").glob("*/comm")].count("tf_Compute\\n"))
"""
    assert output_of(program, TF_NUM_INTEROP_THREADS="3") == "3"
