"""Trains on summaries of US Supreme Court cases, to name the justice who wrote the opinion.

    ./run_all.sh court [flags of skim.py]

The summaries and votes are by Oyez (oyez.org), under CC BY-NC, so they are for non-commercial use. They come from
$SKIM_DATA_DIR/court if that exists, and else by git from a public repository. The tables are kept in runs/court-data.
"""

import html
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq

import skim
from skim_extras.helpers import write_text
from skim_extras.studies.thesis import as_flags
from skim_extras.terminal import as_a_command, say

REPOSITORY = "https://github.com/walkerdb/supreme_court_transcripts"
COMMIT = "f8c155e23ed871118de6368bab02b0dcb7585eee"
WANTED = ["/oyez/cases/*.json", "!/oyez/cases/*-t[0-9][0-9].json"]  # the second are 3.5 GB of transcripts
PARTS = ("facts_of_the_case", "question", "conclusion")
FEWEST_CASES = 40  # of a justice
FOLDER = "runs/court-data"
TABLES = dict(dataset=f"{FOLDER}/court.jsonl", test_file=f"{FOLDER}/test.jsonl")
SETTINGS: skim.Figures = TABLES | dict(moves="any", alpha=0.12)  # on validation, that price buys under six chunks


def download(folder: str) -> None:
    """Git fetches the list of the commit's files, and then only those that are wanted."""
    say(f"getting the summaries from {REPOSITORY}")
    for step in (
        ["init", "--quiet"],
        ["remote", "add", "origin", REPOSITORY],
        ["sparse-checkout", "set", "--no-cone", *WANTED],
        ["fetch", "--depth", "1", "--filter=blob:none", "origin", COMMIT],
        ["checkout", "--quiet", COMMIT],
    ):
        if subprocess.run(["git", "-C", folder, *step]).returncode:
            raise skim.SkimError(f"git {step[0]} failed: check the network, and that git is 2.35 or later")


def row_of(case: dict[str, Any]) -> tuple[str, str] | None:
    """The summary without its HTML, and its justice. None if a part is missing, or there isn't one author."""
    parts = [skim.tidy(html.unescape(re.sub(r"<[^>]+>", " ", case.get(part) or ""))) for part in PARTS]
    votes = [vote for decision in case.get("decisions") or [] for vote in decision.get("votes") or []]
    authors = {vote["member"]["last_name"] for vote in votes if vote["opinion_type"] in ("majority", "plurality")}
    return (" ".join(parts), authors.pop()) if all(parts) and len(authors) == 1 else None


def every_row() -> skim.Rows:
    copy = Path(os.environ.get("SKIM_DATA_DIR", ""), "court").expanduser()
    if os.environ.get("SKIM_DATA_DIR") and copy.is_dir():
        tables = [pq.read_table(copy / f"{split}.parquet") for split in ("train", "test")]
        return [(row["text"], row["label"]) for table in tables for row in table.to_pylist()]
    with TemporaryDirectory() as folder:
        download(folder)
        cases = [json.loads(path.read_bytes()) for path in sorted(Path(folder, "oyez", "cases").glob("*.json"))]
    return [row for row in map(row_of, cases) if row]


def split(rows: skim.Rows) -> dict[str, skim.Rows]:
    """Every fifth case, in the order of a hash of its text, is for testing. So the rows' own order doesn't matter."""
    different = {skim.digest(text): (text, label) for text, label in sorted(rows)}
    cases = Counter(label for _, label in different.values())
    kept = [(text, label) for _, (text, label) in sorted(different.items()) if cases[label] >= FEWEST_CASES]
    return {"train": [row for number, row in enumerate(kept) if number % 5], "test": kept[::5]}


def make_tables() -> None:
    if not Path(FOLDER, "test.jsonl").exists():  # which is written last
        for name, rows in split(every_row()).items():
            lines = [json.dumps({"text": text, "label": label}) + "\n" for text, label in rows]
            write_text(Path(SETTINGS["dataset" if name == "train" else "test_file"]), "".join(lines))


if __name__ == "__main__":
    with as_a_command():
        make_tables()
    if "r2" in sys.argv:  # which has no price
        del SETTINGS["alpha"]
    skim.main([*as_flags(SETTINGS).split(), *sys.argv[1:]])
