"""distilgpt2, as a vocabulary and as the model that every talker starts from."""

from support import hub, systems
from support.corpora.dialogues import Dialogue, ending
from support.rlhf.pretrained import as_gpt
from support.talking import tuning
from support.talking.talker import Base, Size, Talker
from support.talking.tokens import Tokens


class Start(Tokens):
    def __init__(self, talks: list[Dialogue], size: Size) -> None:
        loaded = hub.distilgpt2()
        super().__init__((turn for talk in talks for turn in talk if len(turn) < size.longest), loaded.tokenizer)
        gpt = as_gpt(loaded, self.theirs, loaded.model.config.n_positions)
        del loaded  # a second copy of the weights
        self.size = size
        in_bfloat16 = systems.fastest_precision() == "bfloat16"
        if in_bfloat16:
            gpt.use_bfloat16()
        tuning.tune(gpt, [passage for talk in talks for passage in self.passages(talk)], size)
        if in_bfloat16:  # the layers that learned had to leave it
            gpt.use_bfloat16()
        self.base = Base(gpt)

    def passages(self, talk: Dialogue) -> list[tuning.Passage]:
        heard = [self.encode(ending(turn, self.size.longest - 1)) for turn in talk]
        is_short = [max(len(turn), len(tokens)) < self.size.longest for turn, tokens in zip(talk, heard)]
        return tuning.passages_of(heard, is_short)

    def talker(self) -> Talker:
        return Talker(self.base, self.size)
