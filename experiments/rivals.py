"""What a practitioner does instead of skimming, with the fine-tuned agent's own encoder.

    python experiments/rivals.py runs/full OUT.json

A cut encodes some of a text's chunks, and gives their mean token vector to a logistic regression. A cascade asks
TF-IDF, and encodes every chunk of the texts that TF-IDF is least sure of. Each head's C, and each cascade's threshold,
comes from the validation rows. This writes their test figures, and keeps them beside the runs for benchmark.py.
"""

import pickle
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import plan
import tfidf
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skim
from skim_extras.helpers import write_json

KEPT = "rivals"  # a folder among the runs
BATCH_TOKENS = 64 * 40  # as many at a time as the agent encodes
ONE_PASS = 510  # tokens: all that the encoder has room for
ONE_PASS_ROWS = dict(train=200, validation=100, test=1000)  # few, since no cache has its vectors


def cut(parts: list[Any], head: int, tail: int) -> list[Any]:
    """The first `head` and the last `tail`, with none twice."""
    return parts[:head] + parts[max(head, len(parts) - tail) :]


def mean_vectors(extractor: Any, texts: list[list[tuple[int, ...]]]) -> Any:
    """(texts, D) The mean token vector of each text's pieces, which are encoded apart."""
    pieces = [piece for text in texts for piece in text]
    order = sorted(range(len(pieces)), key=lambda i: len(pieces[i]))
    encode = extractor.encode if extractor.cache is None else extractor.look_up
    size = max(1, BATCH_TOKENS // max(1, *map(len, pieces)))
    vectors = torch.empty(len(pieces), extractor.width)
    for start in range(0, len(order), size):
        vectors[order[start : start + size]] = encode([pieces[i] for i in order[start : start + size]]).cpu()
    lengths = torch.tensor([[max(1, len(piece))] for piece in pieces])
    counts = [len(text) for text in texts]
    return np.stack([(v * n).sum(0) / n.sum() for v, n in zip(vectors.split(counts), lengths.split(counts))])


@dataclass
class Cut:
    size: int  # of a piece, in tokens
    head: int  # pieces from the start
    tail: int  # and from the end
    model: Any = None

    def pieces(self, extractor: Any, text: str) -> list[tuple[int, ...]]:
        tokens = extractor.tokenize(skim.tidy(text))[0]
        pieces = [tuple(tokens[start : start + self.size]) for start in range(0, max(1, len(tokens)), self.size)]
        return cut(pieces, self.head, self.tail)

    def vectors(self, extractor: Any, texts: list[str]) -> Any:
        return mean_vectors(extractor, [self.pieces(extractor, text) for text in texts])

    def learn(self, extractor: Any, train: skim.Rows, validation: skim.Rows) -> "Cut":
        texts, labels = tfidf.columns(train)
        features = self.vectors(extractor, texts)
        heads = [LogisticRegression(C=c, max_iter=1000) for c in (0.001, 0.01, 0.1, 1)]
        models = [make_pipeline(StandardScaler(), head).fit(features, labels) for head in heads]
        texts, labels = tfidf.columns(validation)
        features = self.vectors(extractor, texts)
        return replace(self, model=max(models, key=lambda model: model.score(features, labels)))

    def answers(self, extractor: Any, texts: list[str]) -> Any:
        return self.model.predict(self.vectors(extractor, texts))

    def tokens(self, extractor: Any, texts: list[str]) -> int:
        return sum(len(piece) for text in texts for piece in self.pieces(extractor, text))


def margins(scores: Any) -> Any:
    """How far an SVM's best label is ahead. With two labels it gives one signed score."""
    return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]


@dataclass
class Cascade:
    words: Any  # TF-IDF and its SVM
    threshold: float  # a text with a smaller margin goes on. At 0 this is TF-IDF alone.
    whole: Cut

    def first_look(self, texts: list[str]) -> tuple[Any, Any]:
        """TF-IDF's answers, and the numbers of the texts that go on."""
        features = self.words[0].transform(map(skim.tidy, texts))
        unsure = margins(self.words[1].decision_function(features)) < self.threshold
        return self.words[1].predict(features), np.flatnonzero(unsure)

    def answers(self, extractor: Any, texts: list[str]) -> Any:
        answers, unsure = self.first_look(texts)
        if len(unsure):
            answers[unsure] = self.whole.answers(extractor, [texts[i] for i in unsure])
        return answers

    def tokens(self, extractor: Any, texts: list[str]) -> int:
        return self.whole.tokens(extractor, [texts[i] for i in self.first_look(texts)[1]])


def trained(agent: skim.Agent, splits: dict[str, skim.Rows]) -> dict[str, Any]:
    train, validation = splits["train"], splits["validation"]
    cuts = {name: Cut(agent.config.chunk_size, *ends) for name, ends in plan.CUTS.items()}
    rivals: dict[str, Any] = {name: one.learn(agent.extractor, train, validation) for name, one in cuts.items()}
    few = {split: splits[split][:count] for split, count in ONE_PASS_ROWS.items()}
    rivals["one pass"] = Cut(ONE_PASS, 1, 0).learn(agent.extractor, few["train"], few["validation"])
    every_row = skim.Config(dataset=agent.config.dataset, data_dir=agent.config.data_dir, train_size="all")
    words = tfidf.train(skim.load_data(every_row)[0])  # as the glance's bag does, since these cost no encoding
    sureness = margins(words.decision_function(tfidf.columns(validation)[0]))
    for share in plan.CASCADES:
        rivals[f"cascade {share:.0%}"] = Cascade(words, np.quantile(sureness, share), rivals["every chunk"])
    return rivals | {"TF-IDF": Cascade(words, 0, rivals["every chunk"])}


def tested(rival: Cut | Cascade, extractor: Any, rows: skim.Rows) -> dict[str, float]:
    texts, labels = tfidf.columns(rows)
    accuracy = fmean(rival.answers(extractor, texts) == np.array(labels))
    return dict(accuracy=accuracy, tokens=rival.tokens(extractor, texts) / len(texts), texts=len(texts))


def main(runs: Path, out: Path) -> None:
    agent = skim.load(runs / plan.SPEED)
    splits, _, _ = skim.load_data(agent.config)
    # With the cache, chunks that the agent's run has encoded cost nothing, and a kill loses little.
    skim.prepare_encoder(agent.extractor, dict(train=skim.to_examples(agent, splits["train"])), agent.config)
    rivals = trained(agent, splits)
    (runs / KEPT).mkdir(exist_ok=True)
    figures = {}
    few = splits["test"][: ONE_PASS_ROWS["test"]]
    for name, rival in rivals.items():
        (runs / KEPT / name).write_bytes(pickle.dumps(rival))
        figures[name] = tested(rival, agent.extractor, few if name == "one pass" else splits["test"])
    figures["one pass"]["every chunk"] = tested(rivals["every chunk"], agent.extractor, few)["accuracy"]
    write_json(out, figures)


def kept(runs: Path, name: str) -> Any:
    return pickle.loads((runs / KEPT / name).read_bytes())


if __name__ == "__main__":
    import rivals  # so that what is kept names this module, and not __main__

    rivals.main(Path(sys.argv[1]), Path(sys.argv[2]))
