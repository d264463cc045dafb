"""Writes the students' folder: the assignments without their solutions, the readings, and the checks."""

import io
import re
from pathlib import Path

import torch

from marker import pages
from marker.catalogue import COURSE, FILES, checks_for
from marker.keys import STUDENTS_SEED, Solution, record_of

ROOT = COURSE.parent
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION\n", re.MULTILINE | re.DOTALL)
PLANTED = re.compile(r"^( *)\S.*  # HANDOUT: (.*)$", re.MULTILINE)
PICTURE = re.compile(r"!\[[^\[\]]*\]\(([^()]+)\)")

FROM_THE_COURSE = ["README.md", "project.md", "marker/checks/*.py", "marker/*.py"]
FROM_THE_COURSE += ["lab.py", "glance.py", "support/**/*.py"]
FROM_THE_ROOT = ["skim.py", "skim_extras/*.py", "requirements.txt", "docs/first.py", "docs/toy-run/*"]
NOT_FOR_STUDENTS = ["marker/curves.py", "marker/handout.py", "marker/pages.py", "marker/roster.py"]
TUTORIAL = "docs/tutorial.md"


def without_solutions(source: str) -> str:
    """A marked block becomes a gap to fill, and a line that ends in `# HANDOUT: code` becomes that code."""
    return PLANTED.sub(r"\1\2", SOLUTION.sub(r"\1raise NotImplementedError  # YOUR CODE HERE\n", source))


def expected_results(number: int) -> bytes:
    """What the solution gives on the students' inputs: numbers, and no code."""
    solution = Solution(number, STUDENTS_SEED)
    packed = io.BytesIO()
    torch.save({check.name: solution.expected(check) for check in checks_for(number, exact_only=True)}, packed)
    return packed.getvalue()


def copies(folder: Path, patterns: list[str]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for pattern in patterns:
        paths = sorted(folder.glob(pattern))
        if not paths:
            raise FileNotFoundError(f"the handout needs {folder / pattern}")
        files |= {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return files


def contents(numbers: list[int]) -> dict[str, bytes]:
    """Each file of the handout, by its path there."""
    torch.set_num_threads(1)  # as when a submission is checked
    tutorial = (ROOT / TUTORIAL).read_text(encoding="utf-8")
    pictures = [f"docs/{path}" for path in PICTURE.findall(tutorial)]
    files = copies(COURSE, FROM_THE_COURSE) | copies(ROOT, FROM_THE_ROOT + pictures)
    left_out = [f"marker/checks/{name}" for number, name in FILES.items() if number not in numbers]
    for name in NOT_FOR_STUDENTS + left_out:
        del files[name]
    files["grade.py"] = files.pop("marker/for_students.py")
    answers = "# Answers\n\nName:\n\n"
    for number in numbers:
        name = FILES[number]
        source = (COURSE / name).read_text(encoding="utf-8")
        files[name] = without_solutions(source).encode("utf-8")
        files[record_of(number).as_posix()] = expected_results(number)
        answers += pages.questions(source)
    files["answers.md"] = answers.encode("utf-8")
    files["README.md"] = pages.readme((COURSE / "README.md").read_text(encoding="utf-8"), numbers).encode("utf-8")
    files[TUTORIAL] = pages.tutorial(tutorial, files).encode("utf-8")
    return files


def write(folder: Path, numbers: list[int]) -> int:
    """For the assignments with these numbers. Gives the number of files."""
    folder.mkdir(parents=True, exist_ok=True)
    files = contents(numbers)  # all of them first, so that a failure leaves no half of a handout
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return len(files)
