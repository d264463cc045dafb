"""Text to tokens and back. A token is a whole word with the space before it, an ending such as 's, or a mark."""

import re
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from support.rlhf.gpt import END, PAD

PIECE = re.compile(r"'[a-z]+| ?\w+| ?\S")  # much as GPT-2 cuts a text, before it cuts rare words further
SPEAKABLE = re.compile(r" [A-Za-z]+|'(s|t|re|ve|m|ll|d)|[.,!?]")


def pieces(text: str) -> list[str]:
    return PIECE.findall(f" {text}")


def commonest(texts: Iterable[str]) -> list[str]:
    """The pieces that could be tokens, from the commonest down."""
    counts = Counter(piece for text in texts for piece in pieces(text))
    return [piece for piece, _ in counts.most_common() if SPEAKABLE.fullmatch(piece)]


class Vocabulary:
    def __init__(self, known: list[str]) -> None:
        self.ids = {piece: i for i, piece in enumerate(known, END + 1)}
        self.pieces = ["", "", *known]  # PAD and END print as nothing

    def knows(self, text: str) -> bool:
        return all(piece in self.ids for piece in pieces(text))

    def encode(self, texts: Iterable[str], ended: bool = False) -> Tensor:
        """(B, L), padded. With `ended`, each text has an END."""
        rows = [torch.tensor([self.ids[piece] for piece in pieces(text)] + [END] * ended) for text in texts]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)

    def decode(self, tokens: Tensor) -> list[str]:
        return ["".join(self.pieces[token] for token in row).strip() for row in tokens.tolist()]
