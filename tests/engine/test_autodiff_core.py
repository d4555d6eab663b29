import json
import subprocess
import sys

import numpy as np

from tests.support import cli


def test_common_gradients_need_only_the_core_of_tensorflow():
    program = """if True:
        import re, sys
        from pathlib import Path
        from graphdsl.engine.autodiff import tf_core, worker
        tf_core.load()
        for path in Path(worker.__file__).parent.glob("*.py"):
            for name in re.findall(r"(?<![`\\w])tf\\.([\\w.]+)\\(", path.read_text()):
                eval(f"tf_core.tf.{name}")
        assert "tensorflow._api" not in sys.modules and len(sys.modules) < 1200
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_gradient_that_the_core_lacks_is_found_in_the_rest(tmp_path):
    """Moving an image one pixel to the left drops its first column."""
    (spec := tmp_path / "m.yaml").write_text(
        """\
inputs: {x: "float32[1, 2, 3, 1]"}
nodes:
  moved:
    op: ImageProjectiveTransformV3
    images: x
    transforms: [[1, 0, 1, 0, 1, 0, 0, 0]]
    output_shape: [2, 3]
    fill_value: 0
    interpolation: NEAREST
gradients: {g: {of: moved, wrt: [x]}}
outputs: {slope: g.x}
"""
    )
    done = cli("run", spec, "--random", "--json")
    assert np.squeeze(json.loads(done.stdout)["slope"]).tolist() == [[0, 1, 1]] * 2, done.stderr
