import json
import shutil
import subprocess
import sys

import pytest

from graphdsl.engine import loader
from tests.support import SPECS, cli

CUSTOM_OP = """
#include <string.h>
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeInferenceContextSetUnknownShape(context, status);
}

static void compute(void* kernel, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_INT32, NULL, 0, 4, status);
  *(int*)TF_TensorData(y) = 3 * *(int*)TF_TensorData(x);
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void add_op(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Triple");
  TF_OpDefinitionBuilderAddInput(op, "x: int32");
  TF_OpDefinitionBuilderAddOutput(op, "tripled: int32");
  TF_OpDefinitionBuilderAddAttr(op, "mood: {'calm', 'wild'} = 'calm'");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, shape);
  TF_RegisterOpDefinition(op, status);
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("Triple", "CPU", NULL, compute, NULL);
  TF_RegisterKernelBuilder("Triple", kernel, status);
}
"""


@pytest.mark.skipif(not shutil.which("g++") or sys.platform != "linux", reason="needs g++ on Linux")
def test_a_custom_op_is_usable_only_with_its_library(tmp_path):
    folder = loader.package_folder()
    (tmp_path / "triple.cc").write_text(CUSTOM_OP)
    (tmp_path / "a.yaml").write_text(
        "nodes:\n  y: {op: Triple, x: 14, mood: WILD}\noutputs: {z: y.tripled}"
    )
    # An empty library of the right name links in no time, where the real one takes many seconds.
    compile_it = f"""
        g++ -shared -x c /dev/null -o empty.so -Wl,-soname,libtensorflow_framework.so.2
        g++ -shared -fPIC triple.cc -o triple.so -I'{folder}/include' -Wl,--no-as-needed empty.so
    """
    subprocess.run(["sh", "-ec", compile_it], cwd=tmp_path, check=True)
    assert "unknown-op" in cli("check", "a.yaml", cwd=tmp_path).stderr
    result = cli("run", "a.yaml", "--json", "--op-library", "triple.so", cwd=tmp_path)
    assert json.loads(result.stdout) == {"z": 42}


def test_the_library_is_found_through_the_python_package_if_not_by_path():
    program = """if True:
        import sys
        from graphdsl.engine import loader
        loader.library_path = lambda: None
        from graphdsl.cli import app
        assert app.run(["test", *sys.argv[1:]]) == 0
        assert "tensorflow" in sys.modules
    """
    subprocess.run(
        [sys.executable, "-c", program, SPECS / "classifier.yaml", SPECS / "vocabulary.yaml"],
        check=True,
    )


def test_a_build_loads_no_native_module_while_the_library_opens(tmp_path):
    """Such an import would wait for the library, and so would every import after it."""
    program = """if True:
        import sys
        from graphdsl.engine import loader
        loader.start_opening()
        before = set(sys.modules)
        from graphdsl.cli import app
        assert app.run(["build", *sys.argv[1:]]) == 0
        new = (sys.modules[name] for name in set(sys.modules) - before)
        print(*(m.__name__ for m in new if str(getattr(m, "__file__", "")).endswith(".so")))
    """
    command = [sys.executable, "-c", program, SPECS / "transformer.yaml", "-o", tmp_path / "a.pb"]
    assert subprocess.run(command, check=True, capture_output=True).stdout.split() == []
