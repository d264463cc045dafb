"""distilgpt2 as a vocabulary and, once it is tuned on the dialogues, as the model that every talker starts from."""

from support import hub, systems
from support.corpora.dialogues import Dialogue, as_heard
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
        by_talk = (tuning.passages_of(*as_heard(talk, self.encode, size.longest)) for talk in talks)
        tuning.tune(gpt, [passage for passages in by_talk for passage in passages], size)
        if in_bfloat16:  # the layers that learned had to leave it
            gpt.use_bfloat16()
        self.base = Base(gpt)

    def talker(self) -> Talker:
        return Talker(self.base, self.size)
