"""Pretrained models, from the Hugging Face hub. One that can't be had stops the run, and no other takes its place."""

import textwrap
from typing import Any, NamedTuple

import torch

import skim

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
REMEDY = "check the network, or leave out --dataset for the toy"


class Loaded(NamedTuple):
    tokenizer: Any
    model: Any


def load(name: str, kind: str, precision: str = "float32") -> Loaded:
    """`kind` names the class in transformers that loads the model. A model's own code is never run."""
    import transformers as hf  # slow to import, and the toys don't need it

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):  # loading must leave the training's random numbers as they are
            tokenizer = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = getattr(hf, kind).from_pretrained(name, dtype=precision, use_kernels=False, trust_remote_code=False)
    except Exception as error:  # the library has many kinds
        raise skim.SkimError(f"can't load the model {name} ({textwrap.shorten(str(error), 160)}): {REMEDY}") from error
    return Loaded(tokenizer, model.eval())


def distilgpt2() -> Loaded:
    return load(DISTILGPT2, "AutoModelForCausalLM")


def minilm(precision: str) -> skim.Pretrained:
    """As one of skim's extractors, whose `encode` gives a vector for each text. It is frozen, and runs on the CPU."""
    return skim.Pretrained(skim.Config(extractor=MINILM, device="cpu", precision=precision), load(MINILM, "AutoModel"))
