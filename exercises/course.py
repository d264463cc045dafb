"""The instructor's commands: write the students' handout, mark their folders, record the solutions' results."""

import argparse
import os
import secrets
import sys
from pathlib import Path
from typing import Any

from marker import catalogue, near_matches
from marker.failure import BrokenSolution
from support import console

ROOT = catalogue.COURSE.parent

# The commands import the rest of the marker as they need it, since it imports torch, which takes seconds.


def refuse(message: str) -> int:
    print(f"course: {message}", file=sys.stderr)
    return 2


def write_handout(options: argparse.Namespace) -> int:
    folder = options.path
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        return refuse(f"{folder} is in use, and may hold someone's work: name a new or empty folder")
    from marker import handout

    count = handout.write(folder, catalogue.chosen(options))
    print(f"Wrote {count} files to {folder}. Students start with its README.md.")
    return 0


def no_assignments_in(folder: Path, numbers: list[int]) -> str:
    problem = f"{folder} isn't a folder with assignments in it, such as {catalogue.FILES[numbers[0]]}"
    remarks = (near_matches.remark(folder, number) for number in numbers)
    near = next(filter(None, remarks), "")
    return f"{problem}. {near}" if near else problem


def grade(options: argparse.Namespace) -> int:
    strays = [path for path in options.folders if os.path.isfile(path)]  # as `submissions/*` may give
    folders = [path for path in options.folders if path not in strays]
    if not any(os.path.isfile(folder / name) for folder in folders for name in catalogue.FILES.values()):
        return refuse(no_assignments_in(options.folders[0], catalogue.chosen(options)))
    if options.csv and options.csv.exists():
        return refuse(f"{options.csv} exists, and may hold marks: name a new file")
    for path in strays:
        print(f"course: {path} is a file, and not a student's folder: it gets no marks", file=sys.stderr)
    from marker import roster

    if not options.csv:
        return roster.grade_class(folders, options, None)
    # The mark at the start of utf-8-sig is how Excel tells the encoding.
    with open(options.csv, "x", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        return roster.grade_class(folders, options, file)


def record_curves(options: argparse.Namespace) -> int:
    from marker import curves

    import skim

    try:
        runs = curves.read(options.path)
        if runs and not runs.keys() & curves.methods(options.study).keys():
            raise ValueError("it holds another study")
    except ValueError as error:
        return refuse(f"can't carry on from {options.path} ({error}): name another file")
    try:
        curves.record(runs, options.path, options.study)
    except skim.SkimError as error:
        return refuse(str(error))
    return 0


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    writing = commands.add_parser("handout", help="write the assignments, without solutions, to a new or empty folder")
    writing.add_argument("path", type=Path, metavar="DIR")
    some: dict[str, Any] = dict(type=int, choices=catalogue.FILES, nargs="+", action="extend", metavar="N")
    writing.add_argument("--only", **some, help="just these assignments; give it after DIR")
    writing.set_defaults(run=write_handout)

    marking = commands.add_parser("grade", help="mark folders of assignments, one for each student")
    marking.add_argument("folders", type=Path, nargs="+", metavar="DIR")
    catalogue.add_options(marking)
    marking.add_argument("--csv", type=Path, metavar="FILE", help="write a row of marks for each folder to a new file")
    seed = console.limited(int, lambda seed: seed >= 0, "0 or more")  # a lower one would test on the training texts
    fresh = 1 + secrets.randbelow(999_999_999)
    seed_help = "of the inputs and the test texts (default: a new one; the students' is 0)"
    marking.add_argument("--seed", type=seed, default=fresh, metavar="N", help=seed_help)
    marking.set_defaults(run=grade)

    recording = commands.add_parser("curves", help="run each solution on five seeds; carries on from what FILE holds")
    recording.add_argument("path", type=Path, metavar="FILE")
    recording.add_argument("--hard", dest="study", action="store_const", const="hard", help="on the harder toy")
    recording.set_defaults(run=record_curves, study="toy")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> int:
    console.escape_what_cannot_be_shown()
    options = parse(argv)
    try:
        return options.run(options)
    except (OSError, BrokenSolution) as error:
        return refuse(f"can't go on: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.path.insert(1, str(ROOT))  # for this checkout's skim.py, whether or not another is installed
    sys.exit(main())
