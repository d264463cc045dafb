"""Marks a class: a report for each folder, and a spreadsheet with a row for each."""

import argparse
import csv
import os
import re
from collections import Counter
from pathlib import Path
from typing import TextIO

from marker import grade
from marker.catalogue import FILES, checks_for, chosen
from marker.keys import Solution

WEIGHTS = {"exact": 40, "learning": 30, "questions": 30}  # of an assignment's 100 marks
MONTHS = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|oct(ober)?|(nov|dec)(ember)?"
VALUE = re.compile(rf"(true|false)\s*$|({MONTHS})[\W_]*\d", re.IGNORECASE)  # words that a spreadsheet converts


def as_text(name: str) -> str:
    """A name that a spreadsheet would take for a formula, a number, a date or a truth value gets an apostrophe."""
    plain = name[:1].isalpha() and not VALUE.match(name)
    return name if plain else f"'{name}"


def names_of(folders: list[Path]) -> list[str]:
    """Each folder's own name or, if two are alike, the paths as they were given."""
    names = [Path(os.path.abspath(folder)).name for folder in folders]
    return names if len(set(names)) == len(names) else [str(folder) for folder in folders]


class Sheet:
    """For each assignment: how many checks of each kind passed, the marks that they earn, and room for the rest."""

    def __init__(self, file: TextIO, options: argparse.Namespace) -> None:
        self.file = file
        self.writer = csv.writer(file)
        self.seed = options.seed
        self.checks = {n: Counter(check.kind for check in checks_for(n, options.exact)) for n in chosen(options)}
        titles = []
        for number, kinds in self.checks.items():
            titles += [f"a{number} {kind} (of {count})" for kind, count in kinds.items()]
            titles.append(f"a{number} mark for checks (of {sum(WEIGHTS[kind] for kind in kinds)})")
            titles.append(f"a{number} mark for questions (of {WEIGHTS['questions']})")
        total = sum(kinds.total() for kinds in self.checks.values())
        self.writer.writerow(["student", *titles, f"total (of {total})", "missing", "seed"])

    def add(self, name: str, marks: list[grade.Mark], missing: list[str]) -> None:
        passed = [(mark.number, mark.kind) for mark in marks if mark.status == grade.PASS]
        cells: list[object] = []
        for number, kinds in self.checks.items():
            counts = {kind: passed.count((number, kind)) for kind in kinds}
            earned = sum(WEIGHTS[kind] * counts[kind] / kinds[kind] for kind in kinds)
            cells += [*counts.values(), round(earned, 1), ""]
        self.writer.writerow([as_text(name), *cells, len(passed), " ".join(missing), self.seed])
        self.file.flush()  # an interruption keeps the rows so far


def grade_class(folders: list[Path], options: argparse.Namespace, file: TextIO | None) -> int:
    """Gives the exit status: 0 if every check passed, else 1."""
    keys = {number: Solution(number, options.seed) for number in chosen(options)}
    sheet = Sheet(file, options) if file else None
    print(f"The inputs and the test texts are those of --seed {options.seed}")
    everyone = []
    for name, folder in zip(names_of(folders), folders):
        if len(folders) > 1:
            print(f"\n==== {name}")
        marks = grade.grade(folder, keys, options)
        everyone += marks
        if len(folders) > 1:
            print(f"{name}: {grade.tally(marks)}")
        if sheet:
            sheet.add(name, marks, [FILES[number] for number in keys if not os.path.isfile(folder / FILES[number])])
    print(grade.tally(everyone))
    return grade.status(everyone)
