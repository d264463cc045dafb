"""The pages of a handout: the README for just its assignments, the tutorial with working links, and answers.md."""

import ast
import posixpath
import re
from collections.abc import Container

from marker.catalogue import FILES

LINK = re.compile(r"\[([^\[\]]*)\]\(([^()#:]+)(#[^()]*)?\)")  # to a file: its words, its path and its anchor
ONLY = re.compile(r" ?<!-- only ([\d ]+) -->")  # in the README: the assignments that a line or a section is for


def is_wanted(line: str, numbers: list[int]) -> bool:
    """Not if it is marked for other assignments, or names one of their files."""
    marked = ONLY.search(line)
    if marked and not any(str(number) in marked[1].split() for number in numbers):
        return False
    return not any(name in line for number, name in FILES.items() if number not in numbers)


def readme(source: str, numbers: list[int]) -> str:
    """A mark on the line after a heading is for its whole section."""
    first = numbers[0]
    kept = []
    for section in re.split(r"^(?=## )", source, flags=re.MULTILINE):
        if section.startswith("## Start"):  # its commands are for the first assignment
            section = section.replace(FILES[1], FILES[first]).replace("--only 1", f"--only {first}")
        heading, second, *rest = section.splitlines(keepends=True)
        if is_wanted(second, numbers):
            kept += [heading, *(ONLY.sub("", line) for line in [second, *rest] if is_wanted(line, numbers))]
    text = re.sub(r"\n{3,}", "\n\n", "".join(kept))
    return text.replace("](../docs/", "](docs/")  # in a handout, docs/ is beside it


def tutorial(source: str, files: Container[str]) -> str:
    """A link to a page that students don't get becomes its words, and run_all.sh the command that it runs."""

    def relink(link: re.Match[str]) -> str:
        target = posixpath.normpath(f"docs/{link[2]}")
        if target in files:
            return link[0]
        if target.startswith("exercises/") and (name := target.removeprefix("exercises/")) in files and not link[3]:
            return f"[{link[1]}](../{name})"
        return f"{link[1]} (in skim's repository)"

    reworded = source.replace("he repository", "he handout").replace("./run_all.sh", "python skim.py")
    return LINK.sub(relink, reworded)


def questions(source: str) -> str:
    """An assignment's title and questions, from its docstring, with room for the answers."""
    instructions = ast.get_docstring(ast.parse(source)) or ""
    title = instructions.splitlines()[0]
    asked = re.split(r"^(?=\d+\. )", instructions.partition("\nQuestions\n")[2], flags=re.MULTILINE)[1:]
    return f"## {title}\n\n" + "".join(f"{question.rstrip()}\n\n   Your answer:\n\n" for question in asked)
