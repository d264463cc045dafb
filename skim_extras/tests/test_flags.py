"""Each flag does what it says, or is refused before any work."""

import copy
import pickle
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

import skim
import skim_extras.command
from skim import Config, SkimError
from skim_extras.settings import flag_of
from skim_extras.tests.helpers import SAVED_RUN, SMALL, command, refusal, small_rows, spy, write_rows


@pytest.mark.parametrize("flags, message", [
    ("--alpha -1", "--alpha must be from 0"), ("--alpha nan", "--alpha"), ("--gamma 1.5", "--gamma"),
    ("--chunk-size 0", "--chunk-size"), ("--train-size 0", "--train-size"), ("--test-size lots", "--test-size"),
    ("--finetune", "needs a pretrained"), ("--moves any --max-skip 2", "doesn't apply"),
    ("--reward r2 --alpha 1", "doesn't apply"), ("--text-column 2", "doesn't apply"),
    ("--load x --predict y --epochs 2", "doesn't apply"), ("--predict y", "goes together"),
    ("--dataset agnew", "agnews, imdb or toy"), ("--dataset imdb --data-dir nowhere", "--data-dir"),
    ("--extractor ./no/such/model", "can't load the model"), ("--out file/run", "choose another --out"),
    ("--device cuda", "--device cpu"), ("--explain", "doesn't apply"), ("--test-file y", "doesn't apply"),
    ("--finetune-size 5", "needs --finetune"), ("--finetune-size 0", "--finetune-size must be"),
    ("--extractor roberta --finetune --finetune-size all --train-size all", "--train-size under 20,000"),
    ("--watch y", "goes together"), ("--load x --watch y --explain", "doesn't apply"), ("--colour", "unknown flags"),
    ("--load x --watch y --predict y", "doesn't apply"),
    ("--load x", "goes together"), ("--load x --predict y --test-file y", "doesn't apply"),
])  # fmt: skip
def test_bad_input_exits_2_with_the_cause_before_any_training(flags, message, capsys, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr(skim, "fit", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert message in refusal(capsys, *flags.split())


@pytest.mark.parametrize("name, value", [("alpha", -1), ("moves", "back"), ("epochs", float("inf"))])
def test_a_setting_that_is_assigned_later_is_checked_too(name, value):
    config = Config()
    setattr(config, name, value)
    with pytest.raises(SkimError, match=name.replace("_", "-")):
        skim.Experiment(config)


@pytest.mark.parametrize("setting", [
    dict(cold_start="false"), dict(epochs=2.9), dict(finetune=2), dict(seed=True), dict(train_size=10.5), dict(out=[1]),
])  # fmt: skip
def test_a_value_that_would_change_its_meaning_is_refused(setting):
    with pytest.raises(SkimError, match=flag_of(*setting)):
        Config(**setting)


# For each flag of training: a value, and what the first update or the result then shows, where by default it doesn't.
EFFECTS = {
    "train_size": (40, lambda run: run["sizes"]["train"] == 40),
    "test_size": (5, lambda run: run["sizes"]["test"] == 5),
    "chunk_size": (24, lambda run: run["whole"]["chunks"] == 1),
    "max_tokens": (5, lambda run: run["whole"]["chunks"] == 2),
    "max_skip": (5, lambda run: run["network"].next_policy[-1].out_features == 6),
    "moves": ("any", lambda run: run["episodes"].path[:, 0].any()),
    "memory": ("none", lambda run: run["network"].memory.lstm is None),
    "reward": ("r2", lambda run: set(run["returns"].tolist()) == {-1, 1}),
    "alpha": (0.5, lambda run: is_priced(run, alpha=0.5)),
    "gamma": (0.7, lambda run: is_priced(run, gamma=0.7)),
    "baseline": ("none", lambda run: not run["has_baseline"]),
    "entropy": (3, lambda run: run["bonus"] == pytest.approx(3, abs=1e-3)),
    "cold_start": (True, lambda run: run["is_untrained"]),
    "reader_epochs": (3, lambda run: [row["stage"] for row in run["history"]].count("reader") == 3),
    "epochs": (2, lambda run: [row["stage"] for row in run["history"]].count("agent") == 2),
    "batch_size": (25, lambda run: run["widest"] == 25 * 4),
    "out": ("here", lambda run: Path("here/model.pt").exists()),
}


TESTED_ELSEWHERE = "dataset data_dir extractor finetune seed device precision load predict explain test_file".split()
TESTED_ELSEWHERE += ["finetune_size", "watch"]


def is_priced(run, alpha=0.03, gamma=1.0):
    rewards = skim.reward_r1(run["episodes"], run["labels"], alpha)
    return torch.allclose(run["returns"], skim.discounted_returns(rewards, gamma)[:, 0])


def watched_run(monkeypatch, **settings):
    """The result of the command line, with what happened in the first update of REINFORCE."""
    updates, usual = [], skim.agent_objective

    def objective(agent, texts, labels, elapsed):
        with skim.seeded(agent.config):  # so that both play the same episodes
            without_bonus, _, _ = usual(agent, texts, labels, 1.0)
        with skim.seeded(agent.config):
            loss, returns, episodes = usual(agent, texts, labels, elapsed)
        if agent.training:
            update = dict(network=copy.deepcopy(agent), episodes=episodes, labels=labels, returns=returns)
            update["bonus"] = ((without_bonus - loss) / episodes.bonuses.sum(1).mean()).item()
            update["has_baseline"] = torch.is_tensor(skim.baseline_for(agent, texts, episodes.cost))
            updates.append(update)
        return loss, returns, episodes

    with monkeypatch.context() as patch:
        patch.setattr(skim, "agent_objective", objective)
        runs, built = spy(patch, skim_extras.command, "run"), spy(patch, skim_extras.studies.experiment, "build_agent")
        for_flags = dict(dataset=write_rows("rows.csv", small_rows(84)), **SMALL) | settings
        command(*(flag_of(name) + f"={value}" * (value is not True) for name, value in for_flags.items()))
    [(_, result)], [(_, untrained)] = runs, built
    result["is_untrained"] = torch.equal(*(a.extractor.embedding.weight for a in (updates[0]["network"], untrained)))
    return result | updates[0] | dict(widest=max(len(update["labels"]) for update in updates))


@pytest.mark.slow
def test_every_flag_is_connected(monkeypatch):
    plain = watched_run(monkeypatch)
    assert [name for name, (_, shows) in EFFECTS.items() if shows(plain)] == []
    for name, (value, shows) in EFFECTS.items():
        run = watched_run(monkeypatch, **{name: value})
        assert shows(run) and run["config"][name] == value, name
    write_rows("odd.csv", [(label, text) for text, label in small_rows(84)], ("é", "body"), "utf-16")
    files = dict(text_column="body", label_column="é", encoding="utf-16")
    assert watched_run(monkeypatch, dataset="odd.csv", **files)["history"] == plain["history"]
    assert {*EFFECTS, *files, *TESTED_ELSEWHERE} == {setting.name for setting in fields(Config)}


def test_the_flags_of_loading_reach_load(monkeypatch, capsys):
    Path("x").touch()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no cuda" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--device", "cuda")
    assert "bfloat16 needs" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--precision", "bfloat16")
    assert "doesn't apply" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--extractor", "roberta")


def test_what_was_left_alone_follows_the_dataset_and_the_extractor_however_the_config_was_made():
    assigned, unpickled = Config(test_size=7), pickle.loads(pickle.dumps(Config(test_size=7)))
    assigned.dataset = unpickled.dataset = "agnews"
    for config in assigned, unpickled, replace(Config(test_size=7), dataset="agnews"):
        assert config.resolved() == Config(dataset="agnews", test_size=7).resolved()
        for extractor, expected in ("cnn", (0.05, "all", 7, 400)), ("distilbert", (0.08, 3000, 7, 400)):
            config.extractor = extractor
            found = config.resolved()
            assert (found.alpha, found.train_size, found.test_size, found.max_tokens) == expected


@pytest.mark.parametrize("work", ["run", "Experiment", "load_data"])
def test_the_scripts_own_settings_are_refused_by_name_where_a_config_is_needed(work):
    with pytest.raises(SkimError, match="takes a Config"):
        getattr(skim, work)(skim.Settings())


@pytest.mark.parametrize("kind", [skim.Settings, Config])
def test_help_lists_every_flag_once_in_its_group_with_its_default(kind, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("NO_COLOR", "1")
    with pytest.raises(SystemExit, match="0"):
        skim.parse_flags(kind, ["--help"])
    screen = capsys.readouterr().out
    _, *parts = re.split(r"^([a-z-]+):$", screen, flags=re.MULTILINE)
    groups = {
        title: " ".join(re.findall(r"^  --(\S+)", text, re.MULTILINE)) for title, text in zip(parts[::2], parts[1::2])
    }
    expected = {
        "options": "",
        "data": "dataset data-dir train-size test-size",
        "environment": "chunk-size max-tokens max-skip moves",
        "agent": "extractor memory",
        "training": "reward alpha gamma baseline entropy cold-start reader-epochs epochs batch-size",
        "running": "seed device",
    }
    if kind is Config:
        expected["running"] += " precision out"
        expected["files"] = "text-column label-column encoding load predict explain watch test-file"
        expected["fine-tuning"] = "finetune finetune-size"
    assert groups == expected and screen.count("(default: ") == len(fields(kind))
    assert "(default: toy 0.2, agnews " in screen and "tokens read at a time (default: 20)" in screen
