"""Which encoders skim takes, and where and in what precision it runs them."""

import contextlib
import json
import random
import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import skim
from skim import Config, SkimError
from skim_extras import settings
from skim_extras.encoders import checks, pretrained
from skim_extras.tests.helpers import QUICK, make_agent, random_texts, refusal, small_rows


def tiny_model(kind, encoders, **shape):
    """A folder with a random model of this kind, and a BERT's tokenizer."""
    import transformers as hf

    shape = dict(vocab_size=99, hidden_size=16, num_attention_heads=2, pad_token_id=0) | shape
    hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **shape)).save_pretrained(kind)
    hf.AutoTokenizer.from_pretrained(encoders["distilbert"]).save_pretrained(kind)
    return kind


LAYER = dict(num_hidden_layers=1, intermediate_size=24)


@pytest.mark.parametrize("kind, shape, exact", [
    ("bert", {}, True), ("xlm-roberta", {}, True), ("camembert", {}, True), ("mpnet", {}, True),
    ("modernbert", {}, False), ("mobilebert", dict(embedding_size=8, intra_bottleneck_size=8), False),
    ("deberta-v2", {}, False), ("longformer", dict(attention_window=4), False),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_encoders_flops_are_right_or_are_called_an_estimate(encoders, kind, shape, exact, capsys):
    config = Config(extractor=tiny_model(kind, encoders, **LAYER, **shape), precision="float32", device="cpu")
    read = skim.Experiment(config, small_rows(70)).untrained.extractor.eval()
    assert ("FLOPs are an estimate" in capsys.readouterr().err) != exact
    read.encoder.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        assert read(torch.tensor([[9, 10, 11]]), torch.tensor([3])).shape == (1, 16)
    assert not exact or read.flops(torch.tensor(3)) == counter.get_total_flops()


@pytest.mark.parametrize("kind, shape", [
    ("xlm", dict(num_hidden_layers=1)), ("squeezebert", LAYER | dict(embedding_size=16)),
    ("funnel", dict(block_sizes=[1, 1], d_inner=24, d_head=8, architectures=["FunnelModel"])),
])  # fmt: skip
def test_an_encoder_that_cannot_be_run_is_refused_by_name(encoders, kind, shape, capsys):
    assert f"a {kind} model" in refusal(capsys, "--extractor", tiny_model(kind, encoders, **shape), *QUICK)


def test_a_slow_tokenizer_is_refused_by_name(encoders, capsys):
    import transformers as hf

    folder = tiny_model("bert", encoders, **LAYER)
    Path(folder, "tokenizer.json").unlink()
    hf.CanineTokenizer().save_pretrained(folder)
    assert "slow tokenizer" in refusal(capsys, "--extractor", folder, *QUICK)


def test_a_chunk_that_is_longer_than_the_encoder_can_take_is_refused(encoders, capsys):
    assert "508 at most" in refusal(capsys, "--extractor", encoders["distilbert"], "--chunk-size", 509, *QUICK)


def test_an_encoder_fetches_no_kernels_from_the_hub(encoders, monkeypatch):
    import transformers as hf

    asked = []
    monkeypatch.setattr(hf.PreTrainedModel, "set_use_kernels", lambda model, use, *_: asked.append(use))
    make_agent(extractor=encoders["distilbert"])
    assert asked == [False]


def test_auto_gives_an_accelerator_only_to_an_encoder(monkeypatch):
    monkeypatch.setattr(settings, "works", lambda device: device != "cuda")
    configs = Config(), Config(extractor="roberta"), Config(device="mps")
    assert [config.resolved().device for config in configs] == ["cpu", "mps", "mps"]


def test_a_card_that_torch_has_no_kernels_for_is_passed_over_and_named(monkeypatch, capsys):
    def ones(*shape, device, usual=torch.ones):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return usual(*shape, device=device)

    monkeypatch.setattr(settings, "works", settings.works.__wrapped__)  # which has no memory of this machine
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", ones)
    assert Config(extractor="roberta").resolved().device == "cpu" and "no kernel image" in capsys.readouterr().err
    with pytest.raises(SkimError, match="use --device cpu"):
        Config(device="cuda").resolved()


@pytest.mark.parametrize("file, entry", [
    ("config.json", dict(model_type="mine", auto_map={"AutoConfig": "own.Mine", "AutoModel": "own.Mine"})),
    ("tokenizer_config.json", dict(tokenizer_class="Mine", auto_map={"AutoTokenizer": ["own.Mine", "own.Mine"]})),
])  # fmt: skip
def test_a_models_own_code_is_never_run_and_nobody_is_asked(encoders, file, entry, monkeypatch):
    asked, folder = [], Path(shutil.copytree(encoders["distilbert"], "model"))
    monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or "y")
    (folder / "own.py").write_text("open('it ran', 'w').close()")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | entry))
    packed = {name: (folder / name).read_text() for name in checks.FILES}
    for load in lambda: pretrained.load_encoder(Config(extractor="model")), lambda: checks.unpack_encoder(packed):
        with contextlib.suppress(SkimError):
            load()
    assert not asked and not Path("it ran").exists()


def test_special_tokens_stay_text_for_a_tokenizer_that_has_them_among_its_pieces(encoders):
    import transformers as hf

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "<", ">", "/", *"smak", "<mask>"]
    tokenizer = hf.XLMRobertaTokenizer(vocab=[(piece, 0.0 if len(piece) > 1 else -5.0) for piece in pieces])
    read = skim.Pretrained(Config(), (tokenizer, make_agent(extractor=encoders["roberta"]).extractor.encoder))
    ids, starts = read.tokenize("a <s> <mask>")
    assert "".join(tokenizer.convert_ids_to_tokens(ids)).replace("▁", "") == "a<s><mask>" and len(starts) == len(ids)
    assert not set(ids) & set(tokenizer.all_special_ids)


@pytest.mark.parametrize("feature, has_onednn, precision", [
    ("avx512_bf16", True, "bfloat16"), ("bf16", True, "bfloat16"), ("avx2", True, "float32"),
    pytest.param("bf16", False, "float32", id="a Mac"),
    pytest.param(None, True, "float32", id="a torch that can't tell"),
])  # fmt: skip
def test_auto_is_bfloat16_only_where_the_processor_has_it_and_torch_can_use_it(
    feature, has_onednn, precision, monkeypatch
):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: has_onednn)
    monkeypatch.setattr(torch.cpu, "get_capabilities", {feature: True}.copy, raising=False)
    if not feature:
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    assert Config(extractor="roberta", device="cpu").resolved().precision == precision
    assert Config(extractor="roberta", device="cpu", precision="float32").resolved().precision == "float32"
    if precision == "float32":
        with pytest.raises(SkimError, match="bfloat16 needs"):
            Config(extractor="roberta", device="cpu", precision="bfloat16").resolved()


def test_the_device_and_the_precision_reach_the_weights_and_the_batches(encoders, monkeypatch):
    monkeypatch.setattr(settings, "has_bfloat16", lambda device: True)
    for precision in "float32", "bfloat16":
        agent = make_agent(extractor=encoders["roberta"], precision=precision)
        assert agent.extractor.encoder.dtype == getattr(torch, precision)
    config = Config().resolved()
    config.device = "meta"  # the one other device that every machine has
    monkeypatch.setattr(Config, "resolved", lambda config: config)
    [(texts, labels)] = skim.batches([skim.Example("", *random_texts(4), 0)], config)
    weights = [*skim.build_agent(["a"], ["a", "b"], config).parameters()]
    assert {tensor.device.type for tensor in [labels, *skim.split_into_chunks(texts, 4, "meta"), *weights]} == {"meta"}


def test_an_encoder_is_frozen_unless_it_is_to_be_fine_tuned(encoders):
    for finetune in (False, True):
        agent = make_agent(extractor=encoders["roberta"], finetune=finetune)
        assert {weights.requires_grad for weights in agent.extractor.parameters()} == {finetune}


@pytest.mark.parametrize("extractor", ["distilbert", "roberta"])
def test_special_tokens_in_a_text_are_text(encoders, extractor):
    read = make_agent(extractor=encoders[extractor]).extractor
    ids, _ = read.tokenize("[PAD] <s> <pad> </s> <mask> [SEP]")
    assert ids and set(ids) & set(read.tokenizer.all_special_ids) <= {read.tokenizer.unk_token_id}


def test_an_encoders_vectors_are_standardised_however_often_it_is_prepared(encoders):
    agent, texts = make_agent(extractor=encoders["distilbert"]), random_texts(*[4] * 40)
    for _ in range(2):
        skim.prepare_encoder(agent.extractor, {"train": [skim.Example("", text, 0) for text in texts]}, agent.config)
        vectors = agent.extractor(torch.stack(texts), torch.full((40,), 4))
        assert vectors.mean(0).abs().max() < 1e-3 and (vectors.std(0, False) - 1).abs().max() < 1e-3


@pytest.mark.download
@pytest.mark.parametrize("extractor, flops", [("distilbert", 0.85e9), ("roberta", 1.71e9)])
def test_the_real_encoders_load_and_know_that_like_texts_are_alike(extractor, flops):
    agent = make_agent(extractor=extractor, chunk_size=20)
    texts = ["The team won the match.", "The side won the game.", "Bake the bread <mask> [PAD] for an hour."]
    examples = skim.to_examples(agent, [(text, "a") for text in texts])
    assert not set(examples[2].tokens.tolist()) & set(agent.extractor.tokenizer.all_special_ids)
    match, game, bread = agent.extractor.encode([example.tokens.tolist() for example in examples])
    assert (match - game).norm() < (match - bread).norm()
    assert agent.extractor.flops(torch.tensor(18)).item() / 2 == pytest.approx(flops, rel=0.005)


@pytest.mark.download
def test_on_sixty_rows_the_agent_is_no_surer_than_it_is_right():
    rng, moods = random.Random(0), {"good": ["fine", "tasty", "lovely"], "bad": ["awful", "stale", "bland"]}
    things = "soup bread fish cake rice stew pie salad".split()

    def rows(count):  # a fifth of the labels are drawn at random, so nobody can be right more than 9 times in 10
        for mood in rng.choices(list(moods), k=count):
            text = f"The {' and the '.join(rng.sample(things, 3))} were {rng.choice(moods[mood])}."
            yield text, mood if rng.random() < 0.8 else rng.choice(list(moods))

    config = Config(extractor="sentence-transformers/all-MiniLM-L6-v2", epochs=1, out="run")
    skim.run(config, rows(60))
    texts, labels = zip(*rows(300))
    answers = skim.load("run").predict(texts)
    accuracy = fmean(answer["label"] == label for answer, label in zip(answers, labels))
    assert accuracy > 0.7 and fmean(answer["confidence"] for answer in answers) < accuracy + 0.08
