import os
import platform
import shutil

import pytest

from tests.gpu import simulator


@pytest.fixture(scope="session")
def simulated_gpu(tmp_path_factory):
    if not (simulator.SOURCE / "build.sh").is_file():
        if simulator.VARIABLE in os.environ:
            pytest.fail(f"{simulator.VARIABLE} is {simulator.SOURCE}, which has no build.sh")
        pytest.skip(f"the simulated GPU is absent; set {simulator.VARIABLE}")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the simulated GPU needs Linux on x86-64")
    if not shutil.which(simulator.COMPILER):
        pytest.skip("the simulated GPU needs a C compiler")
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return simulator.SimulatedGpu.built_in(shared / "simulated_gpu")
