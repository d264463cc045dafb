"""skim's encoder, made fit for any user's model: checked, in the hardware's precision, and able to be fine-tuned."""

import hashlib
import math
from typing import Any, TypeGuard

import torch
from torch import nn

import skim
from skim import Chunk, require

from ..settings import Config


class Pretrained(skim.Encoder):
    """A BERT-like encoder, from the settings or from a tokenizer and a model. With `finetune` it starts unfrozen."""

    def __init__(self, config: Config, parts: tuple[Any, Any] | None = None) -> None:
        config = config.resolved()
        super().__init__(*(parts or load_encoder(config)))
        self.precision = config.precision
        self.fingerprint = fingerprint_of(self.encoder)
        self.is_tuned = config.finetune
        self.is_frozen = False
        self.encoder.requires_grad_(True)
        if not config.finetune:
            self.freeze()

    def freeze(self) -> None:
        """Ends the encoder's learning. From here on a chunk has one vector, which can be cached."""
        self.encoder.requires_grad_(False)
        self.encoder.to(getattr(torch, self.precision))
        self.is_frozen = True

    def measure(self, chunks: list[Chunk]) -> None:
        if not self.is_tuned:  # fine-tuning measures the vectors itself, and fits its head to what it finds
            super().measure(chunks)

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        """XLM-R finds its special tokens in a text, though it is told not to. So those are spelt out."""
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        ids = []
        starts = []
        for token, start in zip(*super().tokenize(text)):
            pieces = [token]
            if token in special:
                letters = " ".join(self.tokenizer.convert_ids_to_tokens(token))
                pieces = self.tokenizer(letters, add_special_tokens=False).input_ids
            ids += pieces
            starts += [start] * len(pieces)
        return ids, starts


def load_encoder(config: Config) -> tuple[Any, Any]:
    """The tokenizer and the encoder, if they are whole and like BERT's."""
    name = skim.ENCODERS.get(config.extractor, config.extractor)
    try:
        tokenizer, (encoder, loading) = skim.load_model(name, dtype="float32", output_loading_info=True)
    except skim.SkimError as error:
        raise skim.SkimError(f"{error}, or use cnn. For a saved run, --extractor gives its new place") from error
    encoder.pooler = None  # unused, and often random
    missing = [key for key in loading["missing_keys"] if not key.startswith("pooler")]
    is_whole = not missing and len(tokenizer) > 10 and tokenizer.cls_token and not encoder.config.is_encoder_decoder
    require(is_whole, f"{name} isn't a whole BERT-like encoder with its tokenizer: try distilbert")
    longest = getattr(encoder.config, "max_position_embeddings", math.inf) - 4  # with room for special tokens
    require(config.chunk_size <= longest, f"--chunk-size can be {longest} at most with {name}")
    return tokenizer, encoder


def fingerprint_of(encoder: nn.Module) -> str:
    """A hash of the weights, by which a saved run knows its encoder again."""
    hashed = hashlib.sha256()
    for weights in encoder.parameters():
        hashed.update(weights.detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:16]


def is_pretrained(extractor: object) -> TypeGuard[Pretrained]:
    return hasattr(extractor, "fingerprint")  # not isinstance, which fails after a notebook has reloaded this file
