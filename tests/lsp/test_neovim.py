"""The real Neovim, with the set-up that is shipped for it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

SPEC = '\ufeffinputs: {x: "float32[batch, 3]"}\r\nnodes:\r\n  hidden: x + 1\r\n'
SPEC += '  y: hidden * len("😀") + hiddne\r\n'


@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not installed")
def test_neovim_shows_an_error_a_fix_and_a_shape(tmp_path):
    (tmp_path / "a.yaml").write_bytes(SPEC.encode())
    setup, script = ROOT / "editors/neovim/graphdsl.lua", Path(__file__).with_name("in_neovim.lua")
    command = ["nvim", "--headless", "-n", "-i", "NONE", "-u", setup, "a.yaml", "-S", script]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "XDG_STATE_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=150)
    assert json.loads(done.stdout) == {
        "error": 'nothing is called "hiddne"\ndid you mean "hidden"?',
        "shape": "float32[batch, 3]",
        "left": 0,
    }
    assert (tmp_path / "a.yaml").read_bytes() == SPEC.replace("hiddne", "hidden").encode()
