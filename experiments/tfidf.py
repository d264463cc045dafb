"""A rival with no network: TF-IDF of words and word pairs with a linear SVM, on whole texts.

    PYTHONPATH=. python experiments/tfidf.py OUT.json

It trains on the same rows as each run of plan.py. Its one setting, C, is chosen on the validation rows.
Figures that OUT.json already has are kept.
"""

import json
import sys
from pathlib import Path

import court
import plan
from results import texts_of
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


def main(out: Path) -> None:
    figures = json.loads(out.read_bytes()) if out.exists() else {}
    court.make_tables()
    for settings in plan.full().values():
        config = skim.Config(**settings).resolved()
        if config.dataset != "toy" and texts_of(vars(config)) not in figures:
            splits, _, _ = skim.load_data(config)
            splits["train"] += splits.get("finetune", [])
            figures[texts_of(vars(config))] = train(splits).score(*columns(splits["test"]))
            write_json(out, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
