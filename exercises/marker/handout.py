"""Writes the students' folder: the assignments without their solutions, the readings, and the checks."""

import io
import re
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

import torch

from marker import pages
from marker.catalogue import COURSE, FILES, checks_for
from marker.keys import RECORD, STUDENTS_SEED, Solution
from marker.pages import README

ROOT = COURSE.parent
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION\n", re.MULTILINE | re.DOTALL)
PLANTED = re.compile(r"^( *)\S.*  # HANDOUT: (.*)$", re.MULTILINE)
MARKER_IMPORT = re.compile(r"^( *from )(?=marker\b)", re.MULTILINE)

FROM_THE_ROOT = ["skim.py", "requirements.txt", "docs/first.py", "docs/toy-run/model.pt"]
# No handout has docs/coursework.md, which would give away answers.
PAGES = [README, "docs/tutorial.md", "docs/tutorial.ipynb", "docs/training.md", "docs/reference.md"]
PROJECT_PAGES = ["exercises/project.md", "docs/study.md", "docs/results.md"]
TOOLS = {"plot": {"plot.py", "drawing"}, "gym": {"gym.py"}}  # the optional parts of skim_extras


def without_solutions(source: str) -> str:
    """A marked block becomes a gap to fill, and a line that ends in `# HANDOUT: code` becomes that code."""
    return PLANTED.sub(r"\1\2", SOLUTION.sub(r"\1raise NotImplementedError  # YOUR CODE HERE\n", source))


def expected_results(numbers: list[int]) -> bytes:
    """What the solutions give on the students' inputs: numbers, and no code."""
    results = {}
    for number in numbers:
        solution = Solution(number, STUDENTS_SEED)
        results[number] = {check.name: solution.expected(check) for check in checks_for(number, exact_only=True)}
    packed = io.BytesIO()
    torch.save(results, packed)
    return packed.getvalue()


def read(path: str) -> str:
    """A text, by its path in the checkout."""
    return (ROOT / path).read_text(encoding="utf-8")


def needed_by(modules: list[str], folder: Path) -> list[str]:
    """The paths, within `folder`, of these modules and of all that they import from there, however indirectly."""
    finder: Any = ModuleFinder([str(folder)])
    for module in modules:
        finder.import_hook(module)
    files = [module.__file__ for module in finder.modules.values() if module.__file__]  # a built-in one has none
    return sorted(Path(file).relative_to(folder).as_posix() for file in files)


def code_for(numbers: list[int]) -> dict[str, str]:
    """The assignments, their checks, grade.py, and what those import. The project comes only with the whole course."""
    stems = [Path(FILES[number]).stem for number in numbers]
    modules = ["marker.for_students", *stems, *(f"marker.checks.{stem}" for stem in stems)]
    if pages.has_project(numbers):
        modules.append("glance")
    paths = [f"exercises/{path}" for path in needed_by(modules, COURSE)]
    return {path: MARKER_IMPORT.sub(r"\1support.", without_solutions(read(path))) for path in paths}


def package_for(lessons: str) -> list[str]:
    """The paths of skim_extras, without its tests, or the tools that the text of the `lessons` never names."""
    unused = {"tests"}
    for tool, its_parts in TOOLS.items():
        if f"skim_extras.{tool}" not in lessons:
            unused |= its_parts
    paths = [path.relative_to(ROOT) for path in (ROOT / "skim_extras").rglob("*.py")]
    return [path.as_posix() for path in paths if unused.isdisjoint(path.parts)]


def contents(numbers: list[int]) -> dict[str, bytes]:
    """Each file of the handout, by its path there. Until the last line, the paths are the checkout's."""
    torch.set_num_threads(1)  # as when a submission is checked
    texts = {path: read(path) for path in PAGES + PROJECT_PAGES * pages.has_project(numbers)}
    texts[README] = pages.readme(texts[README], numbers)
    lessons = "".join(texts.get(path, "") for path in [README, *PROJECT_PAGES])
    pictures = [pages.target_of(path, link) for path, text in texts.items() for link in pages.PICTURE.findall(text)]
    copied = {path: (ROOT / path).read_bytes() for path in FROM_THE_ROOT + package_for(lessons) + pictures}
    copied[f"exercises/marker/checks/{RECORD}"] = expected_results(numbers)
    written = code_for(numbers)
    given = {*copied, *texts, *written}
    for path, text in texts.items():
        adapt = pages.notebook if path.endswith(".ipynb") else pages.page
        written[path] = adapt(path, text, given)
    questions = [pages.questions(read(f"exercises/{FILES[number]}")) for number in numbers]
    written["answers.md"] = "# Answers\n\nName:\n\n" + "".join(questions)
    files = copied | {path: text.encode("utf-8") for path, text in written.items()}
    return {pages.place_of(path): content for path, content in files.items()}


def write(folder: Path, numbers: list[int]) -> int:
    """For the assignments with these numbers. Gives the number of files."""
    folder.mkdir(parents=True, exist_ok=True)
    files = contents(numbers)  # all of them first, so that a failure leaves no half of a handout
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return len(files)
