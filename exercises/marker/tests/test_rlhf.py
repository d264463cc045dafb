"""Assignment 12: its solution against values worked out elsewhere, its GPT against GPT-2, its data, and its marking."""

import copy
import inspect
import itertools
import json
import math
from types import SimpleNamespace

import pytest
import torch
from support import hub, systems
from support.corpora import reviews
from support.measures import continuations
from support.rlhf import pretrained, reward_model, tasks
from support.rlhf.gpt import END, GPT, PAD, Shape
from support.rlhf.vocabulary import Vocabulary

import skim
from marker.catalogue import COURSE, FILES, checks_for, load
from marker.exact import gradient
from marker.tests.helpers import changed, problems, solution, submit

a12 = load(COURSE / FILES[12])
BRIEFLY = "PLANS.update((name, plan._replace(batches=2, prompts=8)) for name, plan in PLANS.items())\n"
close = torch.testing.assert_close

# ---- The solution --------------------------------------------------------------------------------


def test_log_probabilities_and_rewards_by_hand():
    tokens = torch.tensor([[3, 2, 2, END], [3, 2, END, PAD], [3, 2, 2, 2]])
    chances = torch.tensor([[0, 0.1, 0.1, 0.8], [0, 0.25, 0.5, 0.25], [0, 0.2, 0.4, 0.4], [0, 0.3, 0.3, 0.4]])
    log_probs = a12.continuation_log_probs(7 + chances.log().expand(3, 4, 4), tokens, 2)
    close(log_probs.exp(), torch.tensor([[0.5, 0.2], [0.25, 1], [0.5, 0.4]]))
    reference = log_probs - torch.tensor([[1, -2], [4, 0], [0, 6]])
    batch = a12.Batch(tokens, 2, 3, torch.tensor([10.0, 20, 30]), log_probs, reference)
    close(a12.penalised_rewards(log_probs, batch, 0.5), torch.tensor([[-0.5, 11], [18, 0], [0, 27]]))


def test_rloo_has_on_average_the_gradient_of_the_reward_less_the_kl():
    torch.manual_seed(0)
    texts = torch.tensor([[2, END, PAD], [2, 2, END], [2, 2, 2]])  # all that a policy with one word can write
    scores = torch.tensor([0.0, 2, -1])
    weights = torch.randn(3, 2, requires_grad=True)

    def logits_of(weights):
        return torch.nn.functional.pad(weights, (1, 0), value=skim.NEVER).expand(3, 3, 3)

    log_probs = a12.continuation_log_probs(logits_of(weights), texts, 1)
    reference = a12.continuation_log_probs(logits_of(torch.randn(3, 2)), texts, 1)
    chances = log_probs.sum(1).exp()
    objective = chances @ (scores - 0.6 * (log_probs - reference).sum(1))
    mean_loss = 0
    for rows in map(list, itertools.product(range(3), repeat=3)):
        batch = a12.Batch(texts[rows], 1, 3, scores[rows], log_probs.detach()[rows], reference[rows])
        mean_loss += chances.detach()[rows].prod() * a12.rloo_loss(logits_of(weights), batch, 0.6)
    assert gradient(objective, weights).norm() > 0.05
    close(gradient(mean_loss, weights), -gradient(objective, weights))


def test_grpos_parts_by_hand():
    scores = torch.tensor([0.1, 0.1, 0.9, 0.9, 0.98, 0.98, 0.99, 0.99, 5, 5, 5, 5])
    expected = torch.tensor([[0.866], [0.851], [0]]) * torch.tensor([-1, -1, 1, 1])
    close(a12.group_advantages(scores, 4), expected.flatten(), atol=1e-3, rtol=0)
    log_ratios = torch.tensor([[2, 0.5, 1.1]] * 2).log()
    gains = a12.clipped_gains(log_ratios - 3, torch.full((2, 3), -3.0), torch.tensor([1, -2]), 0.25)
    close(gains, torch.tensor([[1.25, 0.5, 1.1], [-4, -1.5, -2.2]]))


def test_the_kl_estimate_is_on_average_the_kl():
    policy, reference = torch.tensor([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]])
    close(policy @ a12.kl_estimates(policy.log(), reference.log()), policy @ (policy / reference).log())


def test_grpos_loss_by_hand():
    tokens = torch.tensor([[2, 2, END], [2, END, PAD]])
    logits = torch.tensor([skim.NEVER, 0, 0]).expand(2, 3, 3)  # so π is 1/2 for each token
    old = torch.tensor([[0.25, 0.5], [0.5, 1]]).log()
    reference = torch.tensor([[0.5, 1], [0.5, 1]]).log()
    batch = a12.Batch(tokens, 1, 2, torch.tensor([1.0, 0]), old, reference)
    advantage = 0.5**0.5
    first = (-1.2 * advantage + 0.3 * (1 - math.log(2)) - advantage) / 2
    assert a12.grpo_loss(logits, batch, 0.3, 0.2).item() == pytest.approx((first + advantage) / 2, abs=1e-4)


# ---- The policy ----------------------------------------------------------------------------------

WORDS = [" the", " film", " movie", " was", " good", " bad", " this", " very", "."]


class Tokenizer:
    """A word of WORDS is one token, from row 5 on. Any other word is two."""

    def __call__(self, pieces):
        return SimpleNamespace(input_ids=[[5 + WORDS.index(piece)] if piece in WORDS else [0, 1] for piece in pieces])

    def encode(self, text):
        return [3]


@pytest.fixture
def gpt2(monkeypatch):
    """A tiny GPT-2 from transformers, with random weights, in place of the hub's."""
    import transformers as hf

    torch.manual_seed(0)
    sizes = dict(vocab_size=20, n_positions=30, n_embd=16, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0)
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)).eval()
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    monkeypatch.setattr(hub, "distilgpt2", lambda: SimpleNamespace(model=model, tokenizer=Tokenizer()))
    return model


def test_our_gpt_gives_gpt_2s_logits_for_the_tokens_that_it_keeps(gpt2):
    model, vocabulary = pretrained.distilgpt2([" was", " unknown", " the", " film", " good"], tokens=5, longest=4)
    assert vocabulary.pieces[END + 1 :] == [" was", " the", " film"]
    ours = model(model.read(vocabulary.encode(["the film was the"])))
    close(ours[:, :, END:], gpt2(torch.tensor([[5, 6, 8, 5]])).logits[:, :, [3, 8, 5, 6]])


def test_bfloat16_changes_the_policy_a_little_and_leaves_what_learns_in_float32(gpt2):
    model, vocabulary = pretrained.distilgpt2(WORDS, tokens=11, longest=4)
    tokens = vocabulary.encode(["the film was good"])
    exact = model(model.read(tokens)).softmax(2)
    model.only_the_top_learns().use_bfloat16()
    assert 0 < (model(model.read(tokens)).softmax(2) - exact).abs().max() < 0.02
    assert {weights.dtype for weights in model.parameters() if weights.requires_grad} == {torch.float32}


def test_writing_a_token_at_a_time_agrees_with_reading_the_whole_text():
    torch.manual_seed(0)
    model = GPT(Shape(tokens=5, longest=7, width=8, heads=2, blocks=3))
    tokens, states, log_probs = model.write(torch.tensor([[2, 3], [4, 2]]), group=20)
    assert tokens[:, :2].tolist() == [[2, 3]] * 20 + [[4, 2]] * 20
    assert torch.equal(tokens[:, 1:] == PAD, tokens[:, :-1] <= END) and 0 < (tokens[:, -1] == PAD).sum() < 40
    for logits in model(states), model(model.read(tokens)):
        close(a12.continuation_log_probs(logits, tokens, 2), log_probs)


def test_training_moves_only_the_top_block_of_a_copy():
    task = tasks.toy(tasks.untrained_toy_model())
    before = copy.deepcopy(task.reference.state_dict())
    for name, model in a12.train(task, a12.PLANS["toy"]._replace(batches=2), seed=0).items():
        moved = {key.split(".")[0] for key, values in model.state_dict().items() if not values.equal(before[key])}
        assert moved == (set() if name == "reference" else {"top"})


# ---- The texts and the measures ------------------------------------------------------------------


def test_the_toys_reward_can_be_gamed_and_its_judge_cannot():
    endings = ["great.", "dull and slow.", "great and dull.", "great great great", "fine and " * 5 + "fine."]
    texts = [f"so the plot was {ending}" for ending in endings]
    assert reviews.toy_reward(texts) == [1, -2, 0, 3, 6]
    assert reviews.toy_judge(texts) == [True, False, False, False, False]


def test_an_opening_is_on_topic_in_known_words_and_in_one_split_only():
    texts = dict(
        train=["this film was good", "this film was bad", "this was very good", "this odd film was bad", "the film"],
        validation=["this film was very bad", "the movie was bad"],
        test=["the movie was good", "the film. Good"],
    )
    splits = {split: [(text, "pos") for text in rows] for split, rows in texts.items()}
    found = reviews.openings(splits, Vocabulary(WORDS), 3)
    assert found == dict(train=["this film was"], validation=["the movie was"], test=["the film."])
    with pytest.raises(skim.SkimError, match="test split"):
        reviews.openings(splits | dict(test=splits["train"]), Vocabulary(WORDS), 3)


def test_the_vocabulary_has_whole_words_that_suit_a_classroom_from_the_commonest_down():
    assert reviews.wanted_pieces([("It's crap, crap <br /> of 1999, a Drug", "neg")]) == [",", " It", "'s", " of", " a"]


def test_variety_counts_pairs_of_words_and_neither_end_nor_padding():
    assert continuations.distinct(torch.tensor([[2, 3, 2, 3], [3, 4, END, PAD]])) == 3 / 4


def test_the_kl_is_that_of_the_continuation_alone():
    class Fixed:
        """It writes the word 2 and then END, after an opening of two tokens."""

        def __init__(self, chances):
            self.logits = torch.tensor(chances).log().expand(1, 5, -1)

        def __call__(self, states):
            return self.logits

        def write(self, prompts, group):
            return torch.tensor([[2, 2, 2, END, PAD]]), None, None

    task = SimpleNamespace(
        reference=Fixed([0.25, 0.75]), vocabulary=Vocabulary(WORDS), tries=1, reward_model=lambda _: [0]
    )
    _, figures = continuations.sample(Fixed([0.5, 0.5]), task, ["the the"])
    assert figures["kl"] == pytest.approx(2 * (0.5 * math.log(2) + 0.5 * math.log(2 / 3)))


def test_the_samples_are_each_systems_first_for_the_first_everyday_openings(monkeypatch):
    monkeypatch.setattr(continuations, "EVERYDAY", 3)
    monkeypatch.setattr(continuations, "SHOWN", 2)
    openings = ["the film", "film was", "the movie", "the the"]
    shown = continuations.shown(openings, dict(ours=list("abcdefgh")), Vocabulary(WORDS))
    assert shown == [dict(opening="the film", ours="a"), dict(opening="the movie", ours="e")]


# ---- Whole runs ----------------------------------------------------------------------------------


def made_up_reviews():
    """Each split has openings of its own, and a review's label is its last word's."""
    starts = list(map(" ".join, itertools.product(["this", "the"], ["film was"], ["very", "the"], ["the", "very"])))
    verdicts = [("good.", "pos"), ("bad.", "neg")]
    shares = dict(train=30 * starts[:4], validation=10 * starts[4:6], test=starts[6:])
    return {split: [(f"{s} {end}", label) for s in rows for end, label in verdicts] for split, rows in shares.items()}


def test_the_reward_is_a_skim_agents_probability_of_praise():
    model = reward_model.RewardModel(made_up_reviews(), seed=0)
    praise, blame = model(["this film was very very good.", "this film was very very bad."])
    assert isinstance(model.agent, skim.Agent) and 0 <= blame < 0.2 and 0.8 < praise <= 1
    assert model(["zzz qqq", ""]) == [0.5, 0.5]  # it knows no word of these


def test_a_run_on_imdb_reports_every_system_and_asks_the_judge_only_about_the_test(tmp_path, monkeypatch, gpt2):
    judged, rewarded = [], []

    class Counting:
        figures = {}

        def __call__(self, texts):
            rewarded.extend(texts)
            return [float(text.count("good")) for text in texts]

    def judge(texts):
        judged.extend(texts)
        return [True, False, False, False] * (len(texts) // 4)

    monkeypatch.setattr(reviews, "imdb_splits", made_up_reviews)
    monkeypatch.setattr(tasks, "Judge", lambda precision: judge)
    monkeypatch.setattr(tasks, "RewardModel", lambda splits, seed: Counting())
    module = load(submit(tmp_path, 12, solution(12) + BRIEFLY))
    systems.main(module.experiment, "imdb", ["--dataset", "imdb", "--seed", "1", "--out", str(tmp_path / "out")])
    figures = json.loads((tmp_path / "out" / "result.json").read_text(encoding="utf-8"))["systems"]
    assert list(figures) == ["reference", "no_kl", "rloo", "grpo"]
    assert all(row.keys() >= {"reward", "kl", "distinct"} and row["positive"] == 0.25 for row in figures.values())
    assert all(text.startswith("the film was the") for text in judged) and rewarded[-len(judged) :] == judged
    assert not any(text.startswith("the film was the") for text in rewarded[: -len(judged)])
    samples = (tmp_path / "out" / "samples.txt").read_text(encoding="utf-8")
    assert all(f"\n{name:<11}the film was the" in samples for name in figures)


def test_without_a_copy_of_imdb_a_run_gets_one_line_and_status_2(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SKIM_DATA_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        systems.main(a12.experiment, "imdb", ["--dataset", "imdb"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "SKIM_DATA_DIR" in line and "--data-dir" not in line and list((tmp_path / "runs").iterdir()) == []


@pytest.fixture(scope="module")
def trained():
    systems.set_seed(0)
    return a12.train(tasks.toy(tasks.pretrained_toy_model(0)), a12.PLANS["toy"], 0)


def test_with_no_penalty_the_policy_earns_most_and_fails_the_judge(trained):
    task = tasks.toy(trained["reference"])
    reference, no_kl, rloo, _ = (
        continuations.measure(model, task, task.openings["test"], 0)[1] for model in trained.values()
    )
    assert reference["kl"] == pytest.approx(0, abs=1e-4) and reference["positive"] == pytest.approx(0.5, abs=0.06)
    assert no_kl["reward"] > 3 * rloo["reward"] and no_kl["kl"] > 10 * rloo["kl"] and no_kl["positive"] < 0.1


# ---- Marking -------------------------------------------------------------------------------------


@pytest.mark.parametrize("stage", ["rloo", "grpo"])
@pytest.mark.parametrize("other", ["reference", "no_kl"])
def test_a_policy_that_has_not_moved_or_that_games_the_reward_misses_the_mark(trained, stage, other):
    networks = trained | {"pretraining": trained["reference"], stage: trained[other]}
    assert checks_for(12)[-1].miss(a12, networks, 5).startswith(f"expected {stage} to be")


def twelfth(own):
    def continuation_log_probs(logits, tokens, start):
        losses = torch.nn.functional.cross_entropy(logits[:, :-1].mT, tokens[:, 1:], ignore_index=0, reduction="none")
        return -losses[:, start - 1 :]

    def penalised_rewards(log_probs, batch, beta):
        rewards = beta * (batch.reference_log_probs - log_probs.data)
        for row, length in enumerate(batch.mask.sum(1)):
            rewards[row, length - 1] += batch.scores[row]
        return rewards

    def rloo_loss(logits, batch, beta):
        log_probs = own.continuation_log_probs(logits, batch.tokens, batch.start)
        returns = own.penalised_rewards(log_probs, batch, beta).sum(1).view(-1, batch.group)
        others = (returns.sum(1, keepdim=True) - returns) / (batch.group - 1)
        return ((others - returns).flatten() * log_probs.sum(1)).mean()

    def group_advantages(scores, group):
        return torch.cat([(part - part.mean()) / (part.var().sqrt() + own.TINY) for part in scores.split(group)])

    def clipped_gains(log_probs, old_log_probs, advantages, clip):
        ratios, advantages = log_probs.exp() / old_log_probs.exp(), advantages.unsqueeze(1)
        return advantages * torch.where(advantages > 0, ratios.clamp(max=1 + clip), ratios.clamp(min=1 - clip))

    def kl_estimates(log_probs, reference_log_probs):
        q = reference_log_probs.exp() / log_probs.exp()
        return q - q.log() - 1

    def grpo_loss(logits, batch, beta, clip):
        log_probs = own.continuation_log_probs(logits, batch.tokens, batch.start)
        gains = own.clipped_gains(log_probs, batch.old_log_probs, own.group_advantages(batch.scores, batch.group), clip)
        losses = beta * own.kl_estimates(log_probs, batch.reference_log_probs) - gains
        return sum(row[chosen].mean() for row, chosen in zip(losses, batch.mask)) / len(losses)

    rloo = continuation_log_probs, penalised_rewards, rloo_loss
    return *rloo, group_advantages, clipped_gains, kl_estimates, grpo_loss


def test_answers_written_in_another_way_pass_the_exact_checks_and_are_seen_to_train(tmp_path, barely_pretrained):
    replace = "import sys\nglobals().update((f.__name__, f) for f in twelfth(sys.modules[__name__]))\n"
    path = submit(tmp_path, 12, solution(12) + inspect.getsource(twelfth) + replace + BRIEFLY)
    assert {name: problem for name, problem in problems(path, 12).items() if problem} == {}
    checks_for(12)[-1].run(load(path), seed=0)  # raises Failure


CHEATS = [  # a piece of the solution, what takes its place, and what the learning check says
    ("partial(grpo_loss, beta=plan.grpo_beta, clip=plan.clip)", "partial(rloo_loss, beta=1)", "your group_advantages"),
    ("partial(rloo_loss, beta=plan.rloo_beta)", "partial(grpo_loss, beta=0.6, clip=0.2)", "your penalised_rewards"),
    ("copy.deepcopy(task.reference)", "GPT(task.reference.shape)", "where 'pretraining' ended"),
    ('if __name__ == "__main__":', "measure = lambda *given: ([], dict(positive=1, kl=0))\nif 0:", "rloo to be"),
]


@pytest.mark.parametrize("honest, cheating, words", CHEATS)
def test_training_that_is_not_the_students_own_loses_the_mark(tmp_path, barely_pretrained, honest, cheating, words):
    path = submit(tmp_path, 12, changed(solution(12), honest, cheating) + BRIEFLY)
    (problem,) = problems(path, 12, "learning").values()
    assert words in problem
