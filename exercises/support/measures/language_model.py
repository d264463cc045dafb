"""A pretrained language model, as a judge that no system was trained against. It is a program, and no human reader."""

import math
import textwrap

import torch
import torch.nn.functional as F

import skim
from support import systems

NAME = "distilbert/distilgpt2"


class LanguageModel:
    def __init__(self) -> None:
        import transformers as hf  # slow to import, and the toys don't need it

        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        remedy = "check the network, or leave out --dataset for the toy"
        try:
            with torch.random.fork_rng(devices=[]):  # loading must leave the training's random numbers as they are
                self.tokenizer = hf.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)
                kind = hf.AutoModelForCausalLM
                self.model = kind.from_pretrained(NAME, dtype="float32", use_kernels=False, trust_remote_code=False)
                self.model.eval()
        except Exception as error:  # the library has many kinds
            cause = textwrap.shorten(str(error), 160)
            raise skim.SkimError(f"can't load the model {NAME} ({cause}): {remedy}") from error

    def log_probs(self, pairs: list[tuple[str, str]]) -> list[list[float]]:
        """For each (prompt, text), the log-probability of each of the text's tokens."""
        distinct = sorted(set(pairs), key=lambda pair: (len("".join(pair)), pair))
        found: dict[tuple[str, str], list[float]] = {}
        for part in systems.in_parts("language model", distinct, 16):
            found |= dict(zip(part, self.one_batch(list(part))))
        return [found[pair] for pair in pairs]

    @torch.no_grad()  # it only judges
    def one_batch(self, pairs: list[tuple[str, str]]) -> list[list[float]]:
        prompts = [[self.tokenizer.bos_token_id, *self.tokenizer.encode(prompt)] for prompt, _ in pairs]
        texts = [self.tokenizer.encode(text) for _, text in pairs]
        rows = [torch.tensor(prompt + text) for prompt, text in zip(prompts, texts)]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)  # a token never sees the padding after it
        states = self.model.base_model(tokens, use_cache=False).last_hidden_state
        before_each = [states[i, len(prompt) - 1 : len(row) - 1] for i, (prompt, row) in enumerate(zip(prompts, rows))]
        targets = torch.tensor([token for text in texts for token in text], dtype=torch.long)
        losses = F.cross_entropy(self.model.lm_head(torch.cat(before_each)), targets, reduction="none")
        return [(-part).tolist() for part in losses.split([len(text) for text in texts])]


def perplexity(log_probs: list[list[float]]) -> float:
    """For a token, over all the texts together. Lower reads more like English."""
    return math.exp(-sum(map(sum, log_probs)) / sum(map(len, log_probs)))
