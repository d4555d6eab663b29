import csv
import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphdsl
from graphdsl.cli import app, progress
from tests import support

COUNT = 23
X = np.random.default_rng(0).normal(size=(COUNT, 2)).astype("f4")
N = np.arange(COUNT)
WORDS = [f"{i:03}" for i in range(COUNT)]
COLUMNS = {"id": [f"0{word}" for word in WORDS], "x": X.tolist(), "word": WORDS, "n": N.tolist()}
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
TOTAL = X.sum(axis=1) + N.astype("f4")


def save(name):
    path = Path(name)
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="") as stream:
            dialect = "excel" if path.suffix == ".csv" else "excel-tab"
            csv.writer(stream, dialect).writerows([COLUMNS, *(row.values() for row in ROWS)])
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(COLUMNS), path, row_group_size=10)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **COLUMNS)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, ROWS)))
    else:
        path.write_text(json.dumps(COLUMNS if path.stem == "columns" else ROWS, indent=1))
    return name


def load(name):
    if name.endswith(".npz"):
        with np.load(name) as arrays:
            return dict(arrays) | {"echo": arrays["echo"].astype(str)}
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pydict()
    lines = Path(name).read_text().splitlines()
    rows = list(map(json.loads, lines) if name.endswith(".jsonl") else csv.DictReader(lines))
    found = {key: [row[key] for row in rows] for key in rows[0]}
    if name.endswith(".csv"):
        found["twice"] = np.transpose([found.pop("twice_0"), found.pop("twice_1")])
    return found


def write_spec(text):
    Path("model.yaml").write_text(text)


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet", "out.npz"])
@pytest.mark.parametrize(
    "data", ["a.csv", "a.tsv", "a.jsonl", "a.json", "columns.json", "a.parquet", "a.npz"]
)
def test_every_format_gives_one_row_for_each_in_order(run, data, out):
    status, _, err = run(save(data), "--keep", "id", "--batch-size", 7, "-o", out)
    assert (status, err) == (0, f"ran 23 rows on the CPU\nwrote {out}\n")
    found = load(out)
    assert (list(found["id"]), list(found["echo"])) == (COLUMNS["id"], WORDS)
    np.testing.assert_array_equal(np.array(found["total"], "f4"), TOTAL)
    np.testing.assert_array_equal(np.array(found["twice"], "f4"), X * 2)


def test_standard_input_to_standard_output(run):
    lines = Path(save("a.jsonl")).read_text()
    done = support.cli("run", "model.yaml", "--data", "-", "--fetch", "echo", input=lines)
    assert done.stdout == "".join(f'{{"echo":"{word}"}}\n' for word in WORDS)


def test_arrow_is_imported_only_for_data(run, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT))
    done = support.cli("run", "model.yaml", "--random", "-o", "out.npz")
    assert done.returncode == 0
    assert "numpy" in done.stderr
    assert "pyarrow" not in done.stderr


def test_graphs_and_saved_models(run):
    graph = graphdsl.build("model.yaml")
    graph.save("model.pb")
    for model in ("model.pb", str(graph.export("served"))):
        found = run.rows(save("a.csv"), model=model)
        np.testing.assert_array_equal(np.array([row["total"] for row in found], "f4"), TOTAL)


def test_from_python(run):
    graph = graphdsl.build("model.yaml")
    found = graph.run(data=save("a.csv"), keep="id", batch_size=5)
    assert list(found["id"]) == COLUMNS["id"]
    np.testing.assert_array_equal(found["total"], TOTAL)
    with graph.session() as session:
        data = {"a": X[:, 0], "b": X[:, 1]}
        found = session.run(fetches="twice", data=data, columns={"x": ["b", "a"]})
        np.testing.assert_array_equal(found["twice"], X[:, ::-1] * 2)
        assert session.run(data=Path("a.csv"), out="out.jsonl") == {}
        assert load("out.jsonl")["echo"] == WORDS
        with pytest.raises(graphdsl.SpecError, match="would be overwritten"):
            session.run(data="a.csv", out="a.csv")
        with pytest.raises(graphdsl.RunError, match="at least one row"):
            session.run(data="a.csv", batch_size=0)
        with pytest.raises(TypeError, match="need data"):
            session.run({}, keep="id")


def test_kept_columns_keep_their_types(run):
    kept = {
        "day": pa.array([0, None], pa.date32()),
        "time": pa.array([1, None], pa.timestamp("ns")),
        "big": pa.array([2**63 + 1, 1], pa.uint64()),
        "tags": pa.array([["a"], []]),
    }
    pq.write_table(pa.table({"word": ["a", "b"], **kept}), "a.parquet")
    flags = ("--fetch", "echo", "--keep", "day,time,big", "--keep", "tags")
    assert run("a.parquet", *flags, "-o", "out.parquet")[0] == 0
    assert pq.read_table("out.parquet").select(list(kept)).equals(pa.table(kept))
    first = {"day": "1970-01-01", "big": 2**63 + 1, "tags": ["a"], "echo": "a"}
    assert run.rows("a.parquet", *flags)[0] == first | {"time": "1970-01-01 00:00:00.000000001"}


def test_a_row_for_each_file(run):
    write_spec('inputs: {image: "string[]"}\nnodes: {size: StringLength(image)}\noutputs: [size]')
    Path("photos").mkdir()
    for name, content in {"b.jpg": b"\xff\0\0", "a.jpg": b"1", "c.txt": b""}.items():
        Path("photos", name).write_bytes(content)
    expected = [{"file": "photos/a.jpg", "size": 1}, {"file": "photos/b.jpg", "size": 3}]
    assert run.rows("image=photos/*.jpg") == expected
    assert run.rows("image=photos")[:2] == expected
    assert "--data 'image=photos'" in run.error("photos")
    assert "no file matches" in run.error("image=photos/*.png")
    assert 'did you mean "image"' in run.error("imag=photos/*.jpg").lower()


@pytest.mark.parametrize("shape", ["batch, 2", "4, 2", "2", "2, batch"])
def test_rows_lie_where_the_input_has_them(run, shape):
    write_spec(
        f'inputs: {{x: "float32[{shape}]", by: "float32[]"}}\nnodes: {{y: x * by}}\noutputs: [y]'
    )
    found = run.rows(save("a.jsonl"), "--feed", "by=2")
    np.testing.assert_array_equal(np.array([row["y"] for row in found], "f4"), X * 2)


def test_lists_of_different_lengths_are_not_padded(run):
    write_spec(
        'inputs: {x: "float32[batch, n]"}\nnodes: {y: "mean(x, axis=1)", z: -x}\noutputs: [y, z]'
    )
    Path("a.jsonl").write_text('{"x": [1, 3]}\n{"x": [4]}\n{"x": [2, 2]}\n')
    assert run("a.jsonl", "-o", "out.csv")[0] == 0
    found = csv.reader(Path("out.csv").read_text().splitlines())
    assert list(found) == [["y", "z"], ["2", "[-1,-3]"], ["4", "[-4]"], ["2", "[-2,-2]"]]
    assert "[2] in one row and [1] in another" in run.error("a.jsonl", "-o", "out.npz")


def test_a_result_without_rows_is_refused(run):
    write_spec('inputs: {x: "float32[batch, 2]"}\nnodes: {y: "sum(x, axis=0)"}\noutputs: [y]')
    Path("a.jsonl").write_text('{"x": [1, 3]}\n{"x": [4, 5]}\n')
    assert "no row for each row" in run.error("a.jsonl")
    assert run.rows("a.jsonl", "--batch-size", 1) == [{"y": [1, 3]}, {"y": [4, 5]}]


def test_a_table_without_rows(run):
    Path("a.csv").write_text("id,x,word,n\n")
    assert run("a.csv", "--keep", "id", "-o", "out.csv")[0] == 0
    assert Path("out.csv").read_text() == "id,total,twice_0,twice_1,echo\n"


def test_a_failing_row_is_named_and_the_earlier_file_stays(run):
    write_spec(
        'inputs: {word: "string[batch]", n: "int32[batch]"}\n'
        "nodes: {y: \"StringToNumber(word, out_type='int32') + n\"}\noutputs: [y]"
    )
    Path("a.csv").write_text("word,n\n" + "1,2\n" * 40 + "\nfive,2\n3,4\n")
    Path("out.csv").write_text("earlier")
    said = run.error("a.csv", "--batch-size", 16, "-o", "out.csv")
    assert 'a.csv:43:1: error[run-failed]: row 41, column "word", which is "five"' in said
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "model.yaml", "out.csv"]
    assert "would be overwritten" in run.error("a.csv", "-o", "a.csv")


def test_a_misspelt_column_does_not_leave_an_input_at_its_default(run):
    write_spec(
        'inputs: {n: "int32[batch]", offset: {dtype: int32, default: 0}}\n'
        "nodes: {y: n + offset}\noutputs: [y]"
    )
    Path("a.csv").write_text("n,ofset\n1,2\n")
    assert "error[unused-data]" in run.error("a.csv")
    assert run.rows("a.csv", "--columns", "offset=ofset") == [{"y": 3}]


def test_one_long_text_costs_its_size(run):
    words = ["short"] * 20_000 + ["long " * 100_000]
    Path("a.csv").write_text("\n".join(["word", *words]))
    tracemalloc.start()
    try:
        assert run("a.csv", "--fetch", "echo", "-o", "out.parquet")[0] == 0
        assert "pads every text" in run.error("a.csv", "--fetch", "echo", "-o", "out.npz")
        assert tracemalloc.get_traced_memory()[1] < 50 << 20  # padded, it is 10 GB
    finally:
        tracemalloc.stop()
    assert load("out.parquet")["echo"] == words
    Path("a.json").write_text(json.dumps({"word": words}))
    assert (
        app.run(["run", "model.yaml", "--feeds", "a.json", "--fetch", "echo", "-o", "b.npz"]) == 1
    )


def test_an_npz_is_read_some_rows_at_a_time(run):
    write_spec('inputs: {x: "float32[batch, 1000]"}\nnodes: {y: "max(x, axis=1)"}\noutputs: [y]')
    x = np.arange(10_000_000, dtype="f4").reshape(-1, 1000)
    np.savez("a.npz", x=x)
    tracemalloc.start()
    try:
        assert run("a.npz", "-o", "out.npz")[0] == 0
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.load("out.npz")["y"], x[:, -1])


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_run_shows_progress(run, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    said = run(save("a.csv"), "--batch-size", 10, "-o", "out.csv")[2]
    assert "100%" in said
    assert is_terminal or "10 rows (" in said


def test_flags_that_need_data(run):
    assert app.run(["run", "model.yaml", "--keep", "id"]) == 2
    assert run(save("a.csv"), "--random")[0] == 2
    assert 'not written as ".xlsx"' in run.error("a.csv", "-o", "out.xlsx")


def test_a_list_of_absent_images_is_not_fed_as_text(run, capfd):
    feed = 'word=["@a.jpg", "@b.jpg"]'
    assert app.run(["run", "model.yaml", "--feed", feed, "--fetch", "echo"]) == 1
    assert "no such file or directory (a.jpg)" in capfd.readouterr().err


def test_a_large_printed_tensor_has_its_count_of_nans(run, capfd):
    write_spec('inputs: {x: "float32[batch, 30]"}\nnodes: {y: 1 / x}\noutputs: [y]')
    x = np.ones((20, 30), "f4")
    x[:, 15], x[10, 10] = np.nan, 0
    np.save("x.npy", x)
    assert app.run(["run", "model.yaml", "--feed", "x=x.npy"]) == 0
    assert "y: float32[20, 30], with 20 NaNs and 1 infinite value =" in capfd.readouterr().out


def test_a_feed_serves_every_row(run):
    Path("rows.csv").write_text("a,b\n1,2\n3,4\n5,6\n")
    for n in ("n=10", "n=[10]"):
        rows = run.rows("rows.csv", "--columns", "x=a,b", "--feed", n, "--fetch", "total")
        assert [row["total"] for row in rows] == [13, 17, 21]


@pytest.mark.parametrize("more", [["--data", "b.csv"], ["--columns", "x=a", "--columns", "x=b"]])
def test_a_flag_that_is_repeated_drops_nothing(run, more):
    assert run("a.csv", *more)[0] == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rows.tsv", 'n\tword\n1\t"Great\n2\tb\n3\t5 inch"\n', "each of which could be a row"),
        ("rows.csv", "n,word\n1.23457E+17,a\n", "may have lost its last digits"),
    ],
)
def test_what_a_writer_may_have_damaged_is_refused(run, name, text, cause):
    Path(name).write_text(text)
    assert cause in run.error(name, "--feed", "x=[1, 2]")


def test_kept_times_keep_their_nanoseconds(run):
    import pyarrow as pa
    import pyarrow.parquet

    times = pa.array([1_700_000_000_000_000_001], pa.timestamp("ns"))
    columns = {"word": ["a"], "t": times, "ts": pa.ListArray.from_arrays([0, 1], times)}
    pa.parquet.write_table(pa.table(columns), "rows.parquet")
    assert run("rows.parquet", "--fetch", "echo", "--keep", "t,ts", "-o", "out.npz")[0] == 0
    found = np.load("out.npz")
    assert found["t"][0] == found["ts"][0, 0] == "2023-11-14 22:13:20.000000001"
