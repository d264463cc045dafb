"""What assignment 9 adds for real news: T5's vectors and the beam, with a tiny model in place of the hub's."""

import json
import random

import pytest
import torch
import torch.nn.functional as F
from support import hub, seq2seq, systems
from support.corpora import headlines
from support.seq2seq import padded
from support.summarising import start

from marker.catalogue import COURSE, FILES, load

a9 = load(COURSE / FILES[9])
WORDS = "summarize : the old cat ##s won . , mayor loses dog finds a in town".split()
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


@pytest.fixture(autouse=True)
def tiny_t5(monkeypatch):
    import transformers as hf

    class Tokenizer(hf.BertTokenizer):
        model_input_names = ["input_ids", "attention_mask"]

    torch.manual_seed(0)
    shape = hf.T5Config(vocab_size=len(TOKENS), d_model=16, num_layers=1, num_heads=2, d_ff=16, d_kv=8)
    loaded = hub.Loaded(Tokenizer({token: i for i, token in enumerate(TOKENS)}), hf.T5EncoderModel(shape).eval())
    monkeypatch.setattr(hub, "load", lambda *given: loaded)


def stories(count):
    chance = random.Random(0)
    told = [[chance.choice(["mayor", "cat", "dog"]), chance.choice(["loses", "finds", "won"])] for _ in range(count)]
    return [headlines.story(f"The old {who} {did} a cat in town.", f"{who} {did} a cat") for who, did in told]


def test_a_word_gets_the_vectors_of_its_own_tokens_in_the_printed_text():
    some = [headlines.story(text, "won") for text in ("Cats, won.", "", "The old cat won")]
    vocabulary = seq2seq.Vocabulary(story.text for story in some)
    pretrained = start.Start(some, vocabulary)
    ours = pretrained.in_context(padded([vocabulary.encode(story.text) for story in some]))
    tokens = [TOKENS.index(token) for token in "[CLS] summarize : cat ##s , won . [SEP]".split()]
    theirs = pretrained.encoder.model(torch.tensor([tokens])).last_hidden_state[0].detach()
    expected = F.layer_norm(torch.stack([theirs[3:5].mean(0), theirs[6]]), [16])
    torch.testing.assert_close(ours[0], torch.cat([expected, torch.zeros(3, 16)]))
    assert not ours[1].any()


def test_a_summariser_starts_from_the_pretrained_words_and_reads_the_vectors_of_its_text():
    some = stories(20)
    vocabulary = seq2seq.Vocabulary(story.text for story in some)
    pretrained = start.Start(some, vocabulary)
    model = a9.Summariser(seq2seq.Shape(12, 8, 5, embedding=4, width=8, dropout=0), pretrained)
    torch.testing.assert_close(model.embedding.weight.data, pretrained.embeddings(12, 4))
    texts = padded([vocabulary.encode(some[0].text)])
    before = model.encode(texts).summary
    pretrained.vectors = {key: -vectors for key, vectors in pretrained.vectors.items()}
    assert not torch.allclose(model.encode(texts).summary, before)


def test_a_run_on_news_is_tested_with_the_beam_and_without(tmp_path, monkeypatch):
    monkeypatch.setattr(systems, "load", lambda name: {})
    monkeypatch.setattr(headlines, "news_splits", lambda: dict.fromkeys(["train", "validation", "test"], stories(30)))
    brief = dict(shape=seq2seq.Shape(12, 8, 6, 8, 16, 0), updates=(60, 1), rates=(3e-2, 1e-3), batch_size=8)
    monkeypatch.setitem(a9.PLANS, "headlines", a9.PLANS["headlines"]._replace(**brief))
    systems.main(a9.experiment, "headlines", ["--dataset", "headlines", "--out", str(tmp_path)])
    result = json.loads((tmp_path / "result.json").read_bytes())
    trained = [result["systems"][name] for name in ("ml", "rl", "mixed", "no_intra")]
    assert all(row["repeated"] == 0 for row in trained) and any(row["greedy_repeated"] > 0 for row in trained)
