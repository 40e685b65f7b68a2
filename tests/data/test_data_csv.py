"""The csv plugin: the encoding against NumPy, and tables as people save them."""

import csv
import io
import lzma
import re
import unicodedata

import numpy as np
import pytest
from support.datasets import Reader

CLEAN = """length,income,colour,species
5.1,1200.5,red,virginica
-4.25,35000,dark blue,setosa
,1500000,grün,virginica
5.8,800,red,Écume
0.5,990,,virginica
"""


def standard(*values):
    column = np.array(values, float)
    return np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column))


X = np.c_[
    standard(5.1, -4.25, np.nan, 5.8, 0.5),
    standard(1200.5, 35000, 1500000, 800, 990),
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]],
]


@pytest.fixture
def table(levin, tmp_path):
    reader = Reader(levin, "csv")

    def save(text, name="a.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    reader.save = save
    return reader


def rewritten(text, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(csv.reader(io.StringIO(text)))
    return file.getvalue()


HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
QUOTED = [[f'"{cell}"' if " " in cell or not cell else cell for cell in line.split(",")] for line in CLEAN.splitlines()]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("grün", unicodedata.normalize("NFD", "grün")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": CLEAN.replace("1200.5", '"$1,200.50"').replace("35000", '"35,000"').replace("1500000", "1 500 000"),
    "european thousands": SEMICOLONS.replace(".", ",").replace("1200,5", "1.200,5 €").replace("35000", "35.000"),
    "other numbers": CLEAN.replace("-4.25", "(4.25)").replace("5.1", "５.1e0").replace("0.5,9", "50%,9"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "words for empty": CLEAN.replace("\n,", "\nN/A,"),
    "quotes": rewritten(CLEAN, quoting=csv.QUOTE_ALL, delimiter=";"),
    "line break in quotes": CLEAN.replace("dark blue", '"dark,\n""blue"""'),
    "stray quote": CLEAN.replace("dark blue", 'dark 5" blue'),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Flowers, by hand\n\n" + CLEAN,
    "padded title": "Survey;2024;;\n;;;\n" + SEMICOLONS,
    "title of numbers": "2024,12,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names": "Size,,Look,\n" + CLEAN,
    "totals": CLEAN + "Total,1537990.5,,\n",
    "letter case": HEADER.upper() + "\n" + BODY.replace("red,virginica", "RED.,Virginica"),
    "index column": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "no header": BODY,
    "runs of spaces": "".join(f"  {'   '.join(row)} \n" for row in QUOTED),
    "spaces and a comment": "# by hand, in May\n"
    + "".join(" ".join(row) + "\n" for row in QUOTED).replace('\n""', "\n?"),
    "row names": "".join(f'"{i}",' * (i > 0) + f"{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "row names and spaces": "".join(f"r{i} " * (i > 0) + " ".join(row) + "\n" for i, row in enumerate(QUOTED)),
    "missing targets": CLEAN + "".join(f"7,7,mauve,{marker}\n" for marker in ("", "NA", "n/a", "NaN", "null", "?")),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_means_the_same_however_it_was_saved(table, form):
    found = table.train(table.save(FORMS[form]))
    assert found.names == ["setosa", "virginica", "Écume"]
    assert found.y[:, 0].tolist() == [1, 0, 1, 2, 1]
    np.testing.assert_allclose(found.x, X, atol=1e-6)


def test_numbers_are_read_as_python_reads_them(table):
    random = np.random.default_rng(0)
    forms = random.choice(["{:.4f}", "{:.17g}", "{:+.2e}", "{:.0f}", "{:,.2f}", "{:.30f}"], 300)
    texts = [form.format(random.normal() * 10.0 ** random.integers(-3, 6)) for form in forms]
    found = table.train(table.save("a\tb\n" + "".join(f"{text}\tx\n" for text in texts)))
    np.testing.assert_allclose(found.x[:, 0], standard(*(text.replace(",", "") for text in texts)), atol=1e-6)


def test_later_tables_get_the_training_encoding_by_column_name(table):
    new = table.save("Colour;note;INCOME;length\nGRÜN;x;1500000;\nmauve;y;990;0,5\n", "new.csv")
    _, found = table.sets("train", table.save(CLEAN), "predict", new)
    np.testing.assert_allclose(found.x, X[[2, 4]], atol=1e-6)
    assert "first 'mauve' on line 3" in found.notes


def test_a_table_without_a_header_may_lack_its_target_in_prediction(table):
    sets = table.sets(
        "--data.target=1", "train", table.save("a,1.5,7\nb,2.5,9\n"), "predict", table.save("2.5,7\n", "new.csv")
    )
    assert sets[1].x.tolist() == [[1, -1]]


def later(table, training, text, part="predict"):
    return table.sets("train", table.save(training), part, table.save(text, "new.csv"))[1]


# In each, the column of numbers has a mean of 2 and a standard deviation of 1.
ITEMS = "item,x,y\nTotal,1,0\nNet,3,1\n"
PRICES = "p;y\n1,0;a\n3,0;b\n"
UNNAMED = "1.0,a,0.5\n3.0,b,1.5\n"


def test_a_last_row_named_total_is_a_sample_where_that_is_a_value_of_its_column(table):
    assert table.train(table.save(ITEMS + "TOTAL,2,1\n")).count == 3
    for part in ("predict", "test+"):
        found = later(table, ITEMS, "item,x,y\nNet,1,0\nTotal,4,1\n", part)
        assert (found.x.tolist(), "totals" in found.notes) == ([[0, 1, -1], [1, 0, 2]], False)


def test_prediction_leaves_out_totals_only_if_they_cannot_be_a_row(table):
    found = later(table, ITEMS, "item,x\nNet,1\nSum,4\n")
    assert (found.count, "line 3 may hold totals" in found.notes) == (2, True)
    found = later(table, ITEMS, "x,item\n1,Net\nTotal,\n,\n")
    assert (found.count, "line 3 holds totals, and is left out" in found.notes) == (1, True)
    assert later(table, ITEMS, "item,x,y\nNet,1,0\nSum,1,0\n", "test+").count == 1


@pytest.mark.parametrize(
    ("training", "text", "x", "line"),
    [
        (ITEMS, ",\nitem,x\nNet,1\n,\nNet,4\n,\n\n", [[0, 1, -1], [0, 0, 0], [0, 1, 2], [0, 0, 0]], 4),
        (ITEMS, "item,x\n-,-\nNet,4\n", [[0, 0, 0], [0, 1, 2]], 2),
        (ITEMS, "item,x\n,\n", [[0, 0, 0]], 2),
        (PRICES, 'p\n1\n""\n4\n', [[-1], [0], [2]], 3),
        (UNNAMED, ",\n,b\n4.5,a\n", [[0, 0, 0], [0, 0, 1], [2.5, 1, 0]], 1),
    ],
)
def test_a_row_of_empty_cells_gets_a_prediction(table, training, text, x, line):
    found = later(table, training, text)
    assert found.x.tolist() == x
    assert re.search(f"rows whose cells are all empty: ., first on line {line}", found.notes)
    assert "no prediction" not in found.notes


@pytest.mark.parametrize("text", ["p\n1\n\n4\n\n", "p,q\n1,a\n# later\n4,b\n", "p,q\n1,a\n---,---\n4,b\n"])
def test_a_line_that_gets_no_prediction_is_named(table, text):
    found = later(table, PRICES, text)
    assert found.x.tolist() == [[-1], [2]]
    assert ": 1, first line 3. They get no prediction" in found.notes


@pytest.mark.parametrize(
    ("training", "text", "x"),
    [
        (PRICES, "p\n1,50\n2,75\n", [[-0.5], [0.75]]),
        (PRICES, "Prices\n\nP\n3\n2,75\n", [[1], [0.75]]),
        ("who;y\nLee, A;1\nKim, B;0\n", "who\nKim, B\nLee, A\n", [[0, 1], [1, 0]]),
        (UNNAMED, "4,b\n", [[2, 0, 1]]),
        ("a,0.5\nb,1.5\n", "b\na\n", [[0, 1], [1, 0]]),
    ],
)
def test_the_training_table_tells_where_a_later_one_starts(table, training, text, x):
    assert later(table, training, text).x.tolist() == x


def test_decimal_commas_in_training_settle_a_later_column_that_has_them(table):
    assert later(table, PRICES, "p\n1,500\n2,750\n").x.tolist() == [[-0.5], [0.75]]
    for training, text in ((PRICES, "p\n1.500\n"), (PRICES.replace(",", "."), "p\n1,500\n")):
        refusal = table.refusal("train", table.save(training), "predict", table.save(text, "b.csv"))
        assert "could have decimals or thousands" in refusal


def test_a_later_table_without_names_is_not_guessed_at(table):
    def refusal(training, text):
        return table.refusal("train", table.save(training), "predict", table.save(text, "b.csv"))

    assert "or one with a decimal comma" in refusal("1,5;a\n3,5;b\n", "1,50\n2,75\n")
    assert "could be the header" in refusal(UNNAMED, "0,1\n1.5,a\n")
    assert "no column 'p'" in refusal(PRICES, "1\n2\n")


@pytest.mark.parametrize("text", ["red,round,apple\nred,long,pepper\n", "red,NA,a\nred,1.5,b\nblue,2.5,a\n"])
def test_a_first_row_whose_words_recur_is_not_taken_for_the_header(table, text):
    assert "line 1: this could be the header or a row, because 'red'" in table.refusal("train", table.save(text))
    assert table.train("a.csv", "--data.header=false").count == text.count("\n")
    assert table.train("a.csv", "--data.header=true").count == text.count("\n") - 1


@pytest.mark.parametrize("text", ["colour,fruit\nred,apple\nred,cherry\n", "size,spam\n1,spam\n2,ham\n"])
def test_a_header_needs_no_option_if_it_stands_apart_from_the_rows(table, text):
    assert table.train(table.save(text)).count == 2


@pytest.mark.parametrize(
    ("targets", "options", "names"),
    [
        ("0 1 2", [], ["0", "1", "2"]),
        ("10 9 10.0 9", [], ["9", "10"]),
        ("235000 410000 199000", [], []),
        ("0.5 1 1 0.5", [], []),
        ("0 1 0 1", ["--data.task=regression"], []),
        ("0.5 7 -3", ["--data.task=classification"], ["-3", "0.5", "7"]),
        ("a A b", ["--data.match-case=true"], ["A", "a", "b"]),
    ],
)
def test_a_target_holds_classes_or_values(table, targets, options, names):
    text = "y,x\n" + "".join(f"{target},{i}\n" for i, target in enumerate(targets.split()))
    found = table.train(table.save(text), "--data.target=Y", *options)
    assert found.names == names
    if not names:
        np.testing.assert_allclose(found.y[:, 0], np.array(targets.split(), float), rtol=1e-6, atol=1e-6)


def test_options_settle_what_a_file_leaves_open(table):
    thousands = table.save("x;y\n1.000;a\n500;b\n")
    assert table.train(thousands, "--data.decimal=comma").x[:, 0].tolist() == [1, -1]
    assert table.train(thousands, "--data.decimal=point").x[:, 0].tolist() == [-1, 1]
    years = table.save("2019,2020,y\n1,2,a\n3,4,b\n")
    assert table.train(years, "--data.header=true").count == 2
    assert table.train(years, "--data.header=false").count == 3
    doors = table.save("id,doors,y\n1,2,a\n2,4,b\n3,5more,a\n")
    assert table.train(doors, "--data.ignore=id", "--data.categorical=doors").x.tolist() == np.eye(3).tolist()
    cyrillic = table.save("x,y\n1,да\n2,нет\n".encode("cp1251"))
    assert table.train(cyrillic, "--data.encoding=CP1251").names == ["да", "нет"]


@pytest.mark.parametrize("seed", range(10))
def test_cells_are_split_as_python_splits_them(table, seed):
    random = np.random.default_rng(seed)
    pieces = ["a", "b", '"', '""', ",", ";", "\t", "|", "\n", "\r\n", "é"]
    cells = ["c" + "".join(random.choice(pieces, 5)) + str(i) + "c" for i in range(30)]
    file = io.StringIO()
    separator = random.choice(["comma", "semicolon", "tab", "pipe"])
    writer = csv.writer(file, delimiter={"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}[separator])
    writer.writerows([["x", "y"], *([0.5, cell] for cell in cells)])
    found = table.train(table.save(file.getvalue()), f"--data.separator={separator}")
    assert [found.names[y] for y in found.y[:, 0]] == [cell.replace("\r\n", "\n") for cell in cells]


def test_rows_without_a_target_are_left_out_of_training_and_testing_only(table):
    text = "x,y\n1,0.5\n9,-\n9,None\n3,1.5\n9,\n"
    sets = table.sets("train", table.save(text), "test+", "a.csv", "predict", "a.csv")
    assert [each.x[:, 0].tolist() for each in sets] == [[-1, 1], [-1, 1], [-1, 7, 7, 1, 7]]
    assert sets[0].notes.count("rows with a missing target are left out: 3, first '-' on line 3") == 2


def test_a_missing_value_marker_can_be_a_class(table):
    name = table.save("x,y\n1,none\n2,mild\n3,-\n5,NA\n8,\n")
    assert table.train(name).names == ["-", "mild", "none"]
    train, test = table.sets("--data.categorical=y", "train", name, "test+", name)
    assert (train.names, test.y[:, 0].tolist()) == (["-", "mild", "NA", "none"], [3, 1, 0, 2])


def test_a_first_row_of_whole_numbers_is_a_sample_if_its_words_recur(table):
    found = table.train(table.save("30, cook, ?, poor\n50, pilot, East, rich\n40, judge, West, poor\n"))
    assert (found.count, found.names, found.y[:, 0].tolist()) == (3, ["poor", "rich"], [0, 1, 0])


def test_numbers_between_spaces_are_columns_beside_a_tab(table):
    found = table.train(table.save('1.5  4  307.\t"big car"\n2.5  8  350.\t"small car"\n'))
    assert (found.x.tolist(), found.names) == ([[-1, -1, -1], [1, 1, 1]], ["big car", "small car"])
    assert table.train(table.save("town\ty\nNew York 5\ta\nSan Jose 7\tb\n")).x.tolist() == [[1, 0], [0, 1]]


def test_spaces_within_one_column_do_not_separate(table):
    found = later(table, "who,y\nAnn Lee,0\nBo Kim,1\n", "who\nBo Kim\nAnn Lee\nBo Kim\n")
    assert found.x.tolist() == [[0, 1], [1, 0], [0, 1]]


DOUBTS = {
    "has codes among numbers": ["3101 PC_17599 3734 A/5 3476 1138"],
    "has dates or times": [
        "2021-03-04 2021-03-05",
        "2021-03-04T10:00:00Z 2021-03-05T10:00:00Z",
        "2021-03 2021-04",
        "31/12/21 1/1/22",
        "12/31/2021 1/1/2022",
        "31.12.2021 01.01.2022",
        "4-Mar-2021 5-Mar-2021",
        "Mar_4,_2021 Mar_5,_2021",
        "09:30 10:45",
    ],
    "has IDs or consecutive numbers": ["0 1 2 3 4", "1004 1001 1003 1002"],
    "has a different value in most rows": ["k1 k2 k3 k4 k5 k6 k7 k8"],
    None: ["1 2 3 5 8", "0.5 1.5 2.5 3.5", "0-4 5-9 10-14", "1000-2000 2000-3000", "May June"],
}


@pytest.mark.parametrize(("doubt", "cells"), [(doubt, cells) for doubt in DOUBTS for cells in DOUBTS[doubt]])
def test_a_doubtful_column_brings_a_warning_with_its_remedy(table, doubt, cells):
    rows = (f"{cell.replace('_', ' ')};{'ab'[i % 2]}\n" for i, cell in enumerate(cells.split()))
    found = table.train(table.save("c;y\n" + "".join(rows)))
    warnings = re.findall("warning: .*", found.notes)
    assert len(warnings) == bool(doubt)
    assert not doubt or re.search(f"the column 'c' {doubt}.*--data.ignore", warnings[0])
    assert found.shape == [1 if re.fullmatch(r"[\d ]+|(\d\.5 ?)+", cells) else found.count]


def test_a_column_of_sentences_is_shown_the_option_for_texts(table):
    rows = (f"I liked day {i},{'ab'[i % 2]}\n" for i in range(8))
    assert "give --data.text" in table.train(table.save("review,y\n" + "".join(rows))).notes


def test_many_columns_with_one_fault_bring_one_warning(table):
    empty = 5000
    found = table.train(table.save("".join(f"c{i}," for i in range(empty)) + "x,y\n" + "," * empty + "0.5,a\n"))
    warning, note = found.notes.splitlines()
    assert re.search(r"the columns 'c0', 'c1', .* and 49\d\d more have no values", warning)
    assert note.endswith("1 row; 1 input from 1 column; the target 'y' holds 1 class.")


FAULTS = {
    "line 3: 'about 4' is not a number, but the column 'length'": CLEAN.replace("-4.25", "about 4"),
    "line 3: 'inf' is not a number": CLEAN.replace("-4.25", "inf"),
    "line 3: 'x?[2J' is not a number": CLEAN.replace("-4.25", "x\x1b[2J"),
    "line 2: 'cm' is not a number": f"{HEADER}\ncm,,,\n{BODY}",
    "line 6: the table has 4 columns, as line 1 shows, but this row has 3": CLEAN.replace(",,", ","),
    "line 3: the table has 4 columns, as line 1 shows, but this row has 5": CLEAN.replace("-4.25", "-4,25"),
    "line 6: 'x' is not a number": CLEAN.replace("5.8", "x").replace("dark blue", '"a\r\nb"'),
    "the target column, 'y', has no values": "x,y\n1,NA\n2,\n",
    "if the rows start with names, start the header with a separator": "x,y\n1,5,a\n2,5,b\n",
    "line 2: 'V45' is not a number": "x,y\nV45,a\n250.01,b\nE8,a\n7,b\n8,a\n",
    "line 2: 'unknown' is not a number": "x,y\nunknown,a\n25,b\nunknown,a\n7,b\n8,a\n",
    "a Parquet file. Save the table as plain CSV": b"PAR1\x15\x04\x15\x90\x81",
    "is compressed with xz": lzma.compress(CLEAN.encode()),
    "is a binary file": bytes(range(256)),
    "limit of 16 MiB": 'x,y\n1,"' + "a" * (17 << 20),
    "line 3: a quote opens here and is never closed": CLEAN.replace("dark", '"dark'),
    "line 3: a quote opens here, and the next one, on line 4": CLEAN.replace("dark", '"dark').replace("grün", '"g"'),
    "line 3: '-4,25' in the column 'length' has a decimal comma, but '5.1' on line 2": SEMICOLONS.replace("4.", "4,"),
    "line 2: '1,234' in the column 'x' could have decimals or thousands": "x;y\n1,234;a\n5;b\n",
    "line 1: these whole numbers could be the header": "1,2,a\n3,4,b\n",
    "line 1: columns 1 and 2 are both named 'LENGTH'": CLEAN.replace("income", "LENGTH"),
    "no rows below this header": HEADER,
    "no column to learn from": "a\n1\n",
    "too large": CLEAN.replace("800", "1e999"),
    "is empty": "\n,,\n",
    "workbook": b"PK\3\4....",
    "limit of 65536 columns": "a," * 65537,
    "limit of 1024 bytes": CLEAN.replace("grün", "g" * 1025),
    "limit of 10000 different values": "id,y\n" + "".join(f"n{i},a\n" for i in range(10001)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_line(table, message):
    assert message in table.refusal("train", table.save(FAULTS[message]))


def test_a_later_table_must_fit_the_first(table):
    def refusal(text):
        return table.refusal("train", table.save(CLEAN), "val+", table.save(text, "b.csv"))

    assert "b.csv, line 3: the label 'rose' is out of range" in refusal(CLEAN.replace("setosa", "rose"))
    assert "no column 'income', which the model was trained on" in refusal(CLEAN.replace("income", "pay"))
    assert "line 2: 'low' is not a number" in refusal(f"{HEADER}\n1,low,red,setosa\n")
    assert "The header has 'length', 'income'" in table.refusal("--data.target=kind", "train", "a.csv")
