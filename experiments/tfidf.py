"""A rival with no network: TF-IDF of words and word pairs with a linear SVM, on whole texts.

    python experiments/tfidf.py OUT.json

It trains on the same rows as each run of plan.py. Its one setting, C, is chosen on the validation rows.
"""

import json
import sys
from pathlib import Path

import plan
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

import skim


def accuracy(dataset: str, train_size: int | str) -> float:
    splits, _, _ = skim.load_data(skim.Config(dataset=dataset, train_size=train_size, test_size=plan.TEST_SIZE))
    texts = {split: [skim.tidy(text) for text, _ in rows] for split, rows in splits.items()}
    labels = {split: [label for _, label in rows] for split, rows in splits.items()}
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts["train"])
    features = {split: vectorizer.transform(texts[split]) for split in splits}
    models = [LinearSVC(C=c, random_state=0).fit(features["train"], labels["train"]) for c in (0.1, 0.3, 1, 3)]
    best = max(models, key=lambda model: model.score(features["validation"], labels["validation"]))
    return best.score(features["test"], labels["test"])


if __name__ == "__main__":
    sizes = sorted({(s["dataset"], s["train_size"]) for s in plan.full().values() if "train_size" in s}, key=str)
    Path(sys.argv[1]).write_text(
        json.dumps({f"{name}-{size}": accuracy(name, size) for name, size in sizes}) + "\n", "utf-8"
    )
