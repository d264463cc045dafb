"""distilgpt2, as a vocabulary and a talker that hasn't yet heard a dialogue."""

from collections.abc import Iterable

from support import hub, systems
from support.corpora.dialogues import Turn
from support.rlhf.pretrained import as_gpt
from support.talking.talker import Base, Size, Talker
from support.talking.tokens import Tokens


class Start(Tokens):
    def __init__(self, turns: Iterable[Turn], size: Size) -> None:
        loaded = hub.distilgpt2()
        super().__init__(turns, loaded.tokenizer)
        gpt = as_gpt(loaded, self.theirs, loaded.model.config.n_positions)
        if systems.fastest_precision() == "bfloat16":
            gpt.use_bfloat16()
        self.base = Base(gpt)
        self.size = size

    def talker(self) -> Talker:
        return Talker(self.base, self.size)
