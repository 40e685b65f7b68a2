"""--data.text, against Python's csv module and the same samples as JSON Lines."""

import csv
import io
import json
import random

import pytest
from support import tokenizer_files

GPT = ["--model=gpt", "--model.layers=1", "--model.width=8", "--model.heads=1", "--model.context=400"]
REVIEWS = [
    ('Great, "really" great.\n\nWould buy; again|and\tagain', 5),
    ("#1 worst\n---\nTotal,3\nreview,stars", 1),
    ("12", 3),
    ("NA", 1),
    ("", 3),
    ('Très bien, 5" wide; ' * 15 + "end", 5),
]


@pytest.fixture(autouse=True)
def tokenizer(levin):
    tokenizer_files.write(levin.folder / "ours", "bert")


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def tokenize(levin, name, *options):
    done = levin.run("tokenize", *GPT, "--tokenizer=ours", f"--data={name}", "--output=out.jsonl", *options)
    return [json.loads(line) for line in (levin.folder / "out.jsonl").read_text().splitlines()], done.stderr


def as_jsonl(levin, reviews, *options):
    classes = sorted({stars for _, stars in reviews})
    lines = [json.dumps({"text": text.strip(), "label": classes.index(stars)}) for text, stars in reviews]
    (levin.folder / "a.jsonl").write_text("\n".join(lines))
    return tokenize(levin, "a.jsonl", *options)[0]


def test_tables_as_people_save_them_give_the_fields_of_jsonl(levin):
    expected = as_jsonl(levin, REVIEWS)
    rows = [("review", "stars"), *REVIEWS]
    wide = [("", "Stars", "title", "Review")] + [(i, f"{n}.0", "a, b", text) for i, (text, n) in enumerate(REVIEWS)]
    files = [
        table(rows).encode(),
        table(rows, delimiter=";", quoting=csv.QUOTE_ALL).encode("cp1252"),
        table(rows, delimiter="\t", lineterminator="\n").encode("utf-16"),
        table([["Reviews of May"], [], *rows, ("unrated", "")]).encode("utf-8-sig"),
        table(wide).encode(),
    ]
    for data in files:
        (levin.folder / "a.csv").write_bytes(data)
        found, notes = tokenize(levin, "a.csv", "--data.text=review", "--data.target=stars")
        assert found == expected, data
        assert "6 rows; texts from" in notes


@pytest.mark.parametrize("seed", range(8))
def test_any_text_that_python_writes_is_read_back(levin, seed):
    choose = random.Random(seed)
    pieces = ["the", "é", "3", "1,5", ",", ";", "\t", "|", " ", " ", '"', "\n", "#", "-"]
    reviews = [("".join(choose.choices(pieces, k=choose.randrange(12))), choose.choice("ab")) for _ in range(60)]
    order = choose.choice([1, -1])
    rows = [row[::order] for row in [("text", "label"), *reviews]]
    (levin.folder / "a.csv").write_text(table(rows, delimiter=",;\t|"[seed % 4]), newline="")
    assert tokenize(levin, "a.csv", "--data.text=text")[0] == as_jsonl(levin, reviews)


def test_truncated_and_empty_texts_are_counted(levin):
    (levin.folder / "a.csv").write_text(table([("review", "stars"), *REVIEWS[2:]]))
    found, notes = tokenize(levin, "a.csv", "--data.text=review", "--data.max-length=9")
    assert found == as_jsonl(levin, REVIEWS[2:], "--data.max-length=9")
    assert "1 of 4 texts is truncated to 9 tokens (--data.max-length). The first is in row 4." in notes
    assert "1 of 4 texts is empty. The first is in row 3." in notes


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("body,stars\na,1\n", [], "no column 'review', which --data.text names. The header has 'body', 'stars'"),
        ("review\na\nb\n", [], "cannot be both --data.text and the target"),
        ("review,stars\na,1.5\nb,2\n", [], "needs classes, but the target 'stars' holds values"),
        ("review,stars\na,1\nb,2\nc,five\n", [], "line 4: 'five' is not a number"),
        ("review,stars\na,1\nb, c,2\nd,1\n", [], "line 3: the table has 2 columns"),
        ('review,stars\na,1\n"b,2\nd,1\n', [], "line 3: a quote opens here"),
        ("review,stars\na,1\n", ["--model=mlp"], "or a BERT for texts with labels"),
    ],
)
def test_a_fault_is_named(levin, text, options, message):
    (levin.folder / "a.csv").write_text(text)
    command = ["fit", *options] if options else ["tokenize", *GPT, "--output=out.jsonl"]
    assert message in levin.refusal(*command, "--tokenizer=ours", "--data=a.csv", "--data.text=review")
