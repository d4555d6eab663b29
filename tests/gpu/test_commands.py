"""Where the commands place a network, and what they ask of cuDNN."""

SPEC = """
inputs: {x: "float32[1, 3, 1]"}
nodes:
  rnn: {use: std.rnn, x: x, units: 2, rnn_mode: gru}
  text: {op: AsString, input: x, device: /CPU:0}
outputs: {y: rnn.last, text: text}
"""


def test_run_takes_the_gpu(simulated_gpu, tmp_path):
    (tmp_path / "rnn.yaml").write_text(SPEC)
    run = simulated_gpu.cli("run", "rnn.yaml", "--random", cwd=tmp_path).succeeded()
    assert "ran on the GPU" in run.stderr
    assert run.devices_of("CudnnRNNV3") == ["GPU:0"]
    assert run.placed["text"] == ("AsString", "CPU:0")
    (asked,) = run.forward_passes
    assert asked.items() >= {"mode": "gru", "hidden": "2", "lengths": "3", "training": "0"}.items()
