"""Reading and tokenizing text for a pretrained model."""

import gzip
import json
import random
import re

import pyarrow
import pytest
from muster._pretrained import JobError, tokenizing
from muster._pretrained.encoding import CAUSAL, CLASSIFICATION, Columns, Encoder
from pyarrow import parquet
from safetensors.numpy import load_file

from tests.fuzz import text_files
from tests.harness import text
from tests.harness.text import token_ids


def encode(path, task=CAUSAL, max_length=100, column="", labelled=True):
    columns, classes = Columns(column, "", {}), {"a": 0, "b": 1, "1": 1}
    encoder = Encoder(text.tokenizer(), task, max_length, columns, classes, labelled)
    report = tokenizing.write(encoder, [path], path.with_name("rows.safetensors"))
    rows = load_file(path.with_name("rows.safetensors"))
    return {name: values.tolist() for name, values in rows.items()}, report


CLEAN = "text,label\nw1 w2,a\nw3,b\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", "\ufeffText ; LABEL\r\nw1 w2;a\r\n\r\n;\r\nw3; b\r\n"),
        ("rows.tsv", "Exported rows\n\nid\tlabel\ttext\n1\ta\tw1 w2\n2\tb\tw3"),
        ("rows.CSV", 'text,label\n"w1\nw2",a\ntext,label\nw3,b\n'),
        ("rows.csv.gz", CLEAN),
        ("rows.csv", 'text, label\nw1 w2, "a"\n,b\nw3, 1.0\nTotal, 3\n'),
        ("rows.jsonl.gz", '{"Text": "w1 w2", "label": "a"}\n\n{"label": "b", "text": "w3"}'),
        ("rows.parquet", {"text": ["w1 w2", "w3"], "label": ["a", "b"]}),
    ],
)
def test_a_table_is_the_same_however_it_is_saved(tmp_path, name, content):
    path = tmp_path / name
    if isinstance(content, dict):
        parquet.write_table(pyarrow.table(content), path)
    else:
        path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    wanted = {"y": [0, 1], "input_ids": token_ids("w1 w2 w3"), "input_ids.lengths": [2, 1]}
    assert encode(path, CLASSIFICATION)[0] == wanted


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.txt", "w1 w2\n\ntext\n"),
        ("new.tsv", "text\nw1 w2,\n\ntext\n"),
        ("new.csv", "text,id\nw1 w2,1\n,\nTotal,2\n"),
    ],
)
def test_every_record_to_predict_gives_a_row(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    rows, _ = encode(tmp_path / name, CLASSIFICATION, labelled=False)
    assert rows["input_ids.lengths"] == [2, 1, 1]


def test_a_label_that_means_blank_is_no_class(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nw1,a\nw2,NA\n")
    with pytest.raises(JobError, match="line 3: its label 'NA' is blank"):
        encode(tmp_path / "a.csv", CLASSIFICATION)


def test_the_named_column_is_read_whatever_else_a_record_has(tmp_path):
    records, wanted = text.chats(1)
    lines = [{"body": records[0]["messages"]}, {"body": "w1", "prompt": "w2"}]
    text.write_lines(tmp_path / "a.jsonl", lines)
    rows, _ = encode(tmp_path / "a.jsonl", column="Body")
    assert rows["labels"] == [*wanted[0]["labels"].tolist(), *token_ids("w1 <end>")]


def test_only_a_completion_and_its_end_are_learnt(tmp_path):
    text.write_lines(tmp_path / "a.jsonl", [{"prompt": "w1 w2 ", "completion": "w3"}])
    rows, _ = encode(tmp_path / "a.jsonl")
    assert rows["input_ids"] == token_ids("w1 w2 w3 <end>")
    assert rows["labels"] == [-100, -100, *token_ids("w3 <end>")]


def test_chats_keep_their_order_over_many_blocks(tmp_path):
    records, wanted = text.chats(1500)
    text.write_lines(tmp_path / "a.jsonl", records)
    rows, _ = encode(tmp_path / "a.jsonl")
    assert rows["labels"] == [it for row in wanted for it in row["labels"].tolist()]


def test_running_text_has_each_token_but_the_first_as_a_label_once(tmp_path):
    words = random.Random(0).choices(text.WORDS, k=40_000)
    (tmp_path / "book.txt").write_text("\n".join(words))
    rows, _ = encode(tmp_path / "book.txt")
    labels = [it for place, it in enumerate(rows["labels"]) if place % 100 > 0]
    assert labels == token_ids(" ".join(words[1:]))


def test_cut_and_unlabelled_rows_are_counted(tmp_path):
    records = [{"prompt": "w1 " * size, "completion": "w2 w3"} for size in (1, 3, 9, 9)]
    text.write_lines(tmp_path / "a.jsonl", records)
    _, report = encode(tmp_path / "a.jsonl", max_length=4)
    assert report["counts"] == {"rows": 2, "tokens": 8, "cut": 3, "unlabelled": 2}
    assert report["places"]["unlabelled"].endswith("a.jsonl: line 3")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "w1 w2"}\n\n{"text": "w1', "a.jsonl: line 3: is not one whole JSON"),
        ("a.jsonl", '{"body": "w1"}', "line 1: has no messages, text, or prompt and completion"),
        ("a.jsonl", json.dumps({"messages": ["w1"]}), "line 1: messages must be a list such as"),
        ("a.json", '[{"text": "w1"}]', "line 1: starts a list"),
        ("a.csv", "text,id\nw1,1\nw2, w3,2\n", "a.csv: line 3: has 3 cells"),
        ("a.csv", 'text\n"w1\nw2\n', "a.csv: line 2: has a quote"),
        ("a.csv", "sentence,id\nw1,1\nprompt,2\nw2,3\n", "has no header with the column"),
        ("a.csv", 'text,"x"y\nw1,1\n', "a.csv: line 1: has a quote"),
        ("a.tsv", 'text\tid\n"w1\t1\nw2"\t2\n', "line 2: has a quote that encloses tabs"),
        ("a.jsonl", '{"messages": [{"role": "asistant", "content": ""}]}', "role 'asistant'"),
        ("chats", '{"text": "w1"}', "rename it"),
        ("a.txt", "w1\n\udce9\n", "a.txt: line 2 is not UTF-8"),
    ],
)
def test_a_bad_record_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(JobError, match=re.escape(message)):
        encode(tmp_path / name)


def test_damaged_files_are_read_or_refused(tmp_path):
    draw = random.Random(0)
    assert {text_files.try_one(tmp_path, draw) for _ in range(300)} == {True, False}
