"""The docs' programs run, and what the docs say of the flags and the public names is so."""

import ast
import inspect
import json
import random
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import Config
from skim_extras.tests.helpers import along, gradient, paths_of, scratch  # noqa: F401 (a fixture)

HERE = Path(__file__).parent.parent
FIRST = HERE / "docs" / "first.py"


def study_block(words):
    study = (HERE / "docs" / "study.md").read_text(encoding="utf-8")
    [code] = [block for block in re.findall(r"```python\n(.*?)```", study, re.DOTALL) if words in block]
    return code


def test_first_py_finds_the_same_gradient_from_the_same_weights_and_episodes():
    first = runpy.run_path(str(FIRST))
    random.seed(3)
    theirs, (text, label) = first["Agent"](), first["story"]()
    theirs.stop_policy[-1].bias.data[0] = 1.0  # so that episodes last
    episodes = [first["rollout"](theirs, text, explore=True) for _ in range(16)]
    paths = [[step.position for step in steps] for steps in episodes]
    assert any(len(set(path)) < len(path) for path in paths) and any(5 in path for path in paths)

    class Extractor(torch.nn.Module):  # a token is the number of a chunk
        def forward(self, tokens, lengths):
            ids = [[first["WORDS"].index(word) for word in text[chunk].split()] for chunk in tokens[:, 0]]
            return torch.cat([theirs.extractor(torch.tensor([row])) for row in ids])

        def flops(self, lengths):
            return lengths

    memory = skim.Memory(32)
    memory.lstm, memory.width, memory.parts = theirs.memory, 96, [64, 64, 32]
    config = Config(chunk_size=1, alpha=first["ALPHA"], entropy=0.3)
    ours = skim.Agent(Extractor(), memory, first["ANIMALS"], config)
    for name in "stop_policy", "next_policy", "classifier_policy":
        setattr(ours, name, getattr(theirs, name))
    ours.stop_view = slice(None)
    for policy in ours.stop_policy, ours.next_policy:  # first.py's state is the summary alone
        policy.register_forward_pre_hook(lambda module, inputs: inputs[0][..., :96])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skim, "sample", along(paths))
        loss, _, played = skim.agent_objective(ours.train(), [torch.arange(6)] * 16, torch.tensor([label] * 16), 0.0)
    policies = torch.nn.ModuleList([theirs.stop_policy, theirs.next_policy])  # all that stage 2 trains
    expected = gradient(first["objective"](theirs, episodes, label, 0.3), policies)
    assert expected.norm() > 0.1 and paths_of(played) == paths
    assert_close(gradient(loss, policies), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_first_py_learns_the_toy_in_200_lines_and_without_skim():
    shutil.copy(FIRST, ".")
    screen = subprocess.run([sys.executable, "-I", "first.py"], capture_output=True, text=True, check=True).stdout
    accuracy, chunks = re.search(r"([\d.]+)% at ([\d.]+) chunks\n$", screen).groups()
    assert float(accuracy) >= 98 and float(chunks) <= 2.1
    source = FIRST.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 200 and not re.search("(import|from) skim", source)


@pytest.mark.slow
def test_the_studys_reward_runs_in_a_notebook(capsys):
    code = study_block("objective=")
    exec(code, names := {})  # no __file__, no arguments and no terminal
    r1, own = names["results"].values()
    assert own["custom"] == {"objective": "my_objective"} and own["history"][-1] != r1["history"][-1]
    assert min(r1["agent"]["accuracy"], own["agent"]["accuracy"]) > 0.8


def test_help_and_the_reference_give_each_flag_the_default_that_it_has(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        skim.main(["--help"])
    entries = re.findall(
        r"  --([a-z-]+).*?\s\s+(\S.*) \(default: (.*)\)", re.sub(r"\n {8,}", "  ", capsys.readouterr().out)
    )
    assert [name.replace("-", "_") for name, _, _ in entries] == [setting.name for setting in fields(Config)]
    reference = (HERE / "docs" / "reference.md").read_text(encoding="utf-8")
    for (name, meaning, default), setting in zip(entries, fields(Config)):
        [row] = re.findall(rf"^\| [^|]*`--{name}`[^|]*\|([^|]*)\|", reference, re.MULTILINE)
        assert len(meaning.split()) >= 3
        if setting.default is not None:
            assert default == str(setting.default)
            assert row.strip(" `") == {"False": "off", "1.0": "1"}.get(default, default)
    shown = {name.replace("-", "_"): default for name, _, default in entries}
    for dataset in "toy", "agnews", "imdb", "file":
        settings = asdict(Config(dataset=dataset, extractor="distilbert").resolved())
        for name in "alpha", "train_size", "test_size":
            assert f"{dataset} {settings[name]}" in shown[name].split(", ")


def test_every_public_name_of_the_reference_exists_and_has_a_docstring():
    table = (HERE / "docs" / "reference.md").read_text(encoding="utf-8").split("### Public names")[1]
    public = re.findall(r"`(\w+)[`(]", " ".join(re.findall(r"^\| ([^|]*)\|", table, re.MULTILINE)))
    assert len(public) > 30 and [name for name in public if not hasattr(skim, name)] == []
    assert set(skim.extras().__all__) <= set(public)  # which are forwarded
    defined = [value for name in public if inspect.isfunction(value := getattr(skim, name)) or inspect.isclass(value)]
    nodes = [ast.parse(inspect.getsource(value)).body[0] for value in defined]
    assert len(nodes) > 50 and [node.name for node in nodes if not ast.get_docstring(node)] == []


@pytest.mark.slow
def test_the_tutorials_code_runs_and_prints_the_numbers_that_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(HERE)
    code = "".join(re.findall(r"```python\n(.*?)```", Path("docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    shown = " ".join(re.findall(r"^#.*", code, re.MULTILINE))
    printed, shown = ([*map(float, re.findall(r"-?\d+\.?\d*", text))] for text in (capsys.readouterr().out, shown))
    assert len(shown) > 30 and printed == pytest.approx(shown, abs=0.002)


@pytest.mark.slow
def test_the_study_chooses_the_low_price_and_loads_with_its_environment():
    code = study_block("branch(")
    exec(code, names := {})
    assert names["agent"].config.alpha == 0.1 and names["best"].result["custom"] == {"environment": "NoRereads"}
    assert names["best"].result["agent"]["behaviour"]["rereads"] == 0


@pytest.mark.slow
def test_stable_baselines_ppo_learns_the_toys_jump():
    exec(study_block("PPO"), names := {})
    env, model, lengths = names["env"], names["model"], []
    for _ in range(200):
        (state, _), steps, is_over = env.reset(), 0, False
        while not is_over:
            state, _, is_over, _, info = env.step(model.predict(state, deterministic=True)[0])
            steps += 1
        lengths.append(steps if info["is_success"] else 6)
    assert sum(lengths) / 200 < 2.4  # reading in order takes 3


def test_the_docs_links_lead_somewhere():
    for page in [HERE / "README.md", *HERE.glob("docs/*.md"), *HERE.glob("exercises/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_notebook_is_made_from_the_tutorial_as_it_stands():
    notebook = runpy.run_path(str(HERE / "docs" / "make_notebook.py"))["notebook"]
    made = notebook((HERE / "docs" / "tutorial.md").read_text(encoding="utf-8"))
    assert json.loads((HERE / "docs" / "tutorial.ipynb").read_bytes()) == made
    kinds = [cell["cell_type"] for cell in notebook("A\n```python\n1\n```\n```sh\nls\n```\n![B](c.png)\n")["cells"]]
    assert kinds == ["code", "markdown", "code", "markdown", "code"]


@pytest.mark.slow
def test_the_notebook_runs_in_a_real_kernel_from_a_folder_above_the_project(tmp_path):
    import nbclient
    import nbformat

    project = tmp_path / "uploaded"
    shutil.copytree(HERE / "docs", project / "docs")
    shutil.copytree(HERE / "skim_extras", project / "skim_extras")
    shutil.copy(HERE / "skim.py", project)
    notebook = nbformat.read(HERE / "docs" / "tutorial.ipynb", as_version=4)
    nbformat.validate(notebook)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("A noise in the attic! ... fox" in output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
