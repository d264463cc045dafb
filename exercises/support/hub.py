"""Pretrained models, from the Hugging Face hub. One that can't be had stops the run, and no other takes its place."""

from typing import Any, NamedTuple

import skim

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"


class Loaded(NamedTuple):
    tokenizer: Any
    model: Any


def load(name: str, kind: str, precision: str = "float32") -> Loaded:
    """`kind` names the class in transformers that loads the model. A model's own code is never run."""
    try:
        tokenizer, model = skim.load_model(name, kind, dtype=precision)
    except skim.SkimError as error:
        raise skim.SkimError(f"{error}, or leave out --dataset for the toy") from error
    return Loaded(tokenizer, model.eval())


def distilgpt2() -> Loaded:
    return load(DISTILGPT2, "AutoModelForCausalLM")


def minilm(precision: str) -> skim.Pretrained:
    """As one of skim's extractors, whose `encode` gives a vector for each text. It is frozen, and runs on the CPU."""
    return skim.Pretrained(skim.Config(extractor=MINILM, device="cpu", precision=precision), load(MINILM, "AutoModel"))
