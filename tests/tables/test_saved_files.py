"""Tables as people save them give the clean file's result, or a message that names the cause."""

import csv
import random
from pathlib import Path

import pytest

from graphdsl.support import limits
from graphdsl.tables import table

FLAGS = ("--columns", "x=a,b", "--keep", "id")
CLEAN = 'id,word,a,b,n\n007,NA,1.5,-2.25,1\n008,"Müller, ""M""",1234.5,0,2\n'
GERMAN = 'id;word;a;b;n\n007;NA;1,5;-2,25;1\n008;"Müller, ""M""";1234,5;0;2\n'
EXPECTED = [
    {"id": "007", "total": 0.25, "twice": [3, -4.5], "echo": "NA"},
    {"id": "008", "total": 1236.5, "twice": [2469, 0], "echo": 'Müller, "M"'},
]
SAME = {
    "clean": CLEAN,
    "semicolons": GERMAN.replace(",5", ".5").replace(",25", ".25"),
    "decimal commas": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "bars": GERMAN.replace(";", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": ";;;;\n" + GERMAN.replace("\n", "\n;;;;\n"),
    "a last separator": CLEAN.replace("\n", ",\n"),
    "spaces in the header": CLEAN.replace("id,word,a", " id ,word ,a "),
    "spaces round numbers": CLEAN.replace("1.5", " 1.5 "),
    "quoted names": GERMAN.replace("id;word", '"id";"word"'),
    "a comma in a name": GERMAN.replace("\n", ";kg, net\n"),
    "a line break in a name": CLEAN.replace("\n", ',"two\nlines"\n'),
    "a whole number with a point": CLEAN.replace(",2\n", ",2.0\n"),
    "UTF-16": CLEAN.encode("utf-16"),
}
REFUSED = {
    "a title": ("Sales in May\n\n" + CLEAN, "if it is line 3, remove those above"),
    "a title with separators": ("Sales;;;;\n;;;;\n" + GERMAN, "if it is line 3"),
    "no header": (CLEAN.partition("\n")[2], 'there is no column called "a"'),
    "Windows-1252": (CLEAN.encode("cp1252"), "encoding is not UTF-8"),
    "nothing": ("", "the file is empty"),
    "a short row": (CLEAN + "\n9,w,1\n", ":5:1: error[invalid-data]: row 3 has 3 cells"),
    "a bare decimal comma": (CLEAN.replace("1.5", "1,5"), "row 1 has 6 cells"),
    "an open quote": (CLEAN + '9,"w,1,2,3\n9,w,1,2,3\n', ":4:1: error[invalid-data]: a quote is"),
    "a stray quote": (CLEAN.replace("NA", '"NA'), ":2:1: error[invalid-data]: a cell goes on"),
    "thousands": (CLEAN.replace("1234.5", '"1,234.5"'), 'row 2, column "a": "1,234.5" has a comma'),
    "both marks": (GERMAN.replace("1234,5", "1.234"), "other numbers have a decimal comma"),
    "a doubtful comma": ('id,word,a,b,n\n1,w,"1,234",2,3\n', "may mark decimals or thousands"),
    "a doubtful point": ("id;word;a;b;n\n1;w;1.234;2;3\n", "may mark decimals or thousands"),
    "an empty cell": (CLEAN.replace("-2.25", ""), 'row 1, column "b": the cell is empty'),
    "NA for a number": (CLEAN.replace(",0,", ",NA,"), 'row 2, column "b": "NA" is not a number'),
    "a fraction": (CLEAN.replace(",2\n", ",2.5\n"), 'row 2, column "n": 2.5 does not fit int32'),
    "too large": (CLEAN.replace("1.5", "1e39"), 'row 1, column "a": 1e+39 does not fit float32'),
    "one name twice": (CLEAN.replace("\n", ",a\n"), 'several columns are called "a"'),
}


def save(content, name="rows.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("form", SAME)
def test_forms_that_give_the_clean_result(run, form):
    assert run.rows(save(SAME[form]), *FLAGS) == EXPECTED


@pytest.mark.parametrize("form", REFUSED)
def test_forms_that_are_refused_with_their_cause(run, form):
    content, words = REFUSED[form]
    assert words in run.error(save(content), *FLAGS)


def test_spaces_after_separators_are_no_part_of_a_text(run):
    name = save("id, word, a, b, n\n007, NA, 1.5, -2.25, 1\n")
    assert run.rows(name, *FLAGS) == EXPECTED[:1]


@pytest.mark.parametrize("separator", ",;\t")
def test_any_text_survives_across_chunks_and_a_bad_cell_has_its_line(run, monkeypatch, separator):
    monkeypatch.setattr(table, "CHUNK_BYTES", 97)
    draw = random.Random(0)
    words = [
        "".join(draw.choices("ab é,;\t\"'#\\\n\r\ufeff", k=draw.randrange(12))) for _ in range(200)
    ]
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as stream:
        rows = [[word, word, 1, 2, 3] for word in words]
        csv.writer(stream, delimiter=separator).writerows([["id", "word", "a", "b", "n"], *rows])
    assert [row["echo"] for row in run.rows("rows.csv", *FLAGS)] == words
    assert run("rows.csv", *FLAGS, "-o", "out.csv")[0] == 0
    with Path("out.csv").open(encoding="utf-8", newline="") as stream:
        assert [(row["id"], row["echo"]) for row in csv.DictReader(stream)] == [
            (w, w) for w in words
        ]
    content = Path("rows.csv").read_bytes()
    save(content + separator.join(["i", "w", "1", "two", "3"]).encode())
    place = f'rows.csv:{len(content.splitlines()) + 1}:1: error[invalid-data]: row 201, column "b"'
    assert place in run.error("rows.csv", *FLAGS)


def test_a_row_past_the_limit(run, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 50)
    monkeypatch.setattr(limits, "ROW_BYTES", 200)
    for cell in ("w" * 500, '"' + "w\n" * 500):
        assert ":4:1: error[limit]" in run.error(save(f"{CLEAN}9,{cell},1,2,3\n"), *FLAGS)


ROW = '{"word": "w", "x": [1, 2], "n": 3}'


@pytest.mark.parametrize("between", ["\n", "\r\n\r\n", " "])
def test_json_rows_across_chunks(run, monkeypatch, between):
    monkeypatch.setattr(table, "CHUNK_BYTES", 100)
    rows = [ROW.replace('"w"', f'"{"w" * (count % 7) ** 3}"') for count in range(40)]
    found = run.rows(save(between.join(rows), "a.jsonl"))
    assert [len(row["echo"]) for row in found] == [(count % 7) ** 3 for count in range(40)]
    content = between.join([*rows, ROW.replace("3", "3.5"), ROW])
    line = 40 * between.count("\n") + 1
    assert f':{line}:1: error[invalid-data]: row 41, column "n"' in run.error(
        save(content, "a.jsonl")
    )
    assert run.rows(save("", "a.jsonl"), "--keep", "n") == []


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", f"{ROW}\n\n{ROW[:-1]},}}\n", "a.jsonl:3:1: error[invalid-data]: row 2 is not"),
        ("a.jsonl", f'{ROW}\n{{"word": "w", "n": 3}}', 'row 2, column "x": there is no value'),
        ("a.jsonl", f"{ROW}\n{ROW.replace('2]', '2, 3]')}", 'row 2, column "x": a list of the'),
        ("a.jsonl", ROW.replace("3", '3, "n": 4'), '"n" is given twice'),
        ("a.jsonl", ROW + "\n" + ROW.replace("3", '3, "n": 4') + "\n", 'row 2: "n" is given twice'),
        ("a.json", f"[{ROW}, 5]", "row 2 is 5, where an object is needed"),
        ("a.json", f"[{ROW}, {ROW}", "a comma or ] must follow row 2"),
        ("a.parquet", "PAR1", "not a whole Parquet file"),
        ("a.npz", "PK", "not an array file"),
        ("a.xlsx", "PK", 'a file that ends in ".xlsx" is not read as a table'),
    ],
)
def test_other_files_that_are_refused(run, name, content, words):
    assert words in run.error(save(content, name))
