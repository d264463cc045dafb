"""The judge of assignment 11's replies."""

import random
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from support import hub
from support.corpora import dialogues
from support.measures import coherence, conversation

import skim


@pytest.fixture
def judge(monkeypatch):
    """On the toy's words, each of which has a random vector."""
    known = sorted({word for talk in dialogues.toy(200, 0) for turn in talk for word in turn} | {"right", "well", "ok"})
    table = torch.randn(len(known), 32, generator=torch.Generator().manual_seed(0))
    encoder = SimpleNamespace(
        tokenize=lambda text: ([known.index(word) for word in dialogues.words(text)], []),
        encode=lambda chunks: torch.stack([table[list(chunk)].sum(0) for chunk in chunks]),
    )
    monkeypatch.setattr(hub, "minilm", lambda precision: encoder)
    monkeypatch.setattr(coherence, "UPDATES", 300)
    return lambda: coherence.Judge(dialogues.toy(500, 0))


def test_it_learns_to_put_peoples_replies_above_echoes_and_strangers(judge):
    trained, talks, dull = judge(), dialogues.toy(100, 1), [dialogues.words(dialogues.DULL)]
    people = fmean(trained(conversation.exchanges_of(talks, dull)))
    checks = conversation.checks_of(trained, talks, dull)
    assert list(checks) == ["echo", "half an echo", "stranger"]
    assert all(row["coherence"] < people - 0.2 for row in checks.values())


def test_it_is_the_same_on_every_seed_and_draws_none_of_the_runs_random_numbers(judge):
    exchange, verdicts = [(["how", "about", "tea", "?"], ["yes"])], []
    for seed in 1, 2:
        before = torch.manual_seed(seed).get_state(), random.getstate()
        verdicts.append(judge()(exchange))
        assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    assert verdicts[0] == verdicts[1]


def test_its_encoder_is_on_the_cpu_whose_precision_it_takes_whatever_a_gpu_has(monkeypatch):
    monkeypatch.setattr(hub, "load", lambda name, kind: None)
    monkeypatch.setattr(skim, "Pretrained", lambda config, parts: config)
    config = hub.minilm("bfloat16")
    assert (config.device, config.precision) == ("cpu", "bfloat16")
