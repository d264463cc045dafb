"""Writes the students' folder: the assignments without their solutions, the readings, and the checks."""

import io
import re
from pathlib import Path

import torch

from marker import imports, pages
from marker.catalogue import COURSE, FILES, checks_for
from marker.keys import STUDENTS_SEED, Solution, record_of
from marker.pages import README

ROOT = COURSE.parent
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION\n", re.MULTILINE | re.DOTALL)
PLANTED = re.compile(r"^( *)\S.*  # HANDOUT: (.*)$", re.MULTILINE)

FROM_THE_ROOT = ["skim.py", "requirements.txt", "docs/first.py", "docs/toy-run/model.pt"]
TUTORIAL = "docs/tutorial.md"
FURTHER_PAGES = [  # The coursework's results would give away answers.
    "docs/tutorial.ipynb",
    "docs/training.md",
    "docs/study.md",
    "docs/reference.md",
    "docs/results.md",
]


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


def read(path: str) -> str:
    """A text, by its path in the checkout."""
    return (ROOT / path).read_text(encoding="utf-8")


def code_for(numbers: list[int]) -> dict[str, bytes]:
    """The assignments, their checks, grade.py, and what those import. The project comes only with the whole course."""
    stems = [Path(FILES[number]).stem for number in numbers]
    modules = ["marker.for_students", *stems, *(f"marker.checks.{stem}" for stem in stems)]
    if pages.has_project(numbers):
        modules.append("glance")
    sources = {path: read(f"exercises/{path}") for path in imports.needed_by(modules, COURSE)}
    sources["grade.py"] = sources.pop("marker/for_students.py")
    return {path: without_solutions(source).encode("utf-8") for path, source in sources.items()}


def skims_files() -> dict[str, bytes]:
    package = copies(ROOT, ["skim_extras/**/*.py"])
    without_tests = {path: content for path, content in package.items() if "tests" not in path.split("/")}
    return copies(ROOT, FROM_THE_ROOT) | without_tests


def pages_for(numbers: list[int]) -> dict[str, str]:
    """Each page's text, by its path in the checkout."""
    paths = [TUTORIAL, *FURTHER_PAGES]
    if pages.has_project(numbers):
        paths.append("exercises/project.md")
    readme = pages.readme(read(README), numbers)
    return {README: readme} | {path: read(path) for path in paths}


def contents(numbers: list[int]) -> dict[str, bytes]:
    """Each file of the handout, by its path there."""
    torch.set_num_threads(1)  # as when a submission is checked
    code = code_for(numbers)
    texts = pages_for(numbers)
    pictures = [picture for path, text in texts.items() for picture in pages.pictures(path, text)]
    files = skims_files() | copies(ROOT, pictures)
    given = {*files, *texts, *(f"exercises/{path}" for path in code)}  # by their paths in the checkout
    files |= code
    for path, text in texts.items():
        adapt = pages.notebook if path.endswith(".ipynb") else pages.page
        files[pages.place_of(path)] = adapt(path, text, given).encode("utf-8")
    answers = "# Answers\n\nName:\n\n"
    for number in numbers:
        files[record_of(number).as_posix()] = expected_results(number)
        answers += pages.questions(read(f"exercises/{FILES[number]}"))
    files["answers.md"] = answers.encode("utf-8")
    return files


def write(folder: Path, numbers: list[int]) -> int:
    """For the assignments with these numbers. Gives the number of files."""
    folder.mkdir(parents=True, exist_ok=True)
    files = contents(numbers)  # all of them first, so that a failure leaves no half of a handout
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return len(files)
