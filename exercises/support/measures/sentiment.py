"""A sentiment classifier, as a judge that no system was trained against. It is a program, and no human reader."""

import textwrap

import torch

import skim
from support import systems

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Judge:
    def __init__(self, precision: str = "float32") -> None:
        import transformers as hf  # slow to import, and the toys don't need it

        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        remedy = "check the network, or leave out --dataset for the toy"
        try:
            self.tokenizer = hf.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)
            kind = hf.AutoModelForSequenceClassification
            self.model = kind.from_pretrained(NAME, dtype=precision, use_kernels=False, trust_remote_code=False).eval()
        except Exception as error:  # the library has many kinds
            cause = textwrap.shorten(str(error), 160)
            raise skim.SkimError(f"can't load the model {NAME} ({cause}): {remedy}") from error

    @torch.no_grad()  # it only judges
    def __call__(self, texts: list[str]) -> list[bool]:
        """Whether each text is positive."""
        positive = self.model.config.label2id["POSITIVE"]
        verdicts: dict[str, bool] = {}
        like_lengths = sorted(set(texts), key=lambda text: (len(text.split()), text))
        for part in systems.in_parts("judging", like_lengths, 32):
            logits = self.model(**self.tokenizer(list(part), padding=True, return_tensors="pt")).logits
            verdicts |= dict(zip(part, (logits.argmax(1) == positive).tolist()))
        return [verdicts[text] for text in texts]
