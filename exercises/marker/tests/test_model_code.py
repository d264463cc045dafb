"""A model's folder may hold code of its own. The coursework never asks about it, and never runs it."""

import builtins
import json

import pytest
import transformers as hf
from support import hub

import skim

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good"]
OWN_CLASSES = ["AutoConfig", "AutoModel", "AutoModelForCausalLM", "AutoModelForSequenceClassification"]


def write_model_with_code(folder, trace, own_tokenizer):
    """Its code makes the file `trace`. Unless the tokenizer is its own too, that loads, and the model is reached."""
    hf.BertTokenizer({token: i for i, token in enumerate(TOKENS)}).save_pretrained(folder)
    (folder / "own.py").write_text(f"open({str(trace)!r}, 'w').close()", encoding="utf-8")
    settings = dict(model_type="its-own", auto_map=dict.fromkeys(OWN_CLASSES, "own.Own"))
    (folder / "config.json").write_text(json.dumps(settings), encoding="utf-8")
    if own_tokenizer:
        settings = dict(tokenizer_class="Own", auto_map=dict(AutoTokenizer=["own.Own", "own.Own"]))
        (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")


@pytest.mark.parametrize("own_tokenizer", [False, True])
@pytest.mark.parametrize("kind", OWN_CLASSES[1:])
def test_a_model_that_needs_its_own_code_is_refused_unasked(kind, own_tokenizer, tmp_path, monkeypatch):
    folder = tmp_path / "model"
    trace = tmp_path / "ran"
    write_model_with_code(folder, trace, own_tokenizer)
    questions = []
    monkeypatch.setattr(builtins, "input", lambda question: questions.append(question) or "y")
    with pytest.raises(skim.SkimError, match="can't load the model"):
        hub.load(str(folder), kind)
    assert questions == []
    assert not trace.exists()
