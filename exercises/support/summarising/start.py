"""What a summariser knows before it trains: T5's vectors, for each word alone and for each word of a text."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from support import hub, systems
from support.corpora.headlines import WORD, Story
from support.seq2seq import Vocabulary, unpadded
from support.word_vectors import word_vectors

NAME = "google-t5/t5-small"
TASK = "summarize: "  # T5 learned several tasks, and these words before a text name one
SPREAD = 0.2  # of the numbers in a word's first vector, as in a network with no pretraining


class Start:
    def __init__(self, stories: list[Story], vocabulary: Vocabulary) -> None:
        """`stories` are all that will be read. The encoder is frozen, and is given no headline."""
        self.encoder = hub.load(NAME, "T5EncoderModel", systems.fastest_precision())
        self.vocabulary = vocabulary
        self.width = self.encoder.model.config.hidden_size
        strings = [TASK + story.printed for story in stories]
        places = [[word.span() for word in WORD.finditer(string, len(TASK))] for string in strings]
        keys = [tuple(vocabulary.encode(story.text)) for story in stories]
        self.vectors = dict(zip(keys, word_vectors(self.encoder, strings, places)))

    def __deepcopy__(self, memo: dict) -> "Start":
        return self  # it never changes, so the copies of a summariser share it

    def in_context(self, texts: Tensor) -> Tensor:
        """(B, L, width) for the padded word ids (B, L), with zeros at END and PAD."""
        rows = [self.vectors[tuple(text)] for text in unpadded(texts)]
        vectors = F.layer_norm(nn.utils.rnn.pad_sequence(rows, batch_first=True).float(), [self.width])
        return F.pad(vectors, (0, 0, 0, texts.shape[1] - vectors.shape[1]))

    @torch.no_grad()  # it only copies
    def embeddings(self, count: int, width: int) -> Tensor:
        """(count, width) for the vocabulary's first words: their tokens' mean, in the directions that vary most."""
        tokenizer, model = self.encoder
        table = model.get_input_embeddings().weight.float()
        spelt = tokenizer(self.vocabulary.words[:count], add_special_tokens=False).input_ids
        vectors = F.normalize(torch.stack([table[tokens].mean(0) for tokens in spelt]))
        centred = vectors - vectors.mean(0)
        directions = torch.linalg.svd(centred, full_matrices=False).Vh[:width]
        narrow = centred @ directions.T
        return SPREAD * narrow / narrow.std()
