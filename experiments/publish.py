"""Puts the tables and pictures into the docs. Run by itself, it uses the committed results.

PYTHONPATH=. python experiments/publish.py
"""

import re
from pathlib import Path

import course_tables
import plots
import tables
from results import Results

ROOT = Path(__file__).resolve().parent.parent
PAGES = ("README.md", "docs/results.md", "docs/coursework.md", "docs/training.md")


def filled(page: str, results: Results) -> str:
    """The page, with what stands between <!-- name --> and <!-- end --> made anew by the function of that name."""
    blocks = {block.__name__: block for block in tables.BLOCKS + course_tables.BLOCKS}

    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{blocks[match[1]](results)}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)


def write(folder: Path, target: Path) -> None:
    results = Results(folder)
    plots.draw(results, target / "docs" / "pictures")
    for page in PAGES:
        (target / page).write_text(filled(page, results), encoding="utf-8")
    print(f"Wrote {target / 'docs' / 'results.md'}")


if __name__ == "__main__":
    write(ROOT / "experiments" / "results", ROOT)
