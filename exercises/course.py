"""The instructor's commands: write the students' handout, mark a folder, record the solutions' learning curves."""

import argparse
import re
import sys
from pathlib import Path

import grade

ROOT = grade.HERE.parent
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION\n", re.MULTILINE | re.DOTALL)
PLANTED = re.compile(r"^( *)\S.*  # HANDOUT: (.*)$", re.MULTILINE)
GIVEN = [
    *(grade.HERE / name for name in ("README.md", "lab.py", "checks.py", "grade.py")),
    ROOT / "skim.py",
    ROOT / "requirements.txt",
]


def without_solutions(source: str) -> str:
    """A marked block becomes a gap to fill, and a line that ends in `# HANDOUT: code` becomes that code."""
    return PLANTED.sub(r"\1\2", SOLUTION.sub(r"\1raise NotImplementedError  # YOUR CODE HERE\n", source))


def handout(folder: Path) -> None:
    files = {path.name: path.read_text(encoding="utf-8") for path in GIVEN}
    files |= {name: without_solutions((grade.HERE / name).read_text(encoding="utf-8")) for name in grade.FILES.values()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    print(f"Wrote {len(files)} files to {folder}. Students start with its README.md.")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    writing = commands.add_parser("handout", help="write the assignments, without solutions, to a new or empty folder")
    writing.add_argument("path", type=Path, metavar="DIR")
    marking = commands.add_parser("grade", help="mark a folder of assignments")
    marking.add_argument("path", type=Path, metavar="DIR")
    grade.add_options(marking)
    recording = commands.add_parser("curves", help="run each solution on five seeds; carries on from what FILE holds")
    recording.add_argument("path", type=Path, metavar="FILE")
    options = parser.parse_args(argv)
    path = options.path

    def refuse(message: str) -> int:
        print(f"course: {message}", file=sys.stderr)
        return 2

    try:
        if options.command == "grade":
            if not any((path / name).is_file() for name in grade.FILES.values()):
                return refuse(f"{path} isn't a folder with assignments in it, such as {grade.FILES[1]}")
            return grade.grade(path, options)
        if options.command == "handout":
            if path.exists() and (not path.is_dir() or any(path.iterdir())):
                return refuse(f"{path} is in use, and may hold someone's work: name a new or empty folder")
            handout(path)
            return 0
        import curves  # it imports torch, which takes seconds

        try:
            runs = curves.read(path)
        except ValueError as error:
            return refuse(f"can't carry on from {path} ({error}): name another file")
        curves.record(runs, path)
        return 0
    except OSError as error:
        return refuse(f"can't use {path}: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.path.insert(1, str(ROOT))  # for this checkout's skim.py, whether or not another is installed
    sys.exit(main())
