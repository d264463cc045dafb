"""The CNN's words in every script, and the hashes by which a saved run knows words and texts without holding them."""

import functools
import hashlib
import re
import unicodedata

import skim

# skim's pattern for words is written for ASCII. So it is given the text with a stand-in for every other character.
MARK, JOINER, SPACELESS, EMOJI, HALF_A_FLAG = "μζχεφ"  # letters, so that a word runs on through a mark or a joiner
TOKEN_BY_ITSELF = f"{SPACELESS}{MARK}*|{EMOJI}{MARK}*(?:{JOINER}{EMOJI}{MARK}*)*|{HALF_A_FLAG}{{1,2}}"
SPACELESS_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class CNN(skim.WordCNN):
    """skim's CNN, which also keeps the words of other scripts whole, and reads emoji. `vocabulary` lists its words."""

    @staticmethod
    def split(text: str) -> tuple[list[str], list[int]]:
        if text.isascii():
            return skim.WordCNN.split(text)
        plain = stand_ins(text)
        spans = [found.span() for found in re.finditer(TOKEN_BY_ITSELF, plain)]
        rest = blanked(TOKEN_BY_ITSELF, plain)
        rest = blanked(rf"\b[{MARK}{JOINER}]+", rest)  # these follow no word
        spans += [(start, start + len(word)) for word, start in zip(*skim.WordCNN.split(rest))]
        return words_at(sorted(spans), text.replace("\N{MINUS SIGN}", "-"))


def words_at(spans: list[tuple[int, int]], text: str) -> tuple[list[str], list[int]]:
    text = text.replace("’", "'")
    return [text[start:end].lower() for start, end in spans], [start for start, _ in spans]


def blanked(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda found: " " * len(found[0]), text)


def stand_ins(text: str) -> str:
    return re.sub(r"[^\x00-\x7f]", lambda found: stand_in(found[0]), text)


@functools.cache
def stand_in(character: str) -> str:
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category[0] == "M" or name.startswith(("EMOJI MODIFIER", "TAG ")):
        return MARK  # part of what it follows
    if name.startswith("REGIONAL INDICATOR"):
        return HALF_A_FLAG
    if category == "So" or "\U0001f300" <= character <= "\U0001faff":
        return EMOJI  # or a like symbol
    if character.isalnum():
        letter_or_digit = "0" if character.isdecimal() else "a"
        return SPACELESS if name.startswith(SPACELESS_SCRIPTS) else letter_or_digit
    is_sign = category in ("Sm", "Sc", "Co", "Cn") or character in "％＃‰"  # mathematics, money, and the unknown
    return {"’": "'", "\N{MINUS SIGN}": "-", "\u200c": JOINER, "\u200d": JOINER}.get(character, "$" if is_sign else " ")


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def digest(text: str) -> int:
    """One number for all the texts that differ only in case, spacing or ordinary punctuation. Signs count."""
    text = skim.tidy(text)
    words, _ = CNN.split(text.casefold())
    parted = re.sub(r"(?<=\d) (?=\d)", "\n", " ".join(words))  # 1 0 isn't 10
    bare = parted.replace(" ", "").replace("'", "").replace("_", "")
    return hash_of(bare or text)


class HashedWords(dict[int, int]):
    """A loaded CNN's `ids`: a number for the hash of each word that it knows. It is asked for words all the same."""

    hash_of_word = staticmethod(functools.lru_cache(100_000)(hash_of))

    def get(self, word: str, default: int) -> int:  # type: ignore[override]
        return super().get(self.hash_of_word(word), default)


def rows_by_hash(ids: dict) -> dict[int, int]:
    """A CNN's `ids` as a saved run holds them. Those of a loaded one are so already."""
    return {word if isinstance(word, int) else hash_of(word): row for word, row in ids.items()}


def has_hashed_words(extractor: object) -> bool:
    """Then its rows are in the order of their hashes, and no longer in that of the words that it was built from."""
    return hasattr(getattr(extractor, "ids", None), "hash_of_word")  # not isinstance, which fails after a reload
