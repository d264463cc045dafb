"""A user's pretrained encoder: whether skim can use it, what tells it from another, and packing it into a saved run."""

import hashlib
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType
from typing import Any

import torch

from skim import Agent, Figures, refusing, require

from ..terminal import say

EXACT_FLOPS = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet")
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
# Parts of the names of settings that decide no vector: they are about training, a task's head, or the library.
IDLE_SETTINGS = (
    *("dropout", "initializer", "gradient", "label", "problem_type", "classif", "architectures", "task"),
    *("version", "dtype", "name_or_path", "output_", "return_dict", "use_cache", "tie_", "chunk_size"),
)
PROBE = "Café NAÏVE cafe\u0301 ﬁne ＡＢ 中文字 don't,stop… 3.14 👍 [CLS] <s>"


def check_encoder(tokenizer: Any, encoder: Any, name: str) -> None:
    """Refuses a model that skim can't run, and warns of one whose FLOPs it can't count."""
    shape = encoder.config
    problem = f"skim can't use {name}, a {shape.model_type} model"
    require(tokenizer.is_fast, f"{problem}, since its slow tokenizer gives no offsets: try distilbert")
    is_like_bert = hasattr(shape, "intermediate_size") or hasattr(shape, "hidden_dim")
    require(is_like_bert, f"{problem}, since its layers aren't like BERT's: try distilbert")
    with refusing(problem, "try distilbert"):
        encoder(input_ids=torch.tensor([[tokenizer.cls_token_id, tokenizer.sep_token_id]]))
    if shape.model_type not in EXACT_FLOPS:
        say(f"FLOPs are an estimate for {name}: the formula is for BERT's layers, not {shape.model_type}'s")


def describe_encoder(agent: Agent) -> Figures:
    """For model.pt: the files of an encoder that the run holds, or the traits of one that it only names."""
    parts = agent.extractor.tokenizer, agent.extractor.encoder
    if agent.extractor.is_tuned:
        return {"encoder_files": pack_encoder(*parts)}
    return {"encoder_traits": traits_of(*parts)}


def traits_of(tokenizer: Any, encoder: Any) -> dict[str, str]:
    """All that decides a text's vectors, apart from the weights.

    The tokenizer is known by what it does, since its files change with the library's version.
    """
    traits = {}
    for name, value in encoder.config.to_dict().items():
        if not any(part in name for part in IDLE_SETTINGS):
            traits[name] = json.dumps(value, sort_keys=True, default=str)
    vocabulary = sorted(tokenizer.get_vocab().items())
    every_word = " ".join(
        token.removeprefix("##").replace("Ġ", "").replace("▁", "") for token, _ in vocabulary[:50_000]
    )
    cut = tokenizer([PROBE, every_word], add_special_tokens=False, split_special_tokens=True)["input_ids"]
    special = [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id]
    traits["tokenizer"] = hashlib.sha256(json.dumps([vocabulary, special, cut]).encode()).hexdigest()[:16]
    return traits


def instructions_of(code: CodeType) -> list[Any]:
    """What a function does. So an edited copy of skim.py doesn't get the original's vectors."""
    values = [instructions_of(value) if isinstance(value, CodeType) else repr(value) for value in code.co_consts]
    return [code.co_code.hex(), code.co_names, values]


def changed_traits(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """A setting that only one side has came or went with the library's version, and is no change."""
    return sorted(name for name in then.keys() & now.keys() if then[name] != now[name])


def pack_encoder(tokenizer: Any, encoder: Any) -> dict[str, str]:
    """All of an encoder but its weights, as the text of each file, so that a fine-tuned run loads offline."""
    with refusing("can't write the encoder's files", "check the temporary folder"), TemporaryDirectory() as folder:
        encoder.config.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return {file: Path(folder, file).read_text("utf-8") for file in FILES}


def unpack_encoder(files: dict[str, str]) -> tuple[Any, Any]:
    """The tokenizer and the encoder, which still lacks its weights."""
    import transformers as hf  # slow to import, and the CNN doesn't need it

    hf.logging.set_verbosity_error()
    with refusing("can't build the saved encoder", "check the version of transformers"), TemporaryDirectory() as folder:
        for file in FILES:
            Path(folder, file).write_text(files[file], "utf-8")
        shape = hf.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = hf.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        encoder = hf.AutoModel.from_config(shape, dtype=torch.float32, trust_remote_code=False)
    encoder.pooler = None  # as in training
    return tokenizer, encoder
