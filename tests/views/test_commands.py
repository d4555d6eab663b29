import pytest

from graphdsl.cli.app import run

SPEC = """
params: {slope: 0.1}
inputs:
  x: float32[batch, 3]
variables:
  w: {shape: [3, 2], init: ones}
  scale: {shape: [2], init: ones, trainable: false}
nodes:
  product: {op: MatMul, a: x, b: w}
  scaled: {op: Mul, x: product, y: scale}
  y: {op: LeakyRelu, features: scaled, alpha: $slope}
outputs: [y]
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command beside a.yaml, and gives its status, its output and its error output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(SPEC)
    return lambda *args: (run(list(map(str, args))), *capsys.readouterr())


def test_show_summarises_a_spec(cli):
    status, out, _ = cli("show", "a.yaml")
    assert status == 0
    assert "inputs\n  x  float32[batch, 3]\n" in out
    assert "outputs\n  y  float32[batch, 2]\n" in out
    assert "8 in 2 variables, of which 2 not trainable" in out


def test_show_draws_a_spec_without_its_plumbing(cli, tmp_path):
    assert cli("show", "a.yaml", "-o", "a.dot") == (0, "", "wrote a.dot\n")
    dot = (tmp_path / "a.dot").read_text()
    assert dot.count("fillcolor") == 4 and "w [3, 2]" in dot


def test_a_picture_of_an_unknown_kind_is_wrong_usage(cli):
    status, _, err = cli("show", "a.yaml", "-o", "a.gif")
    assert status == 2 and ".svg" in err


@pytest.mark.parametrize("built", ["a.pb", "a.pbtxt"])
def test_a_spec_means_what_it_builds_to(cli, built):
    cli("build", "a.yaml", "-o", built, "--strip-defaults")
    assert cli("diff", "a.yaml", built)[:2] == (0, "")
    expected = "~ node y (LeakyRelu)\n    alpha: 0.1 -> 0.3\n1 difference\n"
    assert cli("diff", built, "a.yaml", "--set", "slope=0.3")[:2] == (1, expected)
    assert cli("diff", built, built, "--set", "slope=0.3")[0] == 2


def test_two_specs_may_differ_only_in_their_outputs(cli, tmp_path):
    (tmp_path / "b.yaml").write_text(SPEC.replace("[y]", "[y, product]"))
    status, out, _ = cli("diff", "a.yaml", "b.yaml")
    assert status == 1 and "output product: none -> product" in out


def test_a_missing_model_is_an_error(cli):
    status, out, err = cli("diff", "a.yaml", "absent.pb")
    assert (status, out) == (1, "") and "cannot-read" in err


@pytest.mark.parametrize("name", ["arm-kws/Basic_LSTM_S.pb", "dl4j/simplewhile_nested.pbtxt"])
def test_a_graph_means_what_its_imported_spec_does(cli, corpus, name):
    assert cli("import", corpus / name, "-o", "imported.yaml")[0] == 0
    assert cli("diff", corpus / name, "imported.yaml")[:2] == (0, "")
