"""Assignment 11's pretrained talkers, against a tiny GPT-2 from transformers that reads each dialogue whole."""

import copy
import json
from types import SimpleNamespace

import pytest
import torch
from support import hub, seq2seq, systems
from support.corpora import dialogues
from support.rlhf.vocabulary import PIECE
from support.seq2seq import END, PAD, padded
from support.talking import start, talker, tuning
from support.talking.talker import Size

import skim
from marker.catalogue import COURSE, FILES, load

a11 = load(COURSE / FILES[11])
PIECES = ["\n", "Jo", "e", "Tea", "Yes", " tea", " is", " good", "?", ".", ",", "'s", "It", " l"]
SAID = [dialogues.words(text) for text in ["Yes, tea is good.", "Tea is good?", "Joe.", "Joe.", "It's tea."]]
TEXTS = [[3, 4, END, 9, 2], [], [END, 5]]
close = torch.testing.assert_close


class Tokenizer:
    def __len__(self):
        return len(PIECES)

    def __call__(self, texts):
        return SimpleNamespace(input_ids=list(map(self.encode, texts)))

    def encode(self, text):
        pieces = [text] if text == "\n" else PIECE.findall(text)
        return [row for piece in pieces for row in ([PIECES.index(piece)] if piece in PIECES else [1, 2])]

    def decode(self, rows):
        return "".join(PIECES[row] for row in rows)


@pytest.fixture
def gpt2(monkeypatch):
    import transformers as hf

    torch.manual_seed(0)
    sizes = dict(vocab_size=len(PIECES), n_positions=60, n_embd=16, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0)
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.2 * torch.randn_like(weights)
    monkeypatch.setattr(hub, "distilgpt2", lambda: SimpleNamespace(model=model, tokenizer=Tokenizer()))
    monkeypatch.setattr(systems, "fastest_precision", lambda: "float32")
    return model


@pytest.fixture
def tokens(gpt2):
    return start.Start([SAID], Size(spoken=6, longest=7, tuning=0))


def test_whole_words_come_first_and_any_turn_can_be_read(tokens):
    assert tokens.encode(["joe", "."]) == [len(PIECES) - 2, len(PIECES) - 1, END + 1]
    assert [tokens.decode(tokens.encode(turn)) for turn in SAID] == SAID


def test_a_lone_letter_is_no_word_however_often_it_is_said(gpt2):
    tokens = start.Start([[["tea", "l", "l"]] * 5], Size(spoken=2, longest=4, tuning=0))
    assert tokens.decode([END + 1]) == ["tea"] and tokens.encode(["tea", "l"]) == [END + 1, len(PIECES)]


def test_a_passage_opens_on_any_turn_goes_on_with_short_ones_and_learns_each_once(monkeypatch):
    monkeypatch.setattr(tuning, "TURNS", 3)
    is_short = [True, True, False, False, True, True, True, False]
    passages = tuning.passages_of([[n] for n in range(8)], is_short)
    assert passages == [[[0], [1]], [[3], [4], [5]], [[5], [6]]]


def test_tunings_loss_is_gpt_2s_on_the_later_turns_tokens_that_can_be_written(gpt2, tokens):
    lines = [([END, 3, 4, END, 2, 9, END, 5, END], [4, 6, 7, 8]), ([END, 9, END, 3, END], [3, 4])]
    errors = []
    for line, learned in lines:
        logits = gpt2(torch.tensor([[tokens.theirs[token] for token in line]])).logits[0]
        policy = logits[:, tokens.theirs[END : END + 6]].log_softmax(1)
        errors += [-policy[place - 1, line[place] - END] for place in learned]
    loss = tuning.passage_loss(tokens.base.gpt, [[[3, 4], [2, 9], [5]], [[9], [3]]], spoken=6)
    close(loss, torch.stack(errors).mean())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_start_learns_the_dialogues_in_every_block_and_alike_on_every_seed(gpt2, monkeypatch, precision):
    monkeypatch.setattr(systems, "fastest_precision", lambda: precision)
    monkeypatch.setattr(tuning, "RATE", 3e-2)
    starts = []
    for seed, updates in enumerate([0, 15, 15]):
        systems.set_seed(seed)
        starts.append(start.Start([SAID], Size(spoken=10, longest=7, tuning=updates)))
    untuned, tuned, again = (made.base.gpt for made in starts)
    close(tuned.state_dict(), again.state_dict())
    for old, new in zip([*untuned.lower, untuned.top], [*tuned.lower, tuned.top]):
        assert not torch.equal(old.attend.weight, new.attend.weight) and torch.equal(old.widen.weight, new.widen.weight)
    assert not any(weights.requires_grad for weights in tuned.parameters())
    question, answer = ([starts[0].encode(turn)] for turn in SAID[:2])
    before, after, _ = (a11.supervised_loss(made.talker(), padded(question), answer) for made in starts)
    assert after < before / 2


def test_a_replys_log_probability_is_gpt_2s_on_the_next_line_among_the_tokens_that_can_be_written(gpt2, tokens):
    model, replies = tokens.talker(), [[2], [3, 9, 4], []]
    ours = model.log_probs(model.encode(padded(TEXTS)), padded(replies))
    for row, (text, reply) in enumerate(zip(TEXTS, replies)):
        whole = torch.tensor([[tokens.theirs[token] for token in [END, *text, END, *reply]]])
        policy = gpt2(whole).logits[0, len(text) + 1 :, tokens.theirs[END : END + 6]].log_softmax(1)
        expected = [policy[t, token - END] if token != 9 else 0.0 for t, token in enumerate([*reply, END])]
        close(ours[row], torch.tensor(expected + [0.0] * (3 - len(reply))))


def test_writing_a_token_at_a_time_meets_the_policy_that_log_probs_works_out_at_once(tokens):
    model, met = tokens.talker().at_temperature(2.0), []
    encoded = model.encode(padded(TEXTS)).repeated(20)

    def recording(policy):
        columns = seq2seq.sample(policy)
        met.append(skim.pick(policy, columns))
        return columns

    written = model.write(encoded, recording)
    assert len(met[0]) > len(met[3]) > 0
    close(torch.cat(met), model.log_probs(encoded, written).T[written.T != PAD])


def test_a_text_is_read_once_while_it_is_remembered_and_alike_when_it_is_not(tokens, monkeypatch):
    model, afresh, read = tokens.talker(), tokens.base.read_afresh, []
    monkeypatch.setattr(tokens.base, "read_afresh", lambda texts: read.append(len(texts)) or afresh(texts))
    first = model.encode(padded(TEXTS + TEXTS))
    monkeypatch.setattr(talker, "REMEMBERED", 1)
    second = copy.deepcopy(model).encode(padded(TEXTS))
    third = model.encode(padded(TEXTS))
    assert read == [3, 2] and len(tokens.base.remembered) == 1
    for part, *others in zip(first, second, third):
        close([part[:3]] * 2, others)


def test_the_gradient_is_that_of_gpt_2s_top_block_through_the_prompt_too(gpt2, tokens):
    model = tokens.talker()
    model.log_probs(model.encode(padded([[3, 4]])), padded([[2]])).sum().backward()
    theirs = gpt2.transformer.h[-1].attn.c_attn.weight.requires_grad_()
    logits = gpt2(torch.tensor([[tokens.theirs[token] for token in [END, 3, 4, END, 2]]])).logits
    policy = logits[0, 3:, tokens.theirs[END : END + 6]].log_softmax(1)
    (policy[0, 2 - END] + policy[1, 0]).backward()
    close(model.top.attend.weight.grad, theirs.grad.T)
    assert all(name.startswith("top.") for name, _ in model.named_parameters())


def test_a_run_on_real_dialogues_trains_the_pretrained_talkers(gpt2, tmp_path, monkeypatch):
    talks = [[SAID[(n + t) % 5] for t in range(4)] for n in range(20)]
    monkeypatch.setattr(systems, "load", lambda name: {})
    monkeypatch.setattr(dialogues, "daily_splits", lambda: dict.fromkeys(["train", "validation", "test"], talks))
    monkeypatch.setattr(a11, "Judge", lambda talks: lambda exchanges: [0.5] * len(exchanges))
    brief = dict(
        shape=Size(spoken=10, longest=7, tuning=2), dull=["Yes."], updates=(40, 1, 2), starts=2, rates=(3e-2, 1e-3)
    )
    monkeypatch.setitem(a11.PLANS, "dialogues", a11.PLANS["dialogues"]._replace(**brief))
    systems.main(a11.experiment, "dialogues", ["--dataset", "dialogues", "--out", str(tmp_path)])
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert list(result["systems"]) == ["seq2seq", "mmi", "rl"]
    assert result["yardsticks"].keys() >= {"people", "echo", "stranger"}
    assert {point["stage"] for point in result["curve"]} == {"forward", "mutual information", "seq2seq", "mmi", "rl"}
