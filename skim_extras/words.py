"""The CNN's words, in every script."""

import functools
import re
import unicodedata

import skim


class CNN(skim.WordCNN):
    """skim's CNN, which also keeps the words of other scripts whole, and reads emoji."""

    @staticmethod
    def split(text: str) -> tuple[list[str], list[int]]:
        return split_words(text)


@functools.cache
def character_class(character: str) -> str:
    """What a character is to split_words, as one letter."""
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    spaceless = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
    if category[0] == "M" or name.startswith(("EMOJI MODIFIER", "TAG ")):
        return "m"  # a mark: part of what it follows
    if name.startswith("REGIONAL INDICATOR"):
        return "f"  # half a flag
    if category == "So" or "\U0001f300" <= character <= "\U0001faff":
        return "e"  # an emoji or a like symbol
    if character.isalnum() or character == "_":
        return "c" if name.startswith(spaceless) else "w"  # a token by itself, or part of a word
    return {"'": "'", "’": "'", "\u200c": "j", "\u200d": "j"}.get(character, " ")  # j joins two characters


def split_words(text: str) -> tuple[list[str], list[int]]:
    """The CNN's tokens, and where each starts."""
    classes = "".join(map(character_class, text))
    found = list(re.finditer(r"w[wmj]*(?:'w[wmj]*)?|cm*|em*(?:jem*)*|ff?", classes))
    text = text.replace("’", "'")
    words = [text[word.start() : word.end()].lower() for word in found]
    return words, [word.start() for word in found]


def digest(text: str) -> int:
    """One number for all the texts that differ only in case, spacing or punctuation."""
    return skim.key_of(text)
