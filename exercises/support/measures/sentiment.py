"""A sentiment classifier, as a judge that no system was trained against. It is a program, and no human reader."""

import torch

from support import hub, systems

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Judge:
    def __init__(self, precision: str = "float32") -> None:
        self.tokenizer, self.model = hub.load(NAME, "AutoModelForSequenceClassification", precision)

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
