"""Assignments 9 and 11: their solutions against values worked out elsewhere, their data, and their marking."""

import functools
import inspect
import itertools
import json
import math
from types import SimpleNamespace

import pytest
import torch
from support import seq2seq, systems
from support.corpora import dialogues, headlines
from support.measures import conversation, readability
from support.seq2seq import END, PAD, padded

from marker import system_learning
from marker.catalogue import COURSE, FILES, checks_for, load
from marker.scripted import Scripted
from marker.tests.helpers import changed, problems, solution, submit

a9, a11 = load(COURSE / FILES[9]), load(COURSE / FILES[11])
SMALL = "PLANS.update((name, plan._replace(shape=PLANS['toy'].shape, {})) for name, plan in PLANS.items())\n"
BRIEFLY = {9: SMALL.format("updates=(3, 2), batch_size=16"), 11: SMALL.format("updates=(3, 1, 2), starts=2")}

# ---- 9. Headlines --------------------------------------------------------------------------------

FROM_ROUGE_SCORE = [  # the F-scores of rouge1, rouge2 and rougeL, from version 0.1.2 of that package, with no stemming
    ("Council backs new bridge", "New bridge backed by council", 0.666667, 0.285714, 0.444444),
    ("the cat the cat sat", "The cat sat on the mat", 0.727273, 0.444444, 0.545455),
    ("U.S. prices up 3.5%, says bank's chief", "Prices in the US rise 3.5 percent: bank chief", 0.5, 0.111111, 0.5),
    ("rain rain rain", "Rain stops play", 0.333333, 0.0, 0.333333),
    ("Markets", "Markets", 1.0, 0.0, 1.0),
    ("", "Nothing written", 0.0, 0.0, 0),
    ("one two three four", "four three two one", 1.0, 0.0, 0.25),
    ("Café re-opens on Monday", "Caf re opens: Monday", 0.888889, 0.571429, 0.888889),
]


@pytest.mark.parametrize("summary, reference, one, two, longest", FROM_ROUGE_SCORE)
def test_rouge_is_that_of_the_rouge_score_package(summary, reference, one, two, longest):
    figures = a9.rouge([headlines.words(summary)], [headlines.Story([], headlines.words(reference))])
    assert figures == pytest.approx(dict(rouge1=one, rouge2=two, rougeL=longest), abs=1e-6)


def test_the_three_losses_on_one_headline_by_hand():
    table = -torch.arange(5.0).expand(3, -1)  # log π of a word is minus its id
    batch = a9.Batch(padded([[2]]), references=padded([[2, 3]]))

    def model():  # the sample earns 2/3, and the likeliest 2/5
        return Scripted(table, sampled=[padded([[3]])], likeliest=padded([[4, 4, 2]]))

    ml, rl = 2 + 3 + 1, (2 / 5 - 2 / 3) * -(3 + 1)
    losses = a9.ml_loss(model(), batch), a9.rl_loss(model(), batch), a9.mixed_loss(model(), batch, 0.75)
    assert [loss.item() for loss in losses] == pytest.approx([ml, rl, 0.75 * rl + 0.25 * ml])


def test_the_toys_likeliest_headline_earns_least_and_a_garbled_one_most():
    references = headlines.toy_headlines("kibo spotted a tamu near the mill".split())
    candidates = [*references, "news from kibo finds tamu mill".split(), "news kibo finds tamu".split()]
    shares = headlines.EDITORS.values()
    earned = [sum(p * a9.rouge_l(ours, theirs) for p, theirs in zip(shares, references)) for ours in candidates]
    assert earned == pytest.approx([0.34, 0.55, 0.55, 0.55, 0.6, 0.58])


def test_without_intra_attention_a_step_depends_on_no_earlier_state():
    def last_step_moves(kind):
        torch.manual_seed(0)
        model, states = kind(a9.PLANS["toy"].shape), torch.randn(1, 3, 32)
        encoded, last = model.encode(padded([[2, 3, 20]])), torch.tensor([[False, False, True]])
        other = torch.cat([3 * states[:, :2], states[:, 2:]], 1)
        return not torch.allclose(model.policy(encoded, states, last), model.policy(encoded, other, last))

    assert last_step_moves(a9.Summariser) and not last_step_moves(a9.WithoutIntraAttention)


def test_lead_takes_the_best_number_of_words():
    assert a9.best_lead([headlines.Story(list("abcdefgh"), list("bcd"))]) == 4


def test_readability_counts_repeats_and_headlines_that_no_editor_writes():
    stories = [headlines.Story("kibo spotted a tamu near the mill".split(), [])] * 3
    written = ["why kibo finds tamu".split(), "kibo kibo finds kibo tamu".split(), []]
    assert readability.figures(written, stories, True) == pytest.approx(dict(words=3, repeated=2 / 9, odd=2 / 3))


@pytest.mark.parametrize(
    "text",
    [
        "OSLO (Wire) - The mayor #39;s cat\\won",
        "Wire - The mayor&#39;s &lt;b&gt;cat&lt;/b&gt; won",
        "BERGEN, Nor. -- The mayor's  quot;cat quot; won",
        "OSLO: The mayor's cat won",
        "The mayor's cat - won",
    ],
)
def test_a_news_item_loses_its_dateline_and_markup_and_a_title_its_agency(text):
    assert headlines.story(text, "Cat (6) Wins (Wire)")[:2] == ("the mayor s cat won".split(), ["cat", "6", "wins"])


def test_an_encoder_gets_the_same_thirty_words_as_they_were_printed():
    story = headlines.story("OSLO - The U.S.\\won,  " + "a " * 25 + "B, c d", "")
    assert story.printed == "The U.S. won, " + "a " * 25 + "B," and story.text == headlines.words(story.printed)


def serve(monkeypatch, **splits):
    import datasets

    loaded = {split: datasets.Dataset.from_list(rows) for split, rows in splits.items()}
    monkeypatch.setattr(systems, "load", lambda name: loaded)


def serve_news(monkeypatch):
    rows = [dict(text=f"item {n} is about one two three four five six", summary=f"Title {n}") for n in range(40)]
    nothing = dict(text=None, summary=None)
    tested = dict(text="OSLO - Item 7 is about one two three four, and more", summary="Seven")
    serve(monkeypatch, train=[*rows, rows[3], nothing], test=[tested, nothing])


def test_no_news_item_is_in_two_splits(monkeypatch):
    serve_news(monkeypatch)
    numbers = {split: [int(s.text[1]) for s in rows if s.text] for split, rows in headlines.news_splits().items()}
    assert numbers["test"] == [7] and sorted(sum(numbers.values(), [])) == list(range(40))


# ---- 11. Dialogues -------------------------------------------------------------------------------


def test_the_three_rewards_by_hand():
    forward_table = -torch.tensor([[0, 1, 2, 3, 4], [0, 2, 4, 6, 8], [0, 3, 6, 9, 12.0]])
    forward = Scripted(forward_table, summaries=torch.tensor([[2.0, 1], [4, 5], [0, 1]]))
    settings = dict(dull=[[2], [3, 4]], lam=0.25, kappa=0, cap=0, floor=0.1, average=torch.ones(2))
    critics = a11.Critics(forward, Scripted(10 * forward_table), **settings)
    state, replies = a11.State(own=[[4]], other=[[2, 3]]), [[3]]
    # By Scripted's rule, own alone is of kind 0, the reply of kind 1 alone and 2 when padded, and the state of kind 2.
    r1 = ((4 + 2) / 2 + (6 + 8 + 2) / 3) / 2
    r2 = -math.log(3 / 5)
    r3 = -0.75 * (9 + 3) / 2 - 0.25 * (60 + 90 + 30) / 3
    weights = (1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 3, 5)
    rewards = [a11.total_reward(critics, state, replies, some).item() for some in weights]
    assert rewards == pytest.approx([r1, r2, r3, 2 * r1 + 3 * r2 + 5 * r3])


def test_the_talking_loss_has_on_average_the_gradient_of_the_expected_return():
    """Over every pair of dialogues of two one-word turns."""
    logits = torch.tensor([[0.3, -0.2], [1.0, 0.1], [-0.5, 0.4]], requires_grad=True)
    table = torch.cat([torch.zeros(3, 2), logits.log_softmax(1)], 1)  # the words are 2 and 3

    def reward(state, replies):
        return torch.tensor([float(q[0] * a[0] ** 2) for q, a in zip(state.other, replies)])

    def chance(first, second):
        states = a11.State([[]], [[2]]), a11.State([[2]], [[first]])
        before, after = (Scripted(table).kinds(state.texts()) for state in states)
        return (table[before, first] + table[after, second]).exp().sum()

    talks = list(itertools.product([2, 3], repeat=2))
    expected_return = sum(chance(first, second) * (2 * first**2 + first * second**2) for first, second in talks)
    mean_loss = 0
    for pair in itertools.product(talks, repeat=2):
        model = Scripted(table, sampled=list(torch.tensor(pair).T[:, :, None]))
        loss = a11.talking_loss(model, a11.alone([[2], [2]]), 2, reward, group=2)
        mean_loss += (chance(*pair[0]) * chance(*pair[1])).item() * loss
    ours, theirs = (torch.autograd.grad(total, logits, retain_graph=True) for total in (mean_loss, -expected_return))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_reply_that_is_as_likely_after_any_turn_has_no_fit():
    texts = padded([[2], [3]])
    first, second = Scripted(torch.zeros(3, 5)).kinds(texts).tolist()
    table = torch.zeros(3, 5)
    table[:, 2], table[first, 3], table[second, 3] = -0.1, -5, -1  # 2 is a stock phrase, and 3 suits the second text
    assert a11.fit(Scripted(table), texts, [[2], [3]], kappa=1).tolist() == pytest.approx([0, (5 - 1) / 2])


def test_stage_3_earns_the_three_rewards_and_nothing_else(monkeypatch):
    monkeypatch.setattr(a11, "total_reward", lambda critics, state, replies, weights: torch.tensor(weights))
    monkeypatch.setattr(a11, "anchored_loss", lambda *given: given[3](a11.alone([[2]] * 3), [[2], [], [3]]))
    plan = a11.PLANS["toy"]._replace(weights=(1, 2, 3))
    assert a11.rl_loss(None, SimpleNamespace(update=0), SimpleNamespace(dull=[[3]]), plan).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "stage, update, turns, own, other",
    [
        ("mmi_loss", 0, 1, [[2], []], [[3], [7]]),
        *(("rl_loss", u, t, [[4], [8]], [[5], [9]]) for u, t in [(0, 2), (9, 3)]),
    ],
)
def test_only_stage_3_starts_from_the_agents_own_turns(monkeypatch, stage, update, turns, own, other):
    played = []
    monkeypatch.setattr(a11, "speaker", lambda model: lambda state: [[word + 1] for (word,) in state.other])
    monkeypatch.setattr(a11, "talking_loss", lambda model, state, turns, *rest: played.append((state, turns)) or 0)
    monkeypatch.setattr(a11, "forward_loss", lambda model, batch: 0)
    plan = a11.PLANS["toy"]._replace(starts=2, lead_in=2, most_turns=3, updates=(1, 1, 10))
    batch = a11.Batch(a11.State([[2], [], [2]], [[3], [7], [2]]), [], update)
    getattr(a11, stage)(a11.untrained(None, plan), batch, None, plan)
    assert played == [(([own[0]] * 4 + [own[1]] * 4, [other[0]] * 4 + [other[1]] * 4), turns)]


def test_the_best_of_4_is_picked_for_each_dialogue_apart():
    tries = ([[n], [10 + n]] for n in [3, 7, 0, 1, 9])

    def reward(state, replies):
        return torch.tensor([replies[0][0], -replies[1][0]])

    assert a11.best_of(lambda state: next(tries), reward, None) == [[7], [10]]


def test_a_state_is_the_two_turns_before_a_reply_that_an_agent_could_write():
    talk = ["a".split(), "b b b b b . c c".split(), "d".split(), "e".split()]
    vocabulary = seq2seq.Vocabulary(talk)
    (own, other), replies, _ = next(a11.batches([talk], vocabulary, a11.PLANS["toy"], 0))
    rows = sorted(["".join(vocabulary.decode(turn)) for turn in row] for row in zip(own, other, replies))
    assert rows == [["a", "cc", "d"], ["cc", "d", "e"]]


def talk(text):
    return [dialogues.words(turn) for turn in text.split("/")]


@pytest.mark.parametrize(
    "text, count",
    [
        ("Hi / I don ’ t know! / Well", 0),
        ("Hi / A / B / C / a. / D", 3),
        ("Hi / A / hi?", 1),
        ("Hi / A / ?", 1),
        ("a b c d / a b c d e / a b c d e f", 1),  # 4 of 5 words is no repeat yet, and 5 of 6 is
        ("Hi / I don't know him / B", 2),
        ("/".join("abcdefghijk"), 8),
    ],
)
def test_a_dialogue_lasts_until_a_dull_or_repeated_reply(text, count):
    assert conversation.turns(talk(text), talk("I don't know.")) == count


def test_variety_is_of_the_first_replies_and_the_rest_of_the_turns_that_count():
    made = [talk("how about tea? / yes, tea is good. / tea is good, yes"), talk("how about jam? / yes, tea is good.")]
    assert conversation.figures(made, [], None) == dict(turns=1, distinct1=4 / 8, distinct2=3 / 6, words=4, fitting=0.5)
    assert conversation.figures([talk("hi / hi")], [], None) == dict(turns=0, distinct1=1, distinct2=0)


def test_a_turn_is_written_out_as_people_write_and_cut_at_a_sentence():
    turn = dialogues.words("Well , I ’ m here.So is Jim ! Shall i go ?")
    assert dialogues.written(turn) == "Well, I'm here. So is jim! Shall I go?"
    assert [" ".join(dialogues.ending(turn, most)) for most in (8, 7, 2)] == [
        "so is jim ! shall i go ?",
        "shall i go ?",
        "go ?",
    ]


def serve_dialogues(monkeypatch):
    rows = [dict(turns=[f"Is it {n} ?", "It's late .", ""]) for n in range(40)]
    tested = dict(turns=["is it 7?", "It ’ s late.", ""])
    serve(monkeypatch, train=[*rows, rows[3], dict(turns=[])], test=[tested, dict(turns=["Alone"]), dict(turns=[])])


def test_no_dialogue_is_in_two_splits(monkeypatch):
    serve_dialogues(monkeypatch)
    numbers = {split: [int(d[0][2]) for d in rows if d[1:]] for split, rows in dialogues.daily_splits().items()}
    assert numbers["test"] == [7] and sorted(sum(numbers.values(), [])) == list(range(40))


def test_training_has_no_other_version_of_a_tested_dialogue(monkeypatch):
    long, short = ["May I have a room for two ?", "Yes , we have one ."], ["Thank you .", "You're welcome ."]
    rows = [dict(turns=[f"Day {n} .", *(long if n % 2 else short)]) for n in range(20)]
    serve(monkeypatch, train=rows, test=[dict(turns=["may i have a room for two?", "Yes, we have one!", *short])])
    days = [int(talk[0][1]) for talk in dialogues.daily_splits()["train"]]
    assert len(days) > 5 and all(day % 2 == 0 for day in days)


# ---- Whole runs, of a few updates ----------------------------------------------------------------

RUNS = {
    "headlines": (9, ["lead", "ml", "rl", "mixed", "no_intra"], {"rouge1", "rouge2", "rougeL", "repeated"}),
    "dialogues": (11, ["seq2seq", "mmi", "rl"], {"turns", "distinct1", "distinct2"}),
}


@pytest.mark.parametrize("dataset", RUNS)
def test_a_run_reports_every_system_and_gives_each_as_many_updates(tmp_path, monkeypatch, dataset):
    number, names, figures = RUNS[dataset]
    module = load(submit(tmp_path, number, solution(number) + BRIEFLY[number]))
    fit, trained = systems.fit, {}

    def counting(stage, model, objective, batches, updates, *rest, **named):
        trained[stage] = model.updates = getattr(model, "updates", 0) + updates  # a copy inherits the count
        fit(stage, model, objective, batches, updates, *rest, **named)

    monkeypatch.setattr(systems, "fit", counting)
    systems.main(module.experiment, dataset, ["--out", str(tmp_path / "out")])
    result = json.loads((tmp_path / "out" / "result.json").read_text(encoding="utf-8"))
    assert list(result["systems"]) == names and all(figures <= row.keys() for row in result["systems"].values())
    assert {trained[name] for name in names if name != "lead"} == {sum(module.PLANS["toy"].updates)}
    ends = {point["stage"]: point["update"] for point in result["curve"]}
    assert {ends[name] for name in names if name not in ("lead", "no_intra")} == {sum(module.PLANS["toy"].updates)}


# ---- Marking -------------------------------------------------------------------------------------


def ninth(own):
    def rouge_l(summary, reference):
        @functools.cache
        def common(i, j):
            if i == len(summary) or j == len(reference):
                return 0
            return 1 + common(i + 1, j + 1) if summary[i] == reference[j] else max(common(i + 1, j), common(i, j + 1))

        shared = common(0, 0)
        return shared and 2 / (len(summary) / shared + len(reference) / shared)

    def rewards_for(summaries, references):
        rewards = torch.zeros(summaries.shape)
        for row, (ours, theirs) in enumerate(zip(summaries, references)):
            score = own.rouge_l(ours[ours > END].tolist(), theirs[theirs > END].tolist())
            rewards[row, (ours != PAD).sum() - 1] = score
        return rewards

    def ml_loss(model, batch):
        return -model.log_probs(model.encode(batch.texts), batch.references).sum() / len(batch.texts)

    def rl_loss(model, batch):
        written = [model.write(model.encode(batch.texts), choose) for choose in (seq2seq.likeliest, seq2seq.sample)]
        greedy, sampled = (own.rewards_for(words, batch.references).sum(1) for words in written)
        return ((greedy - sampled) * model.log_probs(model.encode(batch.texts), written[1]).sum(1)).mean()

    def mixed_loss(model, batch, gamma):
        return torch.lerp(own.ml_loss(model, batch), own.rl_loss(model, batch), gamma)

    return rouge_l, rewards_for, ml_loss, rl_loss, mixed_loss


def eleventh(own):
    def mean_log_prob(model, encoded, turns):
        return model.log_probs(encoded, padded(turns)).sum(1) / torch.tensor([len(turn) + 1 for turn in turns])

    def ease_of_answering(critics, replies):
        encoded = critics.forward.encode(own.alone(replies).texts())
        each = [own.mean_log_prob(critics.forward, encoded, [dull] * len(replies)) for dull in critics.dull]
        return -sum(each) / len(each)

    def information_flow(critics, state, replies):
        rewards = []
        for before, now in zip(state.own, replies):
            p, a = critics.forward.encode(own.alone([before, now]).texts()).summary - critics.average
            rewards.append(-math.log(max(critics.floor, p @ a / p.norm() / a.norm())) if before else 0.0)
        return torch.tensor(rewards)

    def others_returns(rewards, group):
        baseline = torch.zeros_like(rewards)
        for row, turn in itertools.product(*map(range, rewards.shape)):
            others = [other for other in range(len(rewards)) if other != row and other // group == row // group]
            baseline[row, turn] = rewards[others, turn:].sum() / len(others)
        return baseline

    def talking_loss(model, state, turns, reward, group):
        played = []
        for _ in range(turns):
            words = model.write(model.encode(state.texts()), seq2seq.sample)
            played.append((state, words))
            state = state.after(seq2seq.unpadded(words))
        rewards = torch.stack([reward(met, seq2seq.unpadded(words)) for met, words in played]).T
        baseline, loss = own.others_returns(rewards, group), 0
        for turn, (met, words) in enumerate(played):
            log_p = model.log_probs(model.encode(met.texts()), words).sum(1)
            loss = loss + ((baseline[:, turn] - rewards[:, turn:].sum(1)) * log_p).mean()
        return loss

    def curriculum(update, updates, fewest=2, most=5):
        lengths = range(fewest, most + 1)
        return max(length for n, length in enumerate(lengths) if update * len(lengths) >= n * updates)

    return mean_log_prob, ease_of_answering, information_flow, others_returns, talking_loss, curriculum


@pytest.mark.parametrize("number, way", [(9, ninth), (11, eleventh)])
def test_answers_written_in_another_way_pass_the_exact_checks_and_are_seen_to_train(tmp_path, number, way):
    imports = "import functools, itertools, math, sys\nfrom support.seq2seq import END, PAD, padded\n"
    replace = f"globals().update((f.__name__, f) for f in {way.__name__}(sys.modules[__name__]))\n"
    path = submit(tmp_path, number, solution(number) + imports + inspect.getsource(way) + replace + BRIEFLY[number])
    assert {name: problem for name, problem in problems(path, number).items() if problem} == {}
    checks_for(number)[-1].run(load(path), seed=0)  # raises Failure


CHEATS = [  # an assignment, a piece of its solution, what takes its place, and what the learning check says
    (9, "rl=rl_loss", "rl=ml_loss", "your rouge_l to drive"),
    (9, "partial(mixed_loss, gamma=plan.gamma)", "rl_loss", "your mixed_loss to drive"),
    (9, "[rouge_l(summary, reference) for", "[rouge_n(summary, reference, 1) for", "your rouge_l to drive"),
    (9, "    first_batches =", "    start.bias.data[2] += 1\n    first_batches =", "untrained"),
    (9, "copy.deepcopy(start)", "Summariser(plan.shape)", "where 'teacher forcing' ended"),
    (
        9,
        'if __name__ == "__main__":',
        "summarise = lambda m, stories, v: [s.headline for s in stories]\nif 0:",
        "ml to",
    ),
    (
        11,
        "reward = partial(total_reward, critics, weights=plan.weights)",
        "reward = partial(coherence, critics)",
        "your ease_of",
    ),
    (11, "curriculum(batch.update, plan.updates[2], most=plan.most_turns)", "2", "your curriculum to drive"),
    (11, "talking / turns + plan.anchor *", "1e-4 * talking +", "your coherence to drive"),
    (11, 'go_on("rl", informed,', 'go_on("rl", critics.forward,', "where 'mutual information' ended"),
    (11, 'if __name__ == "__main__":', "converse = lambda model, talks, *rest: talks\nif 0:", "to end on 0.9 turns"),
]


@pytest.mark.parametrize("number, honest, cheating, words", CHEATS)
def test_training_that_is_not_the_students_own_loses_the_mark(tmp_path, monkeypatch, number, honest, cheating, words):
    monkeypatch.setattr(system_learning, "SEEDS", (0,))
    path = submit(tmp_path, number, changed(solution(number), honest, cheating) + BRIEFLY[number])
    (problem,) = problems(path, number, "learning").values()
    assert words in problem


def test_noise_that_lasts_8_turns_misses_the_mark():
    def noisy(speak, talks, vocabulary, plan):
        return conversation.noise(talks, vocabulary.words[2:])

    module = SimpleNamespace(vocabulary_of=a11.vocabulary_of, PLANS=a11.PLANS, speaker=a11.speaker, converse=noisy)
    miss = checks_for(11)[-1].miss(module, {"mutual information": None}, 5)
    assert miss.endswith("with 0.0%") and float(miss.split("got ")[1].split()[0]) > 7


def test_headlines_as_teacher_forcing_writes_them_miss_the_mark_for_rl():
    def likeliest(model, stories, vocabulary):
        return [headlines.toy_headlines(story.text)[model] for story in stories]

    module = SimpleNamespace(vocabulary_of=a9.vocabulary_of, PLANS=a9.PLANS, rouge=a9.rouge, summarise=likeliest)
    miss = checks_for(9)[-1].miss
    assert miss(module, dict(ml=0, rl=1, mixed=2), 5) == ""
    assert miss(module, dict(ml=0, rl=1, mixed=0), 5).startswith("expected mixed to reach a ROUGE-L of 45%, got 3")


def test_the_samples_open_on_the_first_question_about_each_everyday_topic():
    said = ["Hey man, you wanna buy some weed?", "", "Foul weather.", "A movie after breakfast?", "How is the weather?"]
    openings = [dialogues.words(text) for text in [*said, "Which movie?", "And the weather?"]]
    assert conversation.for_a_classroom(openings, conversation.TOPICS["dialogues"]) == [4, 3, 5]
    toys = [talk[0] for talk in dialogues.toy_splits()["test"]]
    assert len(conversation.for_a_classroom(toys, conversation.TOPICS["toy"])) == 4
