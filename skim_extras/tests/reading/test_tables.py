"""Users' files are read as they were meant, or refused with the cause and a remedy that works."""

import csv
import gzip
import io
import json
import random
import re
import sys
import tarfile
import tracemalloc
from pathlib import Path

import pandas
import pytest
from sample_files import as_csv, as_parquet, predicted, why, write

from skim import SkimError
from skim_extras.reading import files
from skim_extras.reading.columns import Wanted
from skim_extras.reading.formats import read_table


def read_with_names(content, name="file.csv", encoding="utf-8-sig", remembered=None, **flags):
    """The texts and labels as they are before any check of the labels, and the names of their columns."""
    remembered = remembered or {}
    wanted = [Wanted(kind, flags.get(f"{kind}_column", ""), remembered.get(kind, "")) for kind in ("text", "label")]
    table = read_table(write(name, content), encoding, wanted, "train")
    return [list(cells) for cells in table.rows if cells], table.columns


def read(content, name="file.csv", kinds=("text", "label"), encoding="utf-8-sig", remembered=None, **flags):
    if "label" in kinds:
        return read_with_names(content, name, encoding, remembered, **flags)[0]
    return [[text] for text in predicted(write(name, content), remembered, encoding=encoding, **flags)]


def refusal(*arguments, **settings):
    return why(read, *arguments, **settings)


# ---- Tables, JSON Lines and plain text ---------------------------------------------------------------------------


@pytest.mark.parametrize("seed", range(50))
def test_random_rows_in_any_form_are_read_back(seed):
    rng = random.Random(seed)
    pieces = ["good", "NA", "007", "1e3", "null", "é", "日本", "Привет", ",", ";", "\t", '"', "\n", " ", "{", "\u2028"]
    rows = [[f"x{''.join(rng.choices(pieces, k=5))}y", rng.choice(["0", "01", "NA", "né"])] for _ in range(12)]
    header = [rng.choice(["text", "Review ", "MESSAGE"]), rng.choice(["label", "Sentiment ", "CLASS"]), "id", ""]
    order, form, end = rng.sample(range(4), 4), rng.choice(",;\tj"), rng.choice(["\n", "\r\n", "\r"])
    table = [[row[i] for i in order] for row in [header] + [[*row, "7", ""] for row in rows]]
    file = io.StringIO()
    if form == "j":
        file.write("\n\n".join(json.dumps(dict(zip(table[0], row)), ensure_ascii=False) for row in table[1:]))
    else:
        table.insert(rng.randrange(len(table)), [])
        title = rng.choice([[], [["Review"]], [["Export, May; final", "", "", ""], []]])
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(file, delimiter=form, quoting=quoting, lineterminator="\n").writerows(title + table)
    content = rng.choice(["", "\ufeff"]) + file.getvalue().replace("\n", end)
    assert read(content, rng.choice(["a.csv", "é [1]*.TSV", "data"])) == rows
    assert read(content, kinds=["text"]) == [[text] for text, _ in rows]


def test_json_numbers_stay_as_they_were_typed():
    assert read('{"text": 1.50, "label": 1}\n{"label": true, "text": null}') == [["1.50", "1"], ["", "true"]]


def test_columns_are_found_by_name_or_number_and_a_first_row_is_never_eaten():
    rows = [["hi", "a"], ["yo", "a"]]
    assert read("Stars,Body\na,hi\na,yo", text_column="body", label_column="STARS") == rows
    assert read("label,text\na,hi\na,yo", text_column="2", label_column="1") == rows
    assert read("a;hi\na;yo", text_column="2", label_column="1") == rows


def test_a_later_row_is_never_the_header_of_numbered_columns():
    assert read("good\nbad\nReview\nfine", kinds=["text"], text_column="1") == [["good"], ["bad"], ["Review"], ["fine"]]
    assert len(read("hi,a\nyo,class\nho,a", text_column="1", label_column="2")) == 3
    assert read("Export\ntext,label\nhi,a", text_column="1", label_column="2") == [["hi", "a"]]


def test_a_quoted_comma_in_the_header_does_not_shift_its_columns():
    assert read('"id, old",text\n1,hi', kinds=["text"], text_column="2") == [["hi"]]


def test_plain_text_is_a_text_to_a_line_whatever_it_holds():
    lines = ['["Jaws" review] great', "text", 'she said, "no', "fine, review"]
    assert read("\n\n".join(lines), "new.txt", ["text"]) == [[line] for line in lines]
    assert read("text\ngood, very good\n", "one-column.csv", ["text"]) == [["good, very good"]]
    assert read("id\ttext\n1\tgood\n", "from-a-spreadsheet.txt", ["text"]) == [["good"]]


def test_a_text_that_holds_a_columns_name_is_not_taken_for_the_header():
    text = "nice design, content, and price"
    assert read(f'id,text\n1,"{text}"', kinds=["text"]) == [[text]]
    assert read(f"text\nfirst\n{text}", kinds=["text"]) == [["first"], [text]]


@pytest.mark.parametrize("content, settings, message", [
    ("good,pos\nbad,neg", {}, r"among \['good', 'pos'\].*--text-column"),
    ("text,review,label\na,b,c", {}, r"among \['text', 'review', 'label'\].*--text-column"),
    ("text,label\na,b", dict(label_column="3"), "--label-column"),
    ("text,label\na,b", dict(label_column="text"), "different columns"),
    ("body,stars\na,1\nb,1", dict(text_column="1", label_column="2"), "may be a header"),
    ('Title\ntext,label\n"two\nlines",a\n"unclosed,a\nfine,b\n', {}, "line 5"),
    ('text,label\n"unclosed,a\n"fine, too",b\n', {}, "line 2"),
    ("text,label\ngood,a\nwell, no,b\n", {}, "line 3.*more cells"),
    ('{"text": "a", "label": "b"}\n{"text": "a\n', {}, "line 2"),
    ('{"text": "a", "label": "b"}\n[1]\n', {}, "line 2"),
    ("text,label\ncafé,a".encode("cp1252"), {}, "--encoding.*cp1252"),
    ("text,label", dict(encoding="klingon"), "--encoding"),
    ("text,label", dict(encoding="hex"), "--encoding"),
    ("", {}, "can't tell the text column"),
])  # fmt: skip
def test_a_doubtful_or_broken_file_is_refused_with_the_cause(content, settings, message):
    with pytest.raises(SkimError, match=message):
        read(content, **settings)


@pytest.mark.parametrize("texts", [
    ['"Meet me at six', "Claim a prize", 'A screen of 40"', "Thanks"],  # as CSV, three of these would merge
    ['"Soon" was the word', "Claim a prize", '"Quoted whole"', "Thanks"],  # and these would be refused
    ["Claim a prize", "Thanks", "Fine", '"Never closed'],
])  # fmt: skip
def test_a_quote_mark_in_a_tsv_is_text(texts):
    rows = [[text, label] for text, label in zip(texts, "abab")]
    assert read("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows), "a.tsv") == rows
    flipped = "".join(f"{label}\t{text}\n" for text, label in rows)
    assert read(flipped, "sms", text_column="2", label_column="1") == rows


def test_a_tsv_that_a_spreadsheet_quoted_is_unquoted():
    content = 'text\tlabel\n"""Soon"" was the word"\ta\n"two\nlines"\tb\n"a\ttab"\ta\n'
    assert read(content, "a.tsv") == [['"Soon" was the word', "a"], ["two\nlines", "b"], ["a\ttab", "a"]]


@pytest.mark.parametrize("lines", [["Calm, content, warm", "It rained", "Fine, thanks"], ["Calm, content, warm"]])
def test_a_first_line_that_only_looks_like_a_header_is_a_text(lines, capsys):
    assert read("\n".join(lines), "new.txt", ["text"]) == [[line] for line in lines]
    assert "--text-column" in capsys.readouterr().err


@pytest.mark.parametrize("name, content, settings", [
    ("a.jsonl", '{"text": "a"}\n{"text": ""}\n\n{"text": null}\n{}\n{"text": "b"}\n', {}),
    ("a.csv", 'text\na\n""\n""\n" "\nb\n\n  \n', {}),
    ("a.csv", "id,text\n1,a\n,\n\n3,\n4\n5,b\n", {}),
    ("a.tsv", "a\t1\n\t\n\n\t3\n\t\nb\t5\n", dict(text_column="1")),
])  # fmt: skip
def test_only_a_line_with_nothing_on_it_is_skipped(name, content, settings):
    assert read(content, name, ["text"], **settings) == [["a"], [""], [""], [""], ["b"]]


def test_a_numbered_column_comes_with_the_way_to_name_it(capsys):
    assert read("n,words\n1,hello", kinds=["text"], text_column="2") == [["words"], ["hello"]]
    assert "give a column by its name" in capsys.readouterr().err


@pytest.mark.parametrize("content, message", [
    ('[\n  {"text": "a", "label": "b"}\n]', "JSON array.*one JSON object to a line"),
    ('\ufeff["a", "b"]', "JSON array"),
    ("__label__a Some words\n", "fastText.*tab"),
    (b"PK\x03\x04\x14\x00\xff\xfe", "xlsx.*save it as CSV"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "spreadsheet.*save it as CSV"),
    ("label;text\nWeb;'Neu; und teuer'\n", "line 2.*single quotes.*skim.run its rows"),
])  # fmt: skip
@pytest.mark.parametrize("kinds", [["text"], ["text", "label"]])
def test_a_format_that_is_not_read_is_named_with_a_way_that_works(content, message, kinds):
    with pytest.raises(SkimError, match=message):
        read(content, kinds=kinds)


def test_another_encoding_is_read_when_it_is_named():
    assert read("text\tlabel\ncafé\ta".encode("utf-16"), encoding="utf-16") == [["café", "a"]]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINE"])
def test_a_file_or_a_text_past_its_limit_is_refused(limit, monkeypatch):
    monkeypatch.setattr(files, limit, 50)
    with pytest.raises(SkimError, match="over 50"):
        read("text,label\n" + "x" * 60 + ",a")


def test_standard_input_and_a_path_from_home_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"one\ntwo\n")))
    assert predicted("-") == ["one", "two"]
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    Path("a.csv").write_text("\ufefftext\nhi", encoding="utf-8")
    assert predicted("~/a.csv", encoding="utf-8") == ["hi"]
    with pytest.raises(SkimError, match="can't read b.csv"):
        predicted("b.csv")


@pytest.mark.parametrize("stored, given", [("utf-16-le", "utf-8-sig"), ("utf-16-be", "utf-8"), ("utf-16", "cp1252")])
def test_utf_16_in_another_guise_is_not_read_as_texts_full_of_nulls(stored, given):
    assert "--encoding utf-16" in refusal("A fine film\n".encode(stored), "new.txt", ["text"], given)


def test_json_spread_over_lines_is_not_read_as_plain_text():
    assert "one JSON object to a line" in refusal('{\n  "text": ["a", "b"]\n}', "new.json", ["text"])


@pytest.mark.parametrize("content", ["id\tbody\n1\tgood\n", "Export\nid,text\n1,good\n"])
def test_plain_text_that_may_be_a_table_comes_with_a_note(content, capsys):
    assert read(content, "new.txt", ["text"]) == [[line] for line in content.splitlines()]
    assert "if it is a table" in capsys.readouterr().err
    assert read(content, "new.txt", ["text"], text_column=re.search("body|text", content)[0]) == [["good"]]


@pytest.mark.parametrize("content, cause", [("\n", "empty"), ("{}", "empty"), ("text\nhi", "only the column ['text']")])
def test_a_file_with_too_few_columns_is_not_told_to_name_one(content, cause):
    message = refusal(content, "a.jsonl" if content == "{}" else "a.csv")
    assert cause in message and "-column" not in message


def test_a_refusal_lists_the_headers_names_and_not_the_title():
    assert "among ['body', 'stars']" in refusal("Export\nbody,stars\ngood,5\nbad,1\n" + "fine,3\n" * 9)


# ---- Empty cells -------------------------------------------------------------------------------------------------


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_blank_line_in_a_single_column_is_a_row_except_at_the_end(name, end):
    content = "\ntext\n\na\n  \n\nb\n\n\n".replace("\n", end)
    assert read(content, name, ["text"]) == [[""], ["a"], [""], [""], ["b"]]


def test_blank_lines_and_quoted_empty_cells_are_alike_in_a_single_column():
    assert read('text\na\n""\n\n""\n" "\n  \nb\n', kinds=["text"]) == [["a"], *[[""]] * 5, ["b"]]
    assert read('text\n"two\n\nparts"\nb\n', kinds=["text"]) == [["two\n\nparts"], ["b"]]


def test_without_a_header_a_columns_first_cell_may_be_the_empty_one():
    assert read("\na\n\nb\n\n", kinds=["text"], text_column="1") == [[""], ["a"], [""], ["b"]]


# ---- Remembered columns ------------------------------------------------------------------------------------------

SUMMARY = {"text": "summary", "label": "stars"}


def test_the_names_of_the_columns_taken_are_given_back():
    content = "summary,Text,Label\nshort,long,a\nbrief,wordy,a"
    assert read_with_names(content)[1] == {"text": "Text", "label": "Label"}
    assert read_with_names(content, text_column="SUMMARY")[1] == {"text": "summary", "label": "Label"}
    assert read_with_names(content, text_column="1", label_column="3")[1] == {"text": "summary", "label": "Label"}
    assert read_with_names("short,a\nbrief,a", text_column="1", label_column="2")[1] == {}


@pytest.mark.parametrize("name, content", [
    ("a.csv", "text,label,Stars,summary\nlong,x,5,short\n"),
    ("a.txt", "stars\ttext\tSummary\tlabel\n5\tlong\tshort\tx\n"),
    ("a.csv", "Review\nsummary;stars\nshort;5\n"),
    ("a.jsonl", '{"text": "long", "label": "x", "summary": "short", "stars": 5}'),
])  # fmt: skip
def test_a_remembered_name_wins_over_the_usual_ones_wherever_it_stands(name, content):
    assert read(content, name, remembered=SUMMARY) == [["short", "5"]]
    assert read(content, name, ["text"], remembered=SUMMARY) == [["short"]]


def test_a_flag_overrides_a_remembered_name(capsys):
    content = "summary,text\nshort,long"
    assert read(content, kinds=["text"], remembered=SUMMARY, text_column="text") == [["long"]]
    assert read(content, kinds=["text"], remembered=SUMMARY, text_column="1") == [["short"]]
    assert not capsys.readouterr().err
    assert read(content, kinds=["text"], remembered=SUMMARY, text_column="2") == [["long"]]
    assert "read from 'text', and in training was from 'summary'" in capsys.readouterr().err


def test_one_usual_name_stands_in_for_another_and_the_remembered_one_breaks_a_tie(capsys):
    remembered = {"text": "Review", "label": "label"}
    assert read("class,text\na,hi", remembered=remembered) == [["hi", "a"]]
    assert read("text,review,label\nno,hi,a", remembered=remembered) == [["hi", "a"]]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name, content", [
    ("a.csv", "id,text\n1,long"), ("a.txt", "id\ttext\n1\tlong"), ("a.jsonl", '{"id": 1, "text": "long"}'),
])  # fmt: skip
def test_no_other_column_of_a_wider_table_stands_in_for_a_chosen_one(name, content):
    message = refusal(content, name, ["text"], remembered=SUMMARY)
    assert "trained on 'summary'" in message and "--text-column" in message


def test_a_test_files_usual_label_does_not_stand_in_for_a_chosen_one():
    assert "trained on 'stars'" in refusal("summary,label\nshort,x", remembered=SUMMARY)


def test_plain_text_and_a_lone_column_need_no_remembered_name(capsys):
    assert read("one\ntwo, three", "new.txt", ["text"], remembered=SUMMARY) == [["one"], ["two, three"]]
    assert not capsys.readouterr().err
    assert read("text\none, two", kinds=["text"], remembered=SUMMARY) == [["one, two"]]
    assert "in training was from 'summary'" in capsys.readouterr().err


# ---- Twin names --------------------------------------------------------------------------------------------------


@pytest.mark.parametrize("content", ["text,Text\nbody,title", "Text,text\ntitle,body"])
def test_of_twin_names_the_exact_one_wins(content):
    assert read(content, kinds=["text"]) == [["body"]]
    assert read(content, kinds=["text"], text_column="Text") == [["title"]]
    assert read(content, kinds=["text"], remembered={"text": "Text"}) == [["title"]]
    assert "can't tell the text column" in refusal(content, kinds=["text"], text_column="TEXT")


@pytest.mark.parametrize("content, message", [
    ("Text,TEXT\na,b", "['Text', 'TEXT']"),
    ('{"Text": "a", "TEXT": "b"}', "line 1 has the key 'Text' twice"),
    ("text,text\na,b", "['text', 'text']: give --text-column NAME or NUMBER"),
    ('{"text": "a", "text ": "b"}', "line 1 has the key 'text' twice"),
    ("text,Review\na,b", "['text', 'Review']"),
    ('{"text": "a"}\n{"text": "a", "text": "b"}', "line 2 has the key 'text' twice"),
])  # fmt: skip
def test_twins_that_cannot_be_told_apart_are_named(content, message):
    assert message in refusal(content, kinds=["text"])


def test_two_spellings_of_a_key_are_one_column_and_a_line_may_not_have_both():
    assert read('{"Text": "a"}\n{"TEXT ": "b", "id": 1, "id": 2}', kinds=["text"]) == [["a"], ["b"]]
    assert "line 2 has the key" in refusal('{"Text": "title"}\n{"text": "b", "Text": "title"}', kinds=["text"])


# ---- The cost of JSON Lines --------------------------------------------------------------------------------------


def test_ever_new_keys_cost_memory_in_proportion_to_the_file():
    content = "\n".join(json.dumps({"text": "a", "label": "b", f"key {n}": n}) for n in range(3000))
    tracemalloc.start()
    rows = read(content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == [["a", "b"]] * 3000
    assert peak < 40 * len(content)  # a table of all the keys would take 500 times the file
    assert len(refusal(content, text_column="body")) < 1000


@pytest.mark.parametrize("key", ["meta", "label"])
def test_a_line_nested_too_deeply_is_refused_by_its_number(key):
    deep = "[" * 500_000 + "]" * 500_000
    assert "line 3 is nested too deeply" in refusal(f'{{"text": "a"}}\n\n{{"text": "a", "{key}": {deep}}}')


# ---- Parquet and gzip --------------------------------------------------------------------------------------------


@pytest.mark.parametrize("name", ["a.parquet", "train-00000"])
def test_parquet_is_read_with_its_values_as_a_csv_would_hold_them(name):
    columns = {"id": [[1], [2], []], "Label": [1.0, float("nan"), None], "Review": [" 007 ", "NA", None]}
    content = as_parquet(columns | {"a.b": [b"caf\xc3\xa9", b"", None], "stars": [5, None, 1]}, row_group_size=2)
    assert read_with_names(content, name) == (
        [["007", "1.0"], ["NA", ""], ["", ""]],
        dict(text="Review", label="Label"),
    )
    assert read(content, name, remembered={"text": "a.b", "label": "stars"}) == [["café", "5"], ["", ""], ["", "1"]]
    assert read(content, name, text_column="3", label_column="5")[0] == ["007", "5"]
    assert "lists or records in 'id'" in refusal(content, name, label_column="id")


def test_parquet_that_is_cut_short_or_has_no_such_column_is_refused():
    content = as_parquet({"body": ["a"], "label": ["b"]})
    assert "among ['body', 'label']" in refusal(content)
    assert "as Parquet" in refusal(content[:-20])
    assert read("PAR1 is a protein", "a.txt", ["text"]) == [["PAR1 is a protein"]]


def test_without_pyarrow_parquet_says_what_to_install_and_the_rest_is_read(monkeypatch):
    content = as_parquet({"text": ["a"], "label": ["b"]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in refusal(content)
    assert read("text,label\na,b") == [["a", "b"]]


@pytest.mark.parametrize("name, content", [
    ("a.csv.gz", "text\ncafé, au lait\n"), ("a.jsonl.gz", '{"text": "café, au lait"}'), ("data", "café, au lait"),
])  # fmt: skip
def test_a_gzipped_file_is_read_as_what_it_holds(name, content):
    assert read(gzip.compress(content.encode("cp1252")), name, ["text"], "cp1252") == [["café, au lait"]]


def test_a_damaged_gzip_or_another_kind_of_archive_is_refused():
    packed = gzip.compress(b"text,label\n" + b"a,b\n" * 100)
    assert "can't unpack" in refusal(packed[:-10]) and "can't unpack" in refusal(packed[:10] + b"\xff" * 30)
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    for content in Path("a.tgz").read_bytes(), b"BZh91AY&SY\xff", b"\xfd7zXZ\x00":
        assert "unpack it first" in refusal(content, "new", ["text"])


def test_the_limit_on_size_counts_what_is_unpacked(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 20_000)
    texts = ["x" * 1000] * 100
    packed = [gzip.compress("\n".join(texts).encode()), as_parquet({"text": texts})]
    packed += [as_parquet({"text": texts}, use_dictionary=False, compression="gzip")]
    for content in packed:
        assert len(content) < 20_000 and "over 20,000 bytes" in refusal(content, "new", ["text"])
    assert len(read(as_parquet({"text": ["a"] * 100, "other": texts}), kinds=["text"])) == 100


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_parquet_is_read_however_its_strings_are_encoded(encoding):
    columns = {"text": ["soup", "soups"], "label": ["a", "b"]}
    content = as_parquet(columns, use_dictionary=["label"], column_encoding={"text": encoding})
    assert read(content) == [["soup", "a"], ["soups", "b"]]


# ---- No row of a file to predict is lost -------------------------------------------------------------------------


@pytest.mark.parametrize("name", ["new.txt", "new"])
@pytest.mark.parametrize("lines", [
    ["Great, review, buy it", "shares fell, profits rose, good", "yes, no, maybe"],
    ["Fine; message; sent", "a; b; c"], ["Great,review, buy it", "a,b,c"], ["good,review"],
    ["[[Paris]] is a link", "[1] is a note"],
])  # fmt: skip
def test_prose_that_holds_a_columns_name_gets_an_answer_for_every_line(name, lines):
    assert predicted(write(name, "\n".join(lines))) == lines


def test_a_file_that_starts_as_a_table_and_goes_on_as_prose_is_refused():
    name = write("new.txt", "id,text\n1,good\nIt rained\n2,bad")
    assert "line 3 has fewer cells" in why(predicted, name)
    assert predicted(name, text_column="text") == ["good", "", "bad"]


@pytest.mark.parametrize("lines", [
    ["the match was won", "shares fell", "Message", "profits rose"],
    ["the match was won", "Message"],
    ["1,shares fell", "2,Message", "3,profits rose"],
    ["the match was won", "Great, review, buy it", "yes, no, maybe"],
])  # fmt: skip
def test_a_later_row_is_no_header_unless_a_flag_names_it(lines):
    assert "give --text-column" in why(predicted, write("new.csv", "\n".join(lines)))


def test_a_column_with_no_header_is_read_whole_by_its_number_and_from_its_header_by_its_name():
    lines = ["the match was won", "shares fell", "Message", "profits rose"]
    name = write("new.csv", "\n".join(lines))
    assert predicted(name, text_column="1") == lines
    assert predicted(name, text_column="Message") == ["profits rose"]
    assert "trained on 'Message'" in why(predicted, name, {"text": "Message"})


@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "values"])
@pytest.mark.parametrize("kinds", [["text"], ["text", "label"]])
def test_a_whole_table_in_json_is_refused_with_the_way_to_write_it(orient, indent, kinds):
    table = pandas.DataFrame({"id": [1, 2, 3], "text": ["a", "b", "c"], "label": ["x", "y", "x"]})
    for part in [table, table[["text"]]] + [table["text"]] * (orient != "columns"):
        content = part.to_json(orient=orient, indent=indent)
        assert 'to_json(orient="records", lines=True)' in refusal(content, "a.json", kinds)
    assert predicted(write("a.json", table.to_json(orient="records", lines=True))) == ["a", "b", "c"]


@pytest.mark.parametrize("value", ['["a", "b"]', '{"0": "a"}'])
def test_a_list_or_an_object_is_no_text(value):
    assert "line 2 has a list or an object" in refusal(f'{{"text": "a"}}\n{{"id": 1, "text": {value}}}', kinds=["text"])


# ---- Remedies ----------------------------------------------------------------------------------------------------


@pytest.mark.parametrize("column", ["What did you think of the parcel that we sent?", "a, b; c", "two\nlines", "评论"])
def test_any_name_chooses_its_column(column):
    content = as_csv(["id", column], ["1", "a good parcel"])
    assert repr(column) in refusal(content, kinds=["text"])
    assert read(content, kinds=["text"], text_column=" ".join(column.split())) == [["a good parcel"]]


@pytest.mark.parametrize("form", ["{0}@{1}", "{1} {0}", "{1}|{0}"])
@pytest.mark.parametrize("flags", [{}, dict(text_column="1", label_column="2")])
def test_an_unknown_separator_is_refused_with_a_pointer_to_rows(form, flags):
    lines = [form.format(f"parcel {n}{', on time' * (n % 3 == 0)}", "good") for n in range(12)]
    message = refusal("\n".join(lines), "a.txt", **flags)
    assert "no tab, semicolon or comma" in message and "give skim.run its rows" in message
