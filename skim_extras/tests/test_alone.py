"""skim.py works alone, and one door leads from it to skim_extras."""

import itertools
import os
import re
import shutil
import subprocess
import sys

import pytest
from torch.testing import assert_close

import skim
from skim_extras import public
from skim_extras.studies import experiment
from skim_extras.tests.helpers import HERE, QUICK, command, result_in, spy


def alone(*flags):
    """Runs a copy of the script, from which an installed package is hidden too."""
    shutil.copy(HERE / "skim.py", ".")
    program = "import runpy, sys; sys.modules['skim_extras'] = None; runpy.run_path('skim.py', run_name='__main__')"
    return subprocess.run([sys.executable, "-c", program, *flags], capture_output=True, text=True)


@pytest.mark.slow
def test_copied_out_alone_it_trains_tests_and_prints_what_it_does_beside_the_package(capsys):
    ended = alone(*QUICK)
    assert ended.returncode == 0 and os.listdir() == ["skim.py"]
    assert re.match(r"Agent .* accuracy.*\n .* chunks and .*\nWhole text .*\nPaths .*\nBehaviour ", ended.stdout)
    command(*QUICK)
    assert ended.stdout in capsys.readouterr().out


@pytest.mark.parametrize("extractor", [
    "cnn", "distilbert", pytest.param("roberta", marks=pytest.mark.slow),
    pytest.param("no pooler", marks=pytest.mark.slow),
])  # fmt: skip
@pytest.mark.usefixtures("few_validation_texts")
def test_alone_it_trains_the_same_weights_and_prints_the_same_figures(encoders, extractor, monkeypatch, capsys):
    if extractor == "no pooler":  # as the real RoBERTa has none
        _, model = skim.load_model(shutil.copytree(encoders["roberta"], "model"), add_pooling_layer=False)
        model.save_pretrained("model")
    settings = dict(extractor=encoders.get(extractor, "model"), train_size=64, test_size=20, reader_epochs=1, epochs=1)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "skim_extras", None)
        agent = skim.train_and_test(skim.Settings(**settings, device="cpu"))
    printed, saves = capsys.readouterr().out, spy(monkeypatch, experiment, "save")
    assert set(os.listdir()) <= {"model"}
    skim.run(skim.Config(**settings, device="cpu", precision="float32"))
    weights = {name: value for name, value in agent.state_dict().items() if ".pooler." not in name}
    assert_close(saves[0][0][0].state_dict(), weights, rtol=0, atol=0)
    assert "accuracy" in printed and printed in capsys.readouterr().out


STEPS = "load_benchmark take_subsets new_extractor tokenised train_reader train_agent run_test report".split()


@pytest.mark.usefixtures("few_validation_texts")
def test_a_run_beside_the_package_takes_the_scripts_own_steps_in_the_scripts_order(encoders, monkeypatch):
    def noting(name, step):
        return lambda *arguments: taken.append(name) or step(*arguments)

    def steps_of(work, *arguments):
        taken.clear()
        work(*arguments)
        return [name for name, _ in itertools.groupby(taken)]

    taken, small = [], dict(train_size=20, test_size=5, reader_epochs=1, epochs=1, device="cpu")
    for name in *STEPS, "prepare_encoder":
        monkeypatch.setattr(skim, name, noting(name, vars(skim)[name]))
    assert steps_of(skim.train_and_test, skim.Settings(**small)) == steps_of(skim.run, skim.Config(**small)) == STEPS
    with_encoder = steps_of(skim.run, skim.Config(**small, extractor=encoders["distilbert"]))
    assert with_encoder[-6:] == ["tokenised", "prepare_encoder", *STEPS[-4:]]


@pytest.mark.parametrize("flags", ["--out run", "--test-file a.csv", "--finetune", "--load run --predict a.csv"])
def test_alone_a_flag_that_needs_skim_extras_says_so(flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "skim_extras", None)
    with pytest.raises(skim.SkimError, match=f"unknown flags, {flags}: .* need skim_extras/ beside skim.py"):
        skim.parse_flags(skim.Settings, flags.split())


@pytest.mark.slow
def test_alone_a_mistake_exits_with_2_and_one_line_before_any_work():
    ended = alone("--dataset", "imdb", "--data-dir", "nowhere")
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 2 and re.match("skim: can't load nowhere .*--data-dir", line) and not ended.stdout


def test_alone_a_name_of_the_packages_says_what_is_missing(monkeypatch):
    agent = skim.Agent(skim.WordCNN([]), None, ["a", "b"], skim.Settings(device="cpu"))
    monkeypatch.setitem(sys.modules, "skim_extras", None)
    monkeypatch.setattr(skim, "extras", skim.extras.__wrapped__)  # which hasn't found it before
    with pytest.raises(AttributeError, match="no 'run'.*put skim_extras/ beside it"):
        skim.run  # noqa: B018
    with pytest.raises(skim.SkimError, match="needs skim_extras: put that folder beside skim.py"):
        agent.predict(["a text"])


def test_only_the_listed_names_are_forwarded_so_that_patching_another_fails(monkeypatch):
    assert {"run", "load", "Config", "Experiment"} <= set(public.__all__) and not vars(skim).keys() & public.__all__
    for name in public.__all__:
        assert getattr(skim, name) is getattr(public, name)
    for name in "predictions", "claim_folder", "read_whole", "share_out", "Run", "__all__":
        with pytest.raises(AttributeError):
            monkeypatch.setattr(skim, name, None)


@pytest.mark.slow
def test_the_scripts_own_tests_need_nothing_else():
    for name in "skim.py", "test_skim.py":
        shutil.copy(HERE / name, ".")
    program = "import pytest, sys; sys.modules['skim_extras'] = None; sys.exit(pytest.main(['-k', 'not agent_learns']))"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.slow
def test_as_a_script_it_is_not_imported_again_so_the_packages_errors_are_its_own():
    ended = subprocess.run([sys.executable, HERE / "skim.py", "--dataset", "nothing.csv"], capture_output=True)
    assert ended.returncode == 2 and len(ended.stderr.splitlines()) == 1 and b"nothing.csv" in ended.stderr


@pytest.mark.slow
def test_it_trains_without_numpy_as_in_a_notebook_that_installed_only_torch():
    program = "import sys; sys.modules['numpy'] = None; import skim; skim.main(); skim.load('runs/toy-1').explain('a')"
    subprocess.run([sys.executable, "-c", program, *QUICK], env=os.environ | {"PYTHONPATH": str(HERE)}, check=True)
    assert result_in("runs/toy-1")["agent"]["chunks"] >= 1
