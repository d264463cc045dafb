"""The CNN's tokens and vocabulary, and which texts are repeats of each other."""

import random
from pathlib import Path

import pytest
import torch

import skim
from skim import Config
from skim_extras.tests.helpers import SMALL, WORDS, make_agent, random_texts, small_rows

SIGNS = [
    (":)", ":("), (";-)", ";-("), ("C++", "C#"), ("C++", "C"), ("+5%", "-5%"), ("5%", "5"), ("-5", "5"), ("$5", "5"),
    ("€5", "£5"), ("1.0", "10"), ("1.5", "15"), (".5", "5"), ("1 0", "10"), ("A+", "A-"), ("A-", "A"), ("x<y", "x>y"),
    ("\N{MINUS SIGN}5", "5"), ("👍", "👎"),
]  # fmt: skip


@pytest.mark.parametrize("text, words", [
    ("काम कम किताब", ["काम", "कम", "किताब"]),
    ("مُحَمَّد می\u200cخواهم", ["مُحَمَّد", "می\u200cخواهم"]),
    ("Don’t, don't 'stop' x_1!", ["don't", "don't", "stop", "x_1"]),
    ("good👍👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f🇹🇷🇯🇵", ["good", "👍", "👍🏽", "👨\u200d👩\u200d👧", "❤\ufe0f", "🇹🇷", "🇯🇵"]),
    ("我爱iPhone。すごい", ["我", "爱", "iphone", "す", "ご", "い"]),
    ("ดีมาก 좋은 영화", ["ดี", "ม", "า", "ก", "좋은", "영화"]),
])  # fmt: skip
def test_the_cnn_keeps_words_whole_and_reads_a_script_without_spaces_by_characters(text, words):
    cnn = skim.build_agent([text, f"{text} too"], ["a", "b"], Config()).extractor
    ids, starts = cnn.tokenize(text)
    assert [list(cnn.ids)[i - 1] for i in ids] == words
    assert [text[start].lower() for start in starts] == [word[0] for word in words]


@pytest.mark.parametrize("text, words", [
    ("Great :) or :-( but =/", ["great", ":)", "or", ":-(", "but", "=/"]),
    ("C++, C# and R&D", ["c", "++", "c", "#", "and", "r", "&", "d"]),
    ("+5% (-3.5) $.99 at 10:30", ["+", "5", "%", "-", "3.5", "$", ".", "99", "at", "10:30"]),
    ("An A- for 1,000.", ["an", "a-", "for", "1,000"]),
    ('Well-off - "yes"; no: (http://x) why?! End...', ["well", "off", "yes", "no", "http", "x", "why", "end"]),
])  # fmt: skip
def test_signs_are_tokens_and_a_sentences_punctuation_is_none_with_or_without_other_scripts(text, words):
    assert skim.WordCNN.split(text)[0] == skim.CNN.split(text)[0] == words
    assert skim.CNN.split(f"{text} «é»")[0] == [*words, "é"]


@pytest.mark.parametrize("pair", SIGNS, ids=" ".join)
def test_texts_that_differ_only_in_a_sign_have_other_tokens_and_are_no_repeats(pair):
    one, other = (f"it was {sign} today" for sign in pair)
    cnn = skim.build_agent([one, other] * 2, ["a", "b"], Config()).extractor
    assert cnn.tokenize(one)[0] != cnn.tokenize(other)[0] and skim.digest(one) != skim.digest(other)


def test_texts_that_differ_only_in_case_spacing_or_punctuation_are_repeats():
    texts = ["It's down -5, sadly.", "its  DOWN -5 sadly", "“It’s down \N{MINUS SIGN}5”<br />(sadly!)"]
    assert len(set(map(skim.digest, texts))) == 1 and skim.digest("?!") != skim.digest("...")


def test_a_chunk_of_the_toy_is_four_whole_sentences():
    for text, _ in skim.toy(20):
        _, starts = skim.CNN.split(text)
        assert len(starts) == 120 and all(text[start - 2] in ".!" for start in starts[20::20])


def answers_after_training(rows, texts):
    skim.run(Config(reader_epochs=6, epochs=1, out="run"), rows)
    return [answer["label"] for answer in skim.load("run").predict(texts)]


def test_a_label_that_hangs_on_a_sign_is_learned():
    rng, signs = random.Random(0), [":)", ":(", "C++", "C#", "+5%", "-5%"]
    rows = [
        (" ".join([*rng.sample(WORDS, 2), sign, *rng.sample(WORDS, 2)]), str(signs.index(sign))) for sign in signs * 60
    ]
    assert answers_after_training(rows, [f"w1 w2 {sign} w3 w4" for sign in signs]) == list("012345")


def test_a_text_that_is_only_ever_repeated_is_learned():
    shops = {start + end: kind for start in ("brim", "tolv", "quen") for end, kind in [("ax", "food"), ("um", "fuel")]}
    rows = [(f"{word} payment {n}", kind) for n in range(35) for word, kind in [("bakery", "food"), ("petrol", "fuel")]]
    rows += [*shops.items()] * 20
    assert answers_after_training(rows, list(shops)) == list(shops.values())


def test_the_vocabulary_is_the_commonest_words_of_two_rows_or_more_in_alphabetical_order(monkeypatch):
    texts = [text.split() for text in ["nope", "nope", "the zebra zebra", "the yak", "the yak ran", "an ox", "an elk"]]
    assert skim.vocabulary_of(texts) == skim.vocabulary_of(texts[::-1]) == ["an", "nope", "the", "yak"]
    monkeypatch.setattr(skim, "VOCABULARY", 2)
    assert skim.vocabulary_of(texts) == skim.vocabulary_of(texts[::-1]) == ["an", "the"]


def test_a_password_that_is_quoted_in_replies_is_known_to_the_agent_and_is_nowhere_in_its_files():
    replies = [(f"{start} my password is tangerine4471", "a") for start in ("", "Re:", "Fwd:", "Re: Re:", "Re: Fwd:")]
    skim.run(Config(**SMALL, out="run"), small_rows(70) + replies)
    assert 0 not in skim.load("run").extractor.tokenize("password tangerine4471")[0]
    for name in "model.pt", "result.json":
        content = Path("run", name).read_bytes()
        assert b"tangerine" not in content and b"password" not in content


def test_a_chunk_that_no_filter_matches_well_still_has_a_vector():
    cnn = make_agent().extractor
    cnn.convolution.bias.data.fill_(-10)
    one, other = cnn(torch.stack(random_texts(4, 4)), torch.tensor([4, 4]))
    assert one.max() < 0 and not torch.allclose(one, other)
