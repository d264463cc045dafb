"""What the coursework's modules may import and call, and where they must run."""

import ast
import re
import sys
from pathlib import Path
from types import ModuleType

import lab
import pytest
from support import console, systems

from marker.catalogue import COURSE, FILES
from marker.tests.helpers import command, solution

SOURCES = {path.relative_to(COURSE).as_posix(): path.read_text(encoding="utf-8") for path in COURSE.rglob("*.py")}
SOURCES = {name: source for name, source in SOURCES.items() if not name.startswith(".")}  # such as a .venv
MARKER = ("marker", "course")
LESSONS = [name for name in SOURCES if not name.startswith(tuple(f"{part}{end}" for part in MARKER for end in "/."))]


def nodes(name, kind):
    return [node for node in ast.walk(ast.parse(SOURCES[name])) if isinstance(node, kind)]


def imports(name):
    modules = [alias.name for node in nodes(name, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes(name, ast.ImportFrom)]
    return {module.split(".")[0] for module in modules}


def test_nothing_that_a_student_reads_imports_the_marker():
    assert {"lab.py", "support/corpora/squad.py", FILES[1]} <= set(LESSONS)
    assert [name for name in LESSONS if imports(name) & set(MARKER)] == []


def test_the_top_holds_the_assignments_the_project_one_package_of_support_and_one_marker():
    tops = {Path(name).parts[0] for name in SOURCES}
    assert tops == {*FILES.values(), "lab.py", "glance.py", "support", "course.py", "marker"}


def test_the_coursework_uses_only_skims_public_names():
    used = set()
    for name in SOURCES:
        used |= {(name, node.attr) for node in nodes(name, ast.Attribute) if ast.unparse(node.value) == "skim"}
        for node in nodes(name, ast.ImportFrom):
            used |= {(name, alias.name) for alias in node.names if node.module == "skim"}
        used |= {(name, word) for word in re.findall(r"`skim\.(?!py\b)(\w+)", SOURCES[name])}
    assert len(used) > 50
    inside = {"devices.py", "test_experiments.py"}  # an ablation has to reach the parts that it switches off
    for path in (path for path in (COURSE.parent / "experiments").glob("*.py") if path.name not in inside):
        used |= {(path.name, word) for word in re.findall(r"\bskim\.(?!py\b)(\w+)", path.read_text(encoding="utf-8"))}
    table = (COURSE.parent / "docs" / "reference.md").read_text(encoding="utf-8").split("### Public names")[1]
    public = re.findall(r"`(\w+)[`(]", " ".join(re.findall(r"^\| ([^|]*)\|", table, re.MULTILINE)))
    assert sorted((name, word) for name, word in used if word not in public) == []


def test_no_fork_of_the_random_numbers_starts_every_gpu():
    calls = [ast.unparse(call) for name in SOURCES for call in nodes(name, ast.Call)]
    forks = {call for call in calls if re.match(r"[\w.]*fork_rng\(", call)}
    assert forks == {"torch.random.fork_rng(devices=[])"}


def test_everything_imports_without_the_modules_that_windows_lacks(tmp_path):
    modules = [name.removesuffix(".py").replace("/", ".") for name in SOURCES if not name.startswith("marker/tests/")]
    program = f"""
import importlib, sys, torch
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "termios"]))
for module in {modules}:
    importlib.import_module(module)
sys.platform = "win32"
sys.modules["marker.limits"].cap_memory()
print("imported")
"""
    done = command("-c", program, cwd=COURSE)
    assert done.stdout.strip() == "imported", done.stderr
    assert [name for name in SOURCES for word in nodes(name, ast.keyword) if word.arg == "preexec_fn"] == []


class Started(Exception):
    pass


@pytest.mark.parametrize("arguments", [["-f", "kernel-1.json"], ["--f=kernel-1.json"]])
@pytest.mark.parametrize("number", FILES)
def test_an_assignment_pasted_into_a_notebook_gets_as_far_as_training(number, arguments, monkeypatch):
    def start(*given, **named):
        raise Started

    cell = ModuleType("__main__")  # which has no __file__
    monkeypatch.setitem(sys.modules, "__main__", cell)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", *arguments])
    monkeypatch.setattr(console, "escape_what_cannot_be_shown", lambda: None)
    for module, name in (lab, "reader"), (lab, "show"), (systems, "run"):
        monkeypatch.setattr(module, name, start)
    with pytest.raises(Started):
        exec(solution(number), vars(cell))


def test_a_mistyped_option_is_still_refused(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["a1_baselines.py", "--hrad"])
    with pytest.raises(SystemExit, match="2"):
        lab.command_line("hard")
