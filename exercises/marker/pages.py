"""The pages of a handout: the README for just its assignments, skim's pages with working links, and answers.md."""

import ast
import json
import posixpath
import re
from collections.abc import Container

from marker.catalogue import FILES

README = "exercises/README.md"
LINK = re.compile(r"\[(?P<words>[^\[\]]*)\]\((?P<path>[^()#:]+)(?P<anchor>#[^()]*)?\)")  # to a file
CODE_OR_LINK = re.compile(rf"```.*?```|`[^`\n]*`|{LINK.pattern}", re.DOTALL)
PICTURE = re.compile(r"!\[[^\[\]]*\]\(([^():]+)\)")
ONLY = re.compile(r" ?<!-- only ([\d ]+) -->")  # in the README: the assignments that a line or a section is for
REWORDINGS = {  # what is so in a checkout, and what in a handout
    r"\b([Tt]he|[Tt]his|skim's) repository": r"\1 handout",
    r"\./run_all\.sh(?= --)": "python skim.py",
    r"`(python experiments/|\./run_all\.sh )[^`]*`(?= \w)": "A program that isn't in this handout",
    r"(?<![\w/])exercises/(?=\w)": "",
    r"`exercises/`": "the handout's folder",
    r"(?<![\w/])(?=marker/|requirements\.txt)": "support/",
}
MOVES = {"marker/for_students.py": "grade.py", "marker/": "support/marker/", "requirements": "support/requirements"}
CHECKOUT_ONLY = r"run_all\.sh|experiments/|pip install '?\."
POINTER = re.compile(rf"((?<=\.)\s|(?<=\n\n)){LINK.pattern}((?!\n\n)[^|])*?\.(?=\s)")  # a sentence that opens on a link


def has_project(numbers: list[int]) -> bool:
    """The term project follows the whole course."""
    return set(numbers) == set(FILES)


def is_wanted(line: str, numbers: list[int]) -> bool:
    """Not if it is marked for other assignments, or names a file that is left out."""
    if "project.md" in line and not has_project(numbers):
        return False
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
    return re.sub(r"\n{3,}", "\n\n", "".join(kept))


def place_of(path: str) -> str:
    """Where a file of the checkout is in a handout, whose top is exercises/ without what no student opens."""
    path = path.removeprefix("exercises/")
    moved = (path.replace(old, new, 1) for old, new in MOVES.items() if path.startswith(old))
    return next(moved, path)


def target_of(path: str, link: str) -> str:
    """The path in the checkout that a link leads to, from the page at `path`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link))


def without_commands(text: str, absent: str) -> str:
    """Without each line of shell, table or paragraph that names something `absent`, and any section left empty."""
    text = re.sub(rf"^(python|\./).*({absent}).*\n", "", text, flags=re.MULTILINE)
    text = "\n\n".join(block for block in text.split("\n\n") if not re.search(absent, block))
    return re.sub(r"^## .*\n+(?=## )", "", text, flags=re.MULTILINE)


def page(path: str, source: str, given: Container[str]) -> str:
    """The page at `path`, for a student who has only the files `given`. A link to any other becomes its words.

    A sentence that opens on such a link only points there, and is left out.
    """

    def relink(found: re.Match[str]) -> str:
        if found["path"] is None:  # code, where a[i](x) is no link
            return found[0]
        target = target_of(path, found["path"])
        if target not in given:
            return found["words"]
        here = posixpath.dirname(place_of(path)) or "."
        route = posixpath.relpath(place_of(target), here)
        section = found["anchor"] or ""
        if target == README:  # its sections depend on the assignments
            section = ""
        return f"[{found['words']}]({route}{section})"

    def unless_absent(found: re.Match[str]) -> str:
        return found[0] if target_of(path, found["path"]) in given else ""

    text = CODE_OR_LINK.sub(relink, POINTER.sub(unless_absent, source))
    for pattern, replacement in REWORDINGS.items():
        text = re.sub(pattern, replacement, text)
    no_plots = "" if "skim_extras/plot.py" in given else r"|skim_extras\.plot"
    return without_commands(text, CHECKOUT_ONLY + no_plots)


def notebook(path: str, source: str, given: Container[str]) -> str:
    """As `page`, for each cell of prose."""
    book = json.loads(source)
    for cell in book["cells"]:
        if cell["cell_type"] == "markdown":
            cell["source"] = page(path, "".join(cell["source"]), given).splitlines(keepends=True)
    return json.dumps(book, indent=1, ensure_ascii=False) + "\n"


def questions(source: str) -> str:
    """An assignment's title and questions, from its docstring, with room for the answers."""
    instructions = ast.get_docstring(ast.parse(source)) or ""
    title = instructions.splitlines()[0]
    asked = re.split(r"^(?=\d+\. )", instructions.partition("\nQuestions\n")[2], flags=re.MULTILINE)[1:]
    return f"## {title}\n\n" + "".join(f"{question.rstrip()}\n\n   Your answer:\n\n" for question in asked)
