"""The reward model on IMDB: a skim agent, trained in skim's two stages on the labels that reviewers gave."""

import skim

TEXTS = 12_000  # to train on
WORDS = 100  # of each. It will only ever score a review's start.
POSITIVE = "pos"


def starts(reviews: skim.Rows) -> skim.Rows:
    return [(" ".join(text.split()[:WORDS]), label) for text, label in reviews]


class RewardModel:
    def __init__(self, reviews: dict[str, skim.Rows], seed: int) -> None:
        """`reviews` has (text, label) rows for "train" and for "validation"."""
        config = skim.Config(dataset="imdb", reader_epochs=3, epochs=1, seed=seed, device="cpu")
        rows = {split: starts(reviews[split][:TEXTS]) for split in ("train", "validation")}
        labels = sorted({label for _, label in rows["train"]})
        self.agent = skim.build_agent([text for text, _ in rows["train"]], labels, config)
        data = {split: skim.to_examples(self.agent, rows[split]) for split in rows}
        skim.train_reader(self.agent, data)
        skim.train_agent(self.agent, data)
        validation = skim.score(skim.evaluate(self.agent, data["validation"]), data["validation"])
        self.figures = dict(texts=len(rows["train"]), accuracy=validation["accuracy"], chunks=validation["chunks"])

    def __call__(self, texts: list[str]) -> list[float]:
        """The agent's probability that each text is positive, once it has read as much as it cares to."""
        answers = self.agent.predict(texts)
        sure = [one["confidence"] or 0.5 for one in answers]  # a text with no known word has no answer
        return [chance if one["label"] == POSITIVE else 1 - chance for one, chance in zip(answers, sure)]
