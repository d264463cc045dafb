"""A saved agent's answers, from Python and from the command line."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import skim
from skim import SkimError
from skim_extras.saved.chunks import lit, words_by_chunk
from skim_extras.tests.helpers import HERE, SAVED_RUN, answers, command, make_agent, refusal


def test_explain_gives_each_steps_words_and_thoughts(capsys):
    agent, [(text, _)] = skim.load(SAVED_RUN), skim.toy(1, seed=5)
    first, second = agent.explain(text)
    words = text.split()
    assert first == dict(
        chunk=0, words=" ".join(words[:20]), label="dog", confidence=first["confidence"], stop=first["stop"]
    )
    assert (second["chunk"], second["words"], second["label"]) == (3, " ".join(words[60:80]), "fox")
    numbers = [step[name] for step in (first, second) for name in ("confidence", "stop")]
    assert numbers == pytest.approx([0.370, 0, 1, 0.995], abs=0.001) and agent.explain(" ") == []
    Path("new.txt").write_text(text)
    command("--load", SAVED_RUN, "--predict", "new.txt", "--explain")
    assert json.loads(capsys.readouterr().out) == agent.predict([text])[0] | {"steps": [first, second]}


@pytest.mark.parametrize("text, pieces", [
    ("?!", ["?!"]), ("“a b c d”", ["“a b c d”"]), ("a b c d, e", ["a b c d,", "e"]),
    ("a b c d e f.", ["a b c d", "e f."]), ("a b c d e f g h i", ["a b c d", "e f"]),
])  # fmt: skip
def test_a_chunks_words_end_where_the_reading_does(text, pieces):
    assert words_by_chunk(make_agent(max_tokens=6), text) == pieces


def test_a_missing_text_gets_a_null_label_and_what_is_not_a_list_of_texts_is_refused():
    agent, table = make_agent(), pandas.DataFrame({"text": ["w1", None, "nan w2"]})
    assert [line["label"] is None for line in agent.predict(table["text"])] == [False, True, False]
    assert [line["label"] for line in agent.predict([None, float("nan"), pandas.NA])] == [None] * 3
    for wrong in table, "w1", None, 7, {"text": "w1"}, [["w1"]], [b"w1"], b"w1":
        with pytest.raises(SkimError, match="list of texts"):
            agent.predict(wrong)


def test_an_empty_cell_of_a_single_column_gets_a_line_and_blank_lines_at_the_end_get_none(capsys):
    Path("new.csv").write_text("text\nThe cat\n\nThe dog\n\n\n")
    lines = answers(capsys, "--load", SAVED_RUN, "--predict", "new.csv")
    assert [(line["text"], line["label"] is None) for line in lines] == [
        ("The cat", False),
        ("", True),
        ("The dog", False),
    ]


def test_the_remedy_for_a_text_that_is_too_long_works(capsys):
    skim.save(make_agent(dataset="a file"), "run")
    Path("new.txt").write_text("w1 w2\n" + "w3 " * 100_001)
    flags = "--load", "run", "--predict", "new.txt"
    assert "over 100,000 tokens: split it, or cut it with --max-tokens" in refusal(capsys, *flags)
    assert [line["label"] in "abc" for line in answers(capsys, *flags, "--max-tokens", 50)] == [True, True]


def test_prediction_encodes_only_the_chunks_that_the_agent_visits():
    agent, encoded = skim.load(SAVED_RUN), []
    agent.extractor.register_forward_hook(lambda module, inputs, vectors: encoded.append(len(vectors)))
    [answer] = agent.predict([skim.toy(1)[0][0] + " and more" * 600_000])
    assert sum(encoded) == len(answer["chunks"]) < 5


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        value = function(*arguments, **options or {})
        self.size = max(self.size, getattr(value, "nbytes", 0))
        return value


def test_one_long_text_does_not_pad_the_short_ones_that_come_with_it():
    agent, sizes = make_agent(dataset="a file", chunk_size=20), []
    agent.stop_policy[-1].bias.data[1] = 100  # it stops at once
    for last in "w1", "w1 " * 40_000:
        with LargestTensor() as largest:
            agent.predict([f"w{n % 30} w2" for n in range(255)] + [last])
        sizes.append(largest.size)
    assert sizes[1] < 2 * sizes[0]


@pytest.mark.parametrize("ending, code", [("a closed pipe", 0), ("Ctrl-C", 130)])
@pytest.mark.skipif(os.name == "nt", reason="Windows has neither signal")
@pytest.mark.slow
def test_prediction_from_standard_input_ends_quietly(ending, code):
    Path("texts").write_text("the door is very old, \u65e5\u672c\n" * 20_000, encoding="utf-8")
    # A shell's background job ignores Ctrl-C, and so would this process.
    program = "import signal, skim; signal.signal(signal.SIGINT, signal.default_int_handler); skim.main()"
    arguments = [sys.executable, "-c", program, "--load", SAVED_RUN, "--predict", "-"]
    with open("texts") as texts:
        process = subprocess.Popen(
            arguments, stdin=texts, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPATH": str(HERE)},
        )  # fmt: skip
    assert json.loads(process.stdout.readline())["text"].endswith("\u65e5\u672c")
    if ending == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    else:
        process.stdout.close()
    assert (process.communicate()[1], process.returncode) == (b"", code)


UNKNOWN = ["Очень хороший день", "<br />", "???", "unheard-of words"]


@pytest.mark.parametrize("folder", ["run", SAVED_RUN], ids=["today's format", "format 1"])
def test_a_text_with_no_known_word_gets_a_null_label_and_such_texts_are_counted(folder, capsys):
    skim.save(make_agent(), "run")
    Path("new.txt").write_text("\n".join([*UNKNOWN, "unheard-of w1 fox"]), "utf-8")
    command("--load", folder, "--predict", "new.txt", "--explain")
    out, err = capsys.readouterr()
    *nulls, known = map(json.loads, out.splitlines())
    assert nulls == [dict(text=text, label=None, confidence=None, chunks=[], flops=0, steps=[]) for text in UNKNOWN]
    assert known["label"] and err == "skim: 4 of 5 texts have no word that the agent knows, and get a null label\n"


def test_for_an_encoder_too_a_text_of_unknown_tokens_gets_a_null_label(encoders):
    lines = make_agent(extractor=encoders["distilbert"]).predict(["Очень хороший", "Очень w1"])
    assert [line["label"] is None for line in lines] == [True, False]


def test_watch_shows_each_step_and_then_the_text_with_the_chunks_read_lit(capsys):
    [(text, _)] = skim.toy(1, seed=5)
    chunks = [" ".join(text.split()[start : start + 20]) for start in range(0, 120, 20)]
    command("--load", SAVED_RUN, "--watch", text)
    out = capsys.readouterr().out
    steps = f"Step 1 chunk 0: {chunks[0]} -> dog, 37% sure Step 2 chunk 3: {chunks[3]} -> fox, 100% sure"
    whole = f"[[(1) {chunks[0]}]] {chunks[1]} {chunks[2]} [[(2) {chunks[3]}]] {chunks[4]} {chunks[5]}"
    assert " ".join(out.split()) == f"{steps} {whole} Answer fox, 100% sure"
    assert max(map(len, out.splitlines())) <= 100


def test_a_chunk_that_was_read_twice_has_both_numbers_and_in_a_terminal_is_bold(monkeypatch):
    agent, text = make_agent(), "a b c d e f g h i"
    assert lit(agent, text, [2, 0, 0]) == "[[(2,3) a b c d]] e f g h [[(1) i]]"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert lit(agent, text, [1]) == "a b c d \033[1m(1) e f g h\033[0m i\033[0m"


def test_escape_codes_in_a_watched_text_or_in_a_label_never_reach_the_terminal(capsys):
    agent = make_agent()
    agent.labels = [f"\033]0;{label}" for label in agent.labels]
    skim.save(agent, "run")
    command("--load", "run", "--watch", "w1 \033[2J\x9b w2\x07 \u202e w3 w4 w5 \udcff")  # the last is a stray byte
    screen = "".join(capsys.readouterr())
    assert not re.search("[\033\x9b\x07\u202e]", screen) and screen.count("\\x1b[2J") >= 2 and "\\x1b]0;" in screen


@pytest.mark.parametrize("text", ["", *UNKNOWN])
def test_watching_a_text_with_no_known_word_says_that_it_has_no_answer(text, capsys):
    assert "no word that the agent knows" in refusal(capsys, "--load", SAVED_RUN, "--watch", text)


@pytest.mark.parametrize(
    "given",
    ["missing.txt", "The fox sits here.", "The fox sits here. " * 300],
    ids=["a name", "a sentence", "too long for a name"],
)
def test_predict_on_what_is_no_file_suggests_watch(given, capsys):
    assert refusal(capsys, "--load", SAVED_RUN, "--predict", given).endswith("give it to --watch")
