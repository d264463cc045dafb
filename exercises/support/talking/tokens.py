"""Turns as distilgpt2's tokens, numbered as in seq2seq.py: PAD, END, and then whole words from the commonest down."""

from collections import Counter
from collections.abc import Iterable
from string import ascii_lowercase
from typing import Any

from support.corpora.dialogues import Turn, words, written
from support.rlhf.vocabulary import PIECE


class Tokens:
    def __init__(self, turns: Iterable[Turn], tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        pieces = Counter(piece for turn in turns for piece in PIECE.findall(written(turn)))
        # Only whole words count. From the parts of rare names, a talker would make up words.
        for letter in set(ascii_lowercase) - {"a"}:  # as in "p.m.". A talker would use " l" to begin "london".
            del pieces[f" {letter}"]
        spelt = zip(tokenizer(list(pieces)).input_ids, pieces.values())
        counts = Counter({tokens[0]: count for tokens, count in spelt if len(tokens) == 1})
        (line_break,) = tokenizer.encode("\n")  # END: each turn has a line of its own
        ranked = sorted(set(range(len(tokenizer))) - {line_break}, key=lambda token: -counts[token])
        self.theirs = [line_break, line_break, *ranked]  # distilgpt2's number for each of ours
        self.ours = {token: number for number, token in enumerate(self.theirs)}
        self.encoded: dict[str, list[int]] = {}  # each stage of training encodes the same turns

    def encode(self, turn: Turn) -> list[int]:
        key = " ".join(turn)
        if key not in self.encoded:
            self.encoded[key] = [self.ours[token] for token in self.tokenizer.encode(written(turn))]
        return self.encoded[key]

    def decode(self, ids: list[int]) -> Turn:
        return words(self.tokenizer.decode([self.theirs[number] for number in ids]))
