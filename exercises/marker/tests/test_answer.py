"""Assignment 10's solution and data, against values worked out by hand. Its slips are in test_wrong_answers.py."""

import json
import math
from collections import Counter

import a10_answer as a10
import pytest
import torch
from support import hub, pointing, systems
from support.corpora import squad

import skim
from marker.catalogue import checks_for, load
from marker.tests.helpers import changed, key, problems, solution, submit

WARRIORS = "the Golden State Warriors team of 2017"


def question(passage, asked="Who?", span=(0, 0)):
    text = squad.toy_text(passage)
    return squad.Question(text, squad.toy_text(asked), [text.quote(*span)], span)


# ---- The reward and the losses -------------------------------------------------------------------


@pytest.mark.parametrize(
    "answer, truths, exact, f1",
    [
        ("Warriors", [WARRIORS], 0, 2 / 7),
        ("history", [WARRIORS], 0, 0),
        ("golden state  Warriors, team of 2017.", ["history", WARRIORS], 1, 1),
        ("State Warriors", [WARRIORS, "Warriors", "history"], 0, 2 / 3),
        ("Warriors State", ["State Warriors"], 0, 1),
        ("very very good", ["very very very bad"], 0, 4 / 7),
        ("Cuba theft", ["Cub ft"], 0, 0),
        ("U.S.-made", ["usmade"], 1, 1),
        ("1914–18", ["191418"], 0, 0),  # that dash isn't ASCII
        ("the", ["a"], 1, 0),
    ],
)
def test_the_scores_are_squads(answer, truths, exact, f1):
    assert (a10.exact(answer, truths), a10.f1(answer, truths)) == (exact, pytest.approx(f1))


def test_the_losses_are_their_equations(monkeypatch):
    # The truth is "fox". So "red" earns 0 and "fox" 1, and "red fox", which is the likeliest, earns 2/3.
    policy = torch.tensor([[[0.2, 0.5], [1e-30, 0.3]]]).log()
    questions = [question("red fox", span=(1, 1))]
    monkeypatch.setattr(pointing, "sample_spans", lambda policy, count: torch.tensor([[[0, 0], [1, 1], [0, 1]]]))
    ml = -math.log(0.3)
    rl = -(-2 / 3 * math.log(0.2) + 1 / 3 * math.log(0.3) + 0) / 3
    assert a10.ml_loss(policy, questions).item() == pytest.approx(ml)
    assert a10.rl_loss(policy, questions, 3).item() == pytest.approx(rl)
    assert a10.mixed_loss(policy, questions, 3, 0.75).item() == pytest.approx(0.75 * rl + 0.25 * ml)


def test_the_self_critical_gradient_is_on_average_that_of_the_expected_f1():
    torch.manual_seed(0)
    logits = torch.tensor([0.2, 0.5, 1e-30, 0.3]).log().requires_grad_()
    a10.rl_loss(logits.log_softmax(0).view(1, 2, 2), [question("red fox", span=(1, 1))], 4000).backward()
    mean = 0.5 * 2 / 3 + 0.3  # and ∂(expected F1) / ∂(a span's logit) = π·(its F1 − mean)
    assert (-logits.grad).tolist() == pytest.approx([0.2 * -mean, 0.5 * (2 / 3 - mean), 0, 0.3 * (1 - mean)], abs=0.01)


# ---- The policy, and the rule --------------------------------------------------------------------


def test_a_span_runs_forwards_within_the_passage_for_fifteen_words_at_most():
    in_passage = torch.arange(17) < torch.tensor([[17], [2]])
    starts, ends = torch.zeros(2, 2, 17)
    starts[1, 0], ends[1, 1] = math.log(2), math.log(3)
    long, short = pointing.span_policy(starts, ends, in_passage).exp()
    assert long.nonzero().tolist() == [[i, j] for i in range(17) for j in range(i, min(17, i + 15))]
    assert short[:2, :2].flatten().tolist() == pytest.approx([2 / 11, 6 / 11, 0, 3 / 11])


def test_padding_changes_no_policy():
    torch.manual_seed(0)
    model = a10.Answerer(a10.PLANS["toy"])
    short = question("The Owls won .", "Who won ?")
    long = question("In May the young Foxes won the cup .", "Who won the cup in May ?")
    torch.testing.assert_close(model([long, short])[1, :4, :4].exp(), model([short])[0].exp())


def test_answers_come_back_in_the_order_of_their_questions():
    def last_word(questions):
        _, in_passage = squad.padded([one.passage for one in questions])
        rising = torch.arange(in_passage.shape[1]).float().expand_as(in_passage)
        return pointing.span_policy(rising, rising, in_passage)

    lengths = [(7 * i) % 20 + 1 for i in range(20)]
    assert a10.answer_all(last_word, [question("fox " * n) for n in lengths]) == [(n - 1, n - 1) for n in lengths]


def test_overlap_takes_the_new_words_nearest_to_the_questions_rare_ones():
    one = question(
        "Red Foxes won the cup, as ever. Grey Owls: shield. We won the cup, won the lot.", "Who won the shield?"
    )
    assert one.passage.quote(*pointing.overlap(one)) == "Grey Owls"
    assert pointing.overlap(question("Who won", "Who won?")) == (0, 0)


# ---- The toy -------------------------------------------------------------------------------------


def test_the_likeliest_span_is_the_nickname_and_the_best_is_three_words():
    questions = squad.toy(5, seed=7)
    found = a10.enumerated(questions)
    for one, likeliest, best in zip(questions, found["likeliest"], found["best"], strict=True):
        city, nickname, sport = one.passage.quote(*best).split()
        assert nickname == one.passage.quote(*likeliest) and nickname in squad.NAME[2]
        assert one.passage.quote(best[1] + 2, best[1] + 4) == one.asked.string[len("Who ") : -1]
        chances = squad.toy_chances(one.passage, one.asked)
        # Marked spans have 1 to 5 words with chances 0.2025, 0.27, 0.315, 0.15 and 0.0625.
        alone = 0.2025 + 0.27 * 2 / 3 + 0.315 / 2 + 0.15 * 2 / 5 + 0.0625 / 3
        three = 0.2025 / 2 + 0.27 * 4 / 5 + 0.09 + 0.225 * 2 / 3 + 0.15 * 6 / 7 + 0.0625 * 3 / 4
        assert [a10.expected_f1(one.passage, span, chances) for span in (likeliest, best)] == pytest.approx(
            [alone, three]
        )


def test_the_toys_answers_are_drawn_by_the_chances_that_enumeration_uses():
    drawn = Counter()
    for one in squad.toy(4000, seed=0):
        name, _ = min(squad.toy_chances(one.passage, one.asked))
        drawn[one.span[0] - name, one.span[1] - name] += 1 / 4000
    chances = {(start, end): squad.STARTS[start] * squad.ENDS[end] for start in (0, 1, 2) for end in (2, 3, 4)}
    assert drawn == pytest.approx(chances, abs=0.015)


# ---- Marking -------------------------------------------------------------------------------------

ANOTHER_WAY = """
def f1(answer, truths):
    found = []
    for truth in truths:
        left = normalised(truth)
        total = len(left) + len(normalised(answer))
        shared = 0
        for word in normalised(answer):
            if word in left:
                left.remove(word)
                shared += 1
        found.append(2 * shared / max(1, total))
    return max(found)

def rewards_for(spans, questions):
    rewards = torch.zeros(spans.shape[:2])
    for i, n in itertools.product(*map(range, rewards.shape)):
        rewards[i, n] = f1(questions[i].passage.quote(*spans[i, n]), questions[i].answers)
    return rewards

def expected_f1(passage, span, chances):
    marked = [Question(passage, passage, [passage.quote(*one)], one) for one in chances]
    return torch.tensor([*chances.values()]) @ rewards_for(torch.tensor([[span]] * len(marked)), marked)[:, 0]

def ml_loss(policy, questions):
    cells = [start * policy.shape[2] + end for *_, (start, end) in questions]
    return nn.functional.cross_entropy(policy.flatten(1), torch.tensor(cells))

def rl_loss(policy, questions, samples):
    loss = 0
    for table, spans, question in zip(policy, pointing.sample_spans(policy, count=samples), questions):
        greedy = (table == table.max()).nonzero()[:1]
        baseline, *rewards = rewards_for(torch.cat([greedy, spans])[None], [question])[0]
        loss += sum((baseline - reward) * table[start, end] for reward, (start, end) in zip(rewards, spans))
    return loss / (len(questions) * samples)

def mixed_loss(policy, questions, samples, gamma):
    return torch.lerp(ml_loss(policy, questions), rl_loss(policy, questions, samples), gamma)
"""
BRIEF = "\nPLANS['toy'] = PLANS['toy']._replace(first_updates=2, more_updates=2)\n"
MIXED = "partial(mixed_loss, samples=plan.samples, gamma=plan.gamma)"


def test_an_answer_written_in_another_way_passes_the_exact_checks_and_is_seen_to_train(tmp_path, monkeypatch):
    monkeypatch.setitem(squad.TOY_SPLITS, "train", (64, 0))
    path = submit(tmp_path, 10, solution(10) + ANOTHER_WAY + BRIEF)
    assert not any(problems(path, 10).values())
    assert list(checks_for(10)[-1].run(load(path), seed=0)) == ["start", "ml", "mixed"]  # or it raises Failure


@pytest.mark.parametrize(
    "honest, cheating, words",
    [
        (MIXED, "ml_loss", "your f1 to drive"),
        ("copy.deepcopy(start)", "Answerer(plan)", "to start where 'start' ended"),
        ("def train(", "scores = agreement = lambda *anything: 1.0\ndef train(", "expected 90% each"),
    ],
)
def test_training_that_is_not_the_students_own_or_not_enough_loses_the_mark(
    tmp_path, monkeypatch, honest, cheating, words
):
    monkeypatch.setitem(squad.TOY_SPLITS, "train", (64, 0))
    monkeypatch.setattr(key(10).module, "ENUMERATED", 3)
    path = submit(tmp_path, 10, changed(solution(10), honest, cheating) + BRIEF)
    assert words in problems(path, 10, "learning").popitem()[1]


# ---- SQuAD, on a made-up copy and a tiny encoder -------------------------------------------------

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "fox", "##es", "won", "cup", "who", "?", "."]


def row(title="Foxes", context="Red Foxes won.", question="Who won?", text=("Foxes",), answer_start=(4,)):
    return dict(title=title, context=context, question=question, answers=dict(text=text, answer_start=answer_start))


@pytest.fixture
def copy_of_squad(tmp_path, monkeypatch):
    def write(train, validation):
        (tmp_path / "squad").mkdir()
        for split, rows in dict(train=train, validation=validation).items():
            (tmp_path / "squad" / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")

    monkeypatch.setenv("SKIM_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(hub, "MINILM", str(tmp_path / "encoder"))
    return write


@pytest.fixture
def tiny_encoder(tmp_path, copy_of_squad):
    import transformers as hf

    sizes = dict(hidden_size=8, num_hidden_layers=6, num_attention_heads=2, intermediate_size=8)
    hf.BertModel(hf.BertConfig(vocab_size=len(TOKENS), max_position_embeddings=32, **sizes)).save_pretrained(hub.MINILM)
    hf.BertTokenizer({token: i for i, token in enumerate(TOKENS)}).save_pretrained(hub.MINILM)


ARTICLES = [row(f"{i}", f"Red Foxes won cup {i}.{j}", f"Who won {k}?") for i in range(10) for j in "12" for k in "12"]


@pytest.mark.parametrize("text, start, span", [("Foxes", 4, (1, 1)), ("Red Fox", 0, (0, 1)), (" won", 9, (2, 2))])
def test_the_marked_span_is_the_words_that_the_answer_touches(text, start, span):
    assert squad.span_of(row(text=[text], answer_start=[start])) == span


@pytest.mark.parametrize("text, starts", [([], []), (["Foxes"], [3]), ([" "], [3]), (["won."], [-4])])
def test_an_answer_that_is_not_at_its_place_is_refused(text, starts):
    with pytest.raises(skim.SkimError, match="'Who won.' has no answer"):
        squad.span_of(row(text=text, answer_start=starts))


def test_validation_has_its_own_articles_and_only_training_drops_long_answers(copy_of_squad):
    def long(title):
        return row(title, "fox " * 16, text=["fox " * 16], answer_start=[0])

    copy_of_squad(ARTICLES + [long(f"{i}") for i in range(10)], [long("test")])
    rows = squad.squad_rows()
    assert {split: len(rows[split]) for split in rows} == dict(train=8 * 4, validation=2 * 5, test=1)
    assert not {one["title"] for one in rows["train"]} & {one["title"] for one in rows["validation"]}


def test_a_words_vector_is_the_mean_of_its_tokens_and_0_past_the_encoders_reach(tiny_encoder):
    words = squad.load_encoder()
    encoder = words.model.float()
    texts = squad.encode(["Red Foxes won", "fox " * 40], words)
    _, red, fox, es, won, _ = encoder(torch.tensor([[2, 5, 6, 7, 8, 3]])).last_hidden_state[0]
    torch.testing.assert_close(texts["Red Foxes won"].vectors, torch.stack([red, (fox + es) / 2, won]))
    assert texts["fox " * 40].vectors.any(1).tolist() == [True] * 30 + [False] * 10
    assert len(encoder.encoder.layer) == 4


def test_a_run_scores_each_system_against_all_the_answers(copy_of_squad, tiny_encoder, tmp_path, monkeypatch):
    copy_of_squad(ARTICLES, [row(text=["Foxes", "Red Foxes"], answer_start=[4, 0]), row()])
    monkeypatch.setitem(a10.PLANS, "squad", a10.Plan(8, 16, 40, 1e-2, 2, 1e-3, 0.9))
    systems.main(a10.experiment, "squad", ["--dataset", "squad", "--out", str(tmp_path / "run")])
    written = (tmp_path / "run" / "result.json").read_text(encoding="utf-8")
    learned = dict(exact=1, f1=1)
    overlap = pytest.approx(dict(exact=1 / 2, f1=(1 + 2 / 3) / 2))  # it answers "Red Foxes"
    assert json.loads(written)["systems"] == dict(overlap=overlap, ml=learned, mixed=learned)
    assert "Foxes" not in written


def test_a_missing_encoder_gets_one_line_and_status_2(copy_of_squad, tmp_path, capsys):
    copy_of_squad(ARTICLES, [row()])
    with pytest.raises(SystemExit, match="2"):
        systems.main(a10.experiment, "squad", ["--dataset", "squad", "--out", str(tmp_path / "run")])
    assert capsys.readouterr().err.splitlines()[-1].startswith("skim: can't load the model")
