"""The harder toy, the runs on real text, and the recording of results."""

import json
import math
import random
import runpy
import sys

import course
import datasets
import lab
import pytest
import torch
from support.comparisons import hard, news

import skim
from marker import curves
from marker.catalogue import COURSE, FILES, load

PUBLISHED = course.ROOT / "experiments" / "results"


def by_the_clues(text):
    """The path that follows a text's clues, and the animals that fit what it read."""
    words = text.lower().replace("!", "").replace(".", "").split()
    chunks = [set(words[start : start + 10]) for start in range(0, 60, 10)]
    places = {"kitchen": 1, "cellar": 2, "attic": 3, "barn": 4, "garden": 5}
    path = [0]
    while ahead := chunks[path[-1]] & set(places):
        path.append(places[ahead.pop()])
    read = set().union(*(chunks[chunk] for chunk in path))
    traits = {"cat": "tame quiet", "dog": "tame barking", "fox": "wild barking", "owl": "wild quiet"}
    assert len(words) == 60
    return path, {animal for animal in traits if animal in read or set(traits[animal].split()) <= read} or set(traits)


def test_following_the_clues_earns_the_stated_best_return():
    returns = []
    for story in hard.stories("validation"):
        path, animals = by_the_clues(story.text)
        assert story.animal in animals
        returns.append(-0.2 * len(path) - math.log(len(animals)))
    assert sum(returns) / len(returns) == pytest.approx(hard.best_return()) == pytest.approx(-0.7466, abs=1e-4)


def test_the_environment_allows_every_trail_and_no_one_chunk_of_it_names_the_animal():
    trails = [story for story in hard.stories("train") if story.kind == "trail"]
    paths = torch.tensor([by_the_clues(story.text)[0] + [skim.STOP] for story in trails])
    agent = hard.new_agent(0)
    texts = [example.tokens for example in skim.to_examples(agent, [(story.text, story.animal) for story in trails])]
    with torch.no_grad():
        assert skim.rollout(agent, texts, lambda policy, seen: paths[:, seen.step]).path.equal(paths[:, :3])
    animals = {}
    for story, text in zip(trails, texts):
        for place, chunk in enumerate(text.split(10)):
            animals.setdefault((place, *chunk.tolist()), set()).add(story.animal)
    assert min(map(len, animals.values())) == 2


@pytest.fixture
def tiny_hard(monkeypatch):
    full_loop = hard.loop
    small = {split: random.Random(0).sample(examples, 64) for split, examples in hard.data().items()}
    monkeypatch.setattr(hard, "data", lambda: small)
    monkeypatch.setattr(hard, "shared_reader", hard.new_agent)
    monkeypatch.setattr(hard, "loop", lambda agent, learn, **sizes: full_loop(agent, learn, 2, 8, 4))
    monkeypatch.setattr(hard, "POINTS", 2)
    monkeypatch.setattr(hard, "SEEDS", 1)


@pytest.mark.parametrize("number", [1, 6, 7])
def test_every_method_on_the_harder_toy_trains_and_is_shown(number, tiny_hard, capsys):
    methods = load(COURSE / FILES[number]).HARD
    hard.show(methods, first_seed=3)
    *_, first, second, _, last = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (first[0], second[0], last[:2]) == ("32", "64", ["seed", "3"])
    assert len(last[2:]) == len(methods) and all(float(cell) < -0.2 for cell in last[2:])


def run_assignment_5(monkeypatch, arguments):
    monkeypatch.setattr(sys, "argv", [FILES[5], *arguments.split()])
    runpy.run_path(str(COURSE / FILES[5]), run_name="__main__")


@pytest.mark.parametrize("arguments, lams", [("--hard", [0, 0.8, 1]), ("--hard --lam 0.25", [0.25])])
def test_assignment_5_tries_each_lam_with_a_critic_that_learns_and_one_that_doesnt(
    arguments, lams, tiny_hard, monkeypatch, capsys
):
    fit, runs = hard.fit, []

    def noted(agent, objective, critic, **sizes):
        before = torch.nn.utils.parameters_to_vector(critic.parameters())
        run = fit(agent, objective, critic, **sizes)
        runs.append(
            (objective.keywords["lam"], not before.equal(torch.nn.utils.parameters_to_vector(critic.parameters())))
        )
        return run

    monkeypatch.setattr(hard, "fit", noted)
    run_assignment_5(monkeypatch, arguments)
    assert runs == [(lam, learns) for learns in (True, False) for lam in lams]
    headers = [line.split()[2::2] for line in capsys.readouterr().out.splitlines() if line.startswith(" episodes")]
    assert headers == 2 * [list(map(str, lams))]


@pytest.mark.parametrize("arguments, lams", [("", [0.8]), ("--lam 0 0.5", [0, 0.5])])
def test_assignment_5_trains_on_the_toy_with_the_lams_that_are_given(arguments, lams, monkeypatch):
    used = []
    monkeypatch.setattr(lab, "reader", lab.new_agent)
    monkeypatch.setattr(
        lab, "fit", lambda agent, objective, critic: used.append(objective.keywords["lam"]) or (agent, [])
    )
    run_assignment_5(monkeypatch, arguments)
    assert used == lams


@pytest.mark.parametrize("lam", ["-0.1", "1.1", "nan", "half"])
def test_a_lam_that_is_not_from_0_to_1_is_refused(lam, monkeypatch):
    with pytest.raises(SystemExit, match="2"):
        run_assignment_5(monkeypatch, f"--lam={lam}")


@pytest.fixture
def tiny_news(tmp_path, monkeypatch):
    """A stand-in for AG News, in its layout."""
    labels = datasets.ClassLabel(names=lab.LABELS)
    for seed, split in enumerate(["train", "test"]):
        texts, animals = zip(*skim.toy(40, chunks=4, seed=seed))
        table = datasets.Dataset.from_dict({"text": texts, "label": [lab.LABELS.index(animal) for animal in animals]})
        table.cast_column("label", labels).to_parquet(tmp_path / "agnews" / f"{split}.parquet")
    monkeypatch.setenv("SKIM_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(news, "SETTINGS", dict(reader_epochs=1, epochs=1))


@pytest.mark.parametrize(
    "number, owner, function", [(1, None, "self_critical"), (3, None, "attention"), (7, "Gate", "forward")]
)
def test_a_run_on_the_news_uses_the_students_code_beside_skims(tiny_news, monkeypatch, capsys, number, owner, function):
    solution = load(COURSE / FILES[number])
    owner = getattr(solution, owner) if owner else solution
    real = getattr(owner, function)
    calls = []
    monkeypatch.setattr(owner, function, lambda *arguments: calls.append(function) or real(*arguments))
    reward = skim.reward_r1
    prices = []
    monkeypatch.setattr(skim, "reward_r1", lambda *arguments: prices.append(arguments[2]) or reward(*arguments))
    news.show(solution.NEWS, seed=0)
    *_, sizes, _, theirs, skims, _ = capsys.readouterr().out.splitlines()
    assert calls and (number != 1 or set(prices) == {skim.Config(dataset="agnews").resolved().alpha})
    assert sizes == "AG News: 32 training texts and 40 test texts"
    assert theirs.startswith(*solution.NEWS) and skims.startswith("skim's own")


def test_the_bonus_for_exploring_is_the_agents_own_and_fades():
    agent = lab.new_agent(0)
    agent.config.entropy = 3.0
    texts, labels = hard.as_batch(lab.data()["train"][:8])
    episodes = lab.play(agent, texts)
    halfway = lab.side_losses(agent, episodes, labels, elapsed=0.5)
    at_the_end = lab.side_losses(agent, episodes, labels, elapsed=1)
    bonus = episodes.bonuses.sum(1).mean().item()
    assert 0 < bonus < episodes.entropies.sum(1).mean().item()
    assert (at_the_end - halfway).item() == pytest.approx(1.5 * bonus, rel=1e-4)


def test_the_transformers_words_learn_at_the_rate_of_the_cnns():
    rows = skim.toy(8)
    texts, labels = zip(*rows)
    parts = load(COURSE / FILES[3]).for_news(texts)
    reader = skim.build_agent(texts, sorted(set(labels)), skim.Config(reader_epochs=1), **parts)
    words = reader.extractor.extractor.words.weight
    before = words.detach().clone()
    skim.train_reader(reader, dict.fromkeys(["train", "validation"], skim.to_examples(reader, rows)))
    # Adam's first step is its rate, and the running mean of the weights then follows 5/6 of the way.
    assert (words - before).abs().max().item() == pytest.approx(0.03 * 5 / 6, rel=0.01)


def test_the_transformer_for_the_news_starts_with_vectors_that_dont_saturate_the_memory():
    torch.manual_seed(0)
    extractor = load(COURSE / FILES[3]).for_news(["goal"])["extractor"].eval()
    words_that_agree = torch.ones(1, 20, dtype=torch.long)
    vector = extractor(words_that_agree, torch.tensor([20]))
    assert 0.5 < vector.std() < 1.5  # an LSTM's gates expect about 1


def test_a_run_on_the_news_without_the_data_says_what_it_needs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SKIM_DATA_DIR", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        news.show({}, seed=0)
    (line,) = capsys.readouterr().err.splitlines()
    assert "SKIM_DATA_DIR" in line


@pytest.mark.parametrize("study, file", [("toy", "coursework"), ("hard", "coursework_hard")])
def test_the_published_results_have_every_method_on_every_seed(study, file):
    seeds = {
        name: sorted(row["seed"] for row in rows) for name, rows in curves.read(PUBLISHED / f"{file}.json").items()
    }
    assert seeds == dict.fromkeys(curves.methods(study), list(range(hard.SEEDS)))


def test_curves_runs_only_what_is_missing(tmp_path, capsys):
    runs = curves.read(PUBLISHED / "coursework.json")
    runs["Q-learning"] = [row for row in runs["Q-learning"] if row["seed"] != 0]
    curves.write(runs, tmp_path / "curves.json")
    assert course.main(["curves", str(tmp_path / "curves.json")]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1
    after = json.loads((tmp_path / "curves.json").read_text(encoding="utf-8"))
    new = after["Q-learning"].pop()
    assert after == runs and new["seed"] == 0 and lab.reaches_mark(new["accuracy"], new["chunks"])
    assert [played for played, _, _ in new["curve"]] == [1024, 2048, 3072, 4096, 5120]


def test_curves_refuses_a_file_of_another_study_and_leaves_it_alone(tmp_path, capsys):
    path = tmp_path / "curves.json"
    path.write_bytes((PUBLISHED / "coursework.json").read_bytes())
    assert course.main(["curves", "--hard", str(path)]) == 2
    assert "another study" in capsys.readouterr().err
    assert path.read_bytes() == (PUBLISHED / "coursework.json").read_bytes()
