"""A rival with no network: TF-IDF of words and word pairs with a linear SVM, on whole texts.

    python experiments/tfidf.py OUT.json

It trains on the same rows as each run of plan.py. Its one setting, C, is chosen on the validation rows.
Figures that OUT.json already has are kept.
"""

import json
import sys
from pathlib import Path

import plan
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

import skim
from skim_extras.helpers import write_json


def columns(rows: skim.Rows) -> tuple[list[str], list[str]]:
    return [skim.tidy(text) for text, _ in rows], [label for _, label in rows]


def train(splits: dict[str, skim.Rows], balanced: bool = False) -> Pipeline:
    """If `balanced`, each label weighs the same in training, however rare it is."""
    weights = "balanced" if balanced else None
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    texts, labels = columns(splits["train"])
    features = vectorizer.fit_transform(texts)
    models = [LinearSVC(C=c, class_weight=weights, random_state=0).fit(features, labels) for c in (0.1, 0.3, 1, 3)]
    texts, labels = columns(splits["validation"])
    features = vectorizer.transform(texts)
    return make_pipeline(vectorizer, max(models, key=lambda model: model.score(features, labels)))


def accuracy(dataset: str, train_size: int | str, test_size: int) -> float:
    splits, _, _ = skim.load_data(skim.Config(dataset=dataset, train_size=train_size, test_size=test_size))
    return train(splits).score(*columns(splits["test"]))


def main(out: Path) -> None:
    figures = json.loads(out.read_bytes()) if out.exists() else {}
    for settings in plan.full().values():
        if "train_size" in settings:
            dataset, rows = settings["dataset"], plan.rows_learned_from(settings)
            if f"{dataset}-{rows}" not in figures:
                figures[f"{dataset}-{rows}"] = accuracy(dataset, rows, settings["test_size"])
                write_json(out, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
