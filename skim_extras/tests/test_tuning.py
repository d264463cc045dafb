"""Fine-tuning, and carrying on from it after a kill."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import Config, SkimError
from skim_extras import settings
from skim_extras.encoders import cache, tuning
from skim_extras.tests.helpers import (
    QUICK,
    SMALL,
    command,
    make_agent,
    random_texts,
    refusal,
    result_in,
    small_rows,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("few_validation_texts")


def watch_training(monkeypatch):
    """A list that gets the texts of fine-tuning, and then those of each stage."""
    seen, lessons_from, fit = [], tuning.lessons_from, skim.fit

    def note(examples):
        seen.append({example.text for example in examples})

    monkeypatch.setattr(tuning, "lessons_from", lambda examples, size: note(examples) or lessons_from(examples, size))
    monkeypatch.setattr(skim, "fit", lambda net, data, *rest, **k: note(data["train"]) or fit(net, data, *rest, **k))
    return seen


def test_fine_tuning_changes_the_encoder_and_gets_a_cache_of_its_own(encoders):
    for out, flags in ("frozen", []), ("tuned", ["--finetune"]):
        command("--extractor", encoders["distilbert"], "--out", out, *QUICK, *flags)
    frozen, tuned = (skim.load(out).extractor for out in ("frozen", "tuned"))
    assert not torch.equal(*(e.encoder.transformer.layer[0].ffn.lin1.weight for e in (frozen, tuned)))
    assert len(list(Path("cache").glob("*.sqlite"))) == 2


@pytest.mark.parametrize("size, count", [(30, 30), ("all", 60)])
def test_with_a_finetune_size_the_encoder_and_the_agent_learn_from_different_texts(encoders, monkeypatch, size, count):
    texts_learned_from = watch_training(monkeypatch)
    rows = [(f"w{i % 30} w{i // 30}", "ab"[i % 2]) for i in range(140)]
    flags = ["--extractor", encoders["distilbert"], "--finetune", "--finetune-size", size, "--out", "run"]
    command("--dataset", write_rows("rows.csv", rows), *flags, *QUICK, "--train-size", 40)
    encoder, reader, agent = texts_learned_from
    assert (len(encoder), len(reader), len(agent), len(encoder | reader | agent)) == (count, 40, 40, count + 40)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["sizes"]["finetune"], result["available"]["finetune"]) == (count, 60)
    assert {skim.digest(text) for text in encoder | reader | agent} <= {*skim.load("run").record["trained_on"].tolist()}
    [file] = Path("cache").glob("*.sqlite")
    with contextlib.closing(sqlite3.connect(file)) as db:  # a text is one chunk, and the encoder's own aren't encoded
        assert db.execute("SELECT count(*) FROM chunks").fetchone() == (40 + 20 + 20,)


def test_no_repeat_of_the_agents_texts_is_among_the_encoders():
    rows = [(f"w{i}{end}", "ab"[i % 2]) for i in range(70) for end in ("", "!")]
    splits, _, _ = skim.load_data(Config(extractor="roberta", finetune=True, finetune_size="all", train_size=30), rows)
    agents, encoders = ({text.rstrip("!") for text, _ in splits[split]} for split in ("train", "finetune"))
    assert len(splits["train"]) == 30 and not agents & encoders and len(agents | encoders) == 50


def test_without_a_finetune_size_the_encoder_and_both_stages_learn_from_the_training_texts(encoders, monkeypatch):
    texts_learned_from = watch_training(monkeypatch)
    config = Config(**SMALL, extractor=encoders["distilbert"], finetune=True)
    skim.run(config, small_rows())
    encoder, reader, agent = texts_learned_from
    assert encoder == reader == agent == {text for text, _ in skim.load_data(config, small_rows()).splits["train"]}


@pytest.mark.parametrize("chunk_size, tokens", [(20, 80), (40, 80), (30, 60), (100, 100)])
def test_fine_tuning_trains_the_top_six_layers_on_80_tokens_of_a_text(encoders, monkeypatch, chunk_size, tokens):
    import transformers as hf

    shape = hf.AutoConfig.from_pretrained(shutil.copytree(encoders["roberta"], "deep"), num_hidden_layers=8)
    hf.AutoModel.from_config(shape).save_pretrained("deep")
    agent, read = make_agent(extractor="deep", finetune=True, chunk_size=chunk_size), []
    agent.extractor.register_forward_pre_hook(lambda _, given: read.append(given[1].sum().item()))
    examples = [skim.Example("", text, 0) for text in random_texts(600, 600)]
    before = {name: weights.clone() for name, weights in agent.named_parameters()}
    skim.finetune(agent, {"train": examples, "validation": examples})
    assert read == [2 * tokens]
    changed = [name for name, now in agent.named_parameters() if not torch.equal(before[name], now)]
    assert {name.split(".")[4] for name in changed if name.startswith("extractor")} == set("234567")


def test_fine_tuning_pulls_apart_the_labels_of_a_file_that_is_sorted_by_them(encoders, monkeypatch):
    def separation():
        with torch.no_grad():
            first, second = agent.extractor(torch.stack(texts), torch.full((960,), 4)).chunk(2)
        return ((first.mean(0) - second.mean(0)) / (first.std(0) + second.std(0))).norm()  # whatever each one's scale

    agent, texts = make_agent(extractor=encoders["distilbert"], finetune=True), random_texts(*[4] * 960)
    for i, text in enumerate(texts):
        text[i % 4] = 5 + i // 480
    before, verdicts, first_labels = separation(), tuning.verdicts, []
    monkeypatch.setattr(tuning, "verdicts", lambda *given: first_labels.append(given[2]) or verdicts(*given))
    skim.finetune(agent, {"finetune": [skim.Example("", text, i // 480) for i, text in enumerate(texts)]})
    assert separation() > 1.3 * before and {lesson.label for lesson in first_labels[0]} == {0, 1}


def test_the_rate_rises_for_six_updates_in_a_hundred_and_then_falls_in_a_line():
    shares = [tuning.share_of_rate(done, 100, tuning.WARM_UP) for done in (0, 2, 50, 99)]
    assert shares == pytest.approx([1 / 6, 1 / 2, 1 / 2, 0.01])


@pytest.mark.parametrize("memory", ["lstm", "none"])
def test_the_reader_starts_from_the_head_that_fine_tuning_trained(encoders, memory, monkeypatch):
    agent, texts = make_agent(extractor=encoders["roberta"], finetune=True, memory=memory), random_texts(*[4] * 40)
    examples = [skim.Example("", text, i % 3) for i, text in enumerate(texts)]
    learned, standardise = [], tuning.standardise

    def noting(extractor, head, lessons):
        learned.append(head(extractor(torch.stack(texts), torch.full((40,), 4))).detach())
        standardise(extractor, head, lessons)

    monkeypatch.setattr(tuning, "standardise", noting)
    skim.finetune(agent, {"finetune": examples})
    assert_close(skim.follow(agent, texts, [[0]] * 40).logits[:, 0], learned[0], atol=1e-4, rtol=1e-3)
    assert agent.extractor(torch.stack(texts), torch.full((40,), 4)).mean(0).abs().max() < 1e-3


@pytest.mark.parametrize("extractor, precision, message", [
    ("roberta", "bfloat16", "frozen already"), ("roberta", "float32", "frozen already"),
    ("cnn", "float32", "pretrained"),
])  # fmt: skip
def test_what_cannot_be_fine_tuned_is_refused_at_once(encoders, extractor, precision, message, monkeypatch):
    monkeypatch.setattr(settings, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(tuning, "update", None)
    agent = make_agent(extractor=encoders[extractor], precision=precision)
    with pytest.raises(SkimError, match=message):
        skim.finetune(agent, {"train": skim.to_examples(agent, small_rows(9))})


class LikeMps(torch.overrides.TorchFunctionMode):
    """Refuses what an Apple GPU does."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.nn.functional.scaled_dot_product_attention and options.get("dropout_p"):
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")
        value = function(*arguments, **options)
        if isinstance(value, torch.Tensor) and value.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        return value


@pytest.mark.parametrize("extractor", ["distilbert", "roberta"])
def test_fine_tuning_asks_nothing_of_an_apple_gpu_that_it_lacks(encoders, extractor):
    experiment = skim.Experiment(Config(**SMALL, extractor=encoders[extractor], finetune=True), small_rows(70))
    with LikeMps():
        experiment.prepare()
    assert experiment.untrained.extractor.fingerprint


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_after_a_kill_the_same_command_carries_on_from_the_fine_tuned_encoder(encoders, precision, monkeypatch, capsys):
    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(settings, "has_bfloat16", lambda device: precision == "bfloat16")
    flags = "--dataset", write_rows("a.csv", small_rows()), "--extractor", encoders["distilbert"], "--finetune", *QUICK
    command(*flags, "--out", "unbroken")
    shutil.rmtree("cache")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(skim, "prepare_encoder", killed)
        command(*flags, "--out", "run")
    monkeypatch.setattr(tuning, "tune", None)
    command(*flags, "--out", "run")
    assert "carrying on" in capsys.readouterr().err and result_in("run")["history"] == result_in("unbroken")["history"]
    assert_close(*(torch.load(f"{out}/model.pt")["weights"] for out in ("run", "unbroken")), rtol=0, atol=0)
    [checkpoint] = Path("cache").glob("*.pt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    assert refusal(capsys, *flags).endswith("delete it")


@pytest.mark.parametrize("killed_at, to_do", [(2, 7), (5, 3), (7, 1)])
def test_a_fine_tuning_that_is_killed_halfway_resumes_to_the_same_weights(encoders, killed_at, to_do, monkeypatch):
    def tuned(killed_at=None):
        def update(optimizer, loss):
            updates.append(loss)
            if len(updates) == killed_at:
                raise KeyboardInterrupt
            skim.update(optimizer, loss)

        updates = []
        monkeypatch.setattr(tuning, "update", update)
        config = Config(**SMALL, extractor=encoders["distilbert"], finetune=True, precision="float32")
        experiment = skim.Experiment(config, small_rows())  # 100 training texts make 7 updates
        experiment.prepare()
        return experiment.untrained.state_dict(), len(updates)

    monkeypatch.setattr(tuning, "KEEP_EVERY", 2)
    unbroken, _ = tuned()
    shutil.rmtree("cache")
    with pytest.raises(KeyboardInterrupt):
        tuned(killed_at)
    resumed, updates = tuned()
    assert updates == to_do and not list(Path("cache").glob("*.halfway"))
    assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_loaded_fine_tuned_encoder_finds_the_cache_of_its_run(encoders, precision, monkeypatch):
    monkeypatch.setattr(settings, "has_bfloat16", lambda device: precision == "bfloat16")
    skim.run(Config(**SMALL, extractor=encoders["distilbert"], finetune=True, out="run"), small_rows())
    agent = skim.load("run")
    cache.keep_on_disk(agent.extractor)
    skim.prepare_encoder(agent.extractor, dict(train=skim.to_examples(agent, small_rows())), agent.config)
    assert len(list(Path("cache").glob("*.sqlite"))) == 1


def test_an_encoder_that_was_saved_before_its_fine_tuning_loads_frozen(encoders):
    skim.save(make_agent(extractor=encoders["distilbert"], finetune=True), "run")
    assert skim.load("run").extractor.fingerprint


def test_a_fine_tuned_encoder_is_used_again_only_for_the_same_work(encoders, monkeypatch):
    def is_tuned_anew(rows=None, **changes):
        before, config = len(tunings), Config(**SMALL | changes, extractor="model", finetune=True)
        skim.Experiment(config, rows or small_rows(70)).prepare()
        return len(tunings) > before

    shutil.copytree(encoders["distilbert"], "model")
    tunings, tune = [], tuning.tune
    monkeypatch.setattr(tuning, "tune", lambda *given: tunings.append(given) or tune(*given))
    assert is_tuned_anew() and not is_tuned_anew(alpha=0.5, epochs=2, moves="any")
    assert is_tuned_anew(seed=1) and is_tuned_anew(chunk_size=5) and is_tuned_anew(small_rows(70, seed=1))
    encoder = make_agent(extractor="model").extractor.encoder
    words = encoder.embeddings.word_embeddings.weight
    words[[9, 10]] = words[[10, 9]]
    encoder.save_pretrained("model")
    assert is_tuned_anew()
