"""What the tests share: fixtures, small agents and texts, and running skim as a user does."""

import csv
import functools
import json
import random
import re
from pathlib import Path

import pytest
import torch

import skim
from skim import STOP, Config
from skim_extras.studies.outcomes import Outcome

HERE = Path(skim.__file__).parent
SAVED_RUNS = HERE / "skim_extras" / "tests" / "saved_runs"  # Every later release must open them as they are.
SAVED_RUN = SAVED_RUNS / "format-1"
TOY = functools.cache(skim.toy)  # making its 26,000 stories takes a second
WORDS = [f"w{i}" for i in range(30)]
SMALL = dict(chunk_size=4, reader_epochs=1, epochs=1, device="cpu")
BRIEF = ["--reader-epochs", "1", "--epochs", "1", "--device", "cpu"]
QUICK = ["--train-size", "64", "--test-size", "20", *BRIEF]
both_moves = pytest.mark.parametrize("moves", ["forward", "any"])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKIM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SKIM_DATA_DIR", raising=False)
    monkeypatch.setattr(skim, "toy", TOY)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders with a tiny DistilBERT and a tiny RoBERTa, under the names that --extractor knows."""
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    torch.manual_seed(0)
    toy_words = sorted(set(re.findall(r"\w+|\S", " ".join(text for text, _ in skim.toy(50)).lower())))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "pad", *WORDS, *toy_words]
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    shape = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.3)
    models = {
        "distilbert": (
            hf.DistilBertModel(hf.DistilBertConfig(vocab_size=len(pieces), hidden_dim=24, **shape)),
            hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, do_lower_case=True),
        ),
        "roberta": (
            hf.RobertaModel(hf.RobertaConfig(vocab_size=len(letters), intermediate_size=24, **shape)),
            hf.RobertaTokenizer(vocab={letter: i for i, letter in enumerate(letters)}, merges=[]),
        ),
    }
    folders = {"cnn": "cnn"}
    for name, parts in models.items():
        folders[name] = str(tmp_path_factory.mktemp(name))
        for part in parts:
            part.save_pretrained(folders[name])
    return folders


# ---- Agents, texts and episodes ----------------------------------------------------------------------------------


def make_agent(**settings):
    """An untrained agent with three labels, without dropout, whose choices depend much on what it reads."""
    config = Config(**dict(chunk_size=4, device="cpu", precision="float32") | settings)
    agent = skim.build_agent([" ".join(WORDS), " ".join([*WORDS, "too"])], ["a", "b", "c"], config).eval()
    for policy in (agent.stop_policy, agent.next_policy, agent.classifier_policy.deep):
        for weights in policy.parameters():
            torch.nn.init.normal_(weights, std=0.2)
    return agent


def random_texts(*lengths):
    return [torch.randint(8, 30, (length,)) for length in lengths]


def small_rows(count=140, seed=0):
    """Texts of 2 to 6 chunks of 4 words, with three unequal labels. Most texts name theirs, at any place."""
    rng, rows = random.Random(seed), []
    for label in rng.choices("abc", [3, 2, 1], k=count):
        words = rng.choices(WORDS[:12], k=rng.randint(6, 24))
        for _ in range(rng.randint(0, 3)):
            words[rng.randrange(len(words))] = label
        rows.append((" ".join(words), label))
    return rows


def rows_with_clues(counts, clues, noise, seed=0):
    """Texts of one chunk: two of the `clues` words that their label has, and a dozen of `noise` that tell nothing."""
    rng, rows = random.Random(seed), []
    for label, count in enumerate(counts):
        for _ in range(count):
            words = [f"c{label}x{rng.randrange(clues)}" for _ in range(2)]
            words += [f"n{rng.randrange(noise)}" for _ in range(12)]
            rows.append((" ".join(rng.sample(words, 14)), str(label)))
    return rows


def paths_of(episodes):
    return [[chunk for chunk in row if chunk != STOP] for row in episodes.path.tolist()]


def along(paths):
    """A `choose` for skim.rollout that takes the given paths."""
    return lambda policy, seen: torch.tensor([[*paths[row], STOP][seen.step] for row in seen.rows])


def gradient(value, agent):
    parts = torch.autograd.grad(value, [*agent.parameters()], retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def thought(agent, chunks):
    """The summary and the labels' log-probabilities after these chunks, from the agent's layers."""
    vectors, past = [agent.extractor(chunk[None], torch.tensor([len(chunk)]))[0] for chunk in chunks], None
    for vector in vectors:
        past = agent.memory.lstm(vector, past)
    summary, classifier = torch.cat([past[0], torch.stack(vectors).amax(0)]), agent.classifier_policy
    return summary, (classifier.deep(summary) + classifier.direct(summary)).log_softmax(0)


def outcome(guesses, confidences=(), costs=(), path=None, returns=()):
    return Outcome(path or list(range(len(guesses))), guesses, confidences, [], returns, costs)


class EvenChunks(skim.Environment):
    """Only even chunks may be read, a place also tells a chunk's length, and the agent knows its text's."""

    hint_width = 1

    def __init__(self, config):
        super().__init__(config)
        self.place_width += 1

    def observe(self, step, rows, position):
        seen = super().observe(step, rows, position)
        seen.legal[:, 1:STOP:2] = False
        seen.places = torch.cat([seen.places, self.lengths[rows, :, None]], 2)
        seen.hints = self.count[rows, None].float()
        return seen


def assert_disjoint(splits):
    texts = [{" ".join(text.lower().split()) for text, _ in rows} for rows in splits.values()]
    assert sum(map(len, texts)) == len(set.union(*texts))


def spy(monkeypatch, module, name):
    """Gives a list that gains the arguments and the value of each call of that module's function `name`."""
    calls, function = [], vars(module)[name]  # not getattr: to patch a name that skim only forwards does nothing

    def watched(*arguments, **options):
        calls.append((arguments, value := function(*arguments, **options)))
        return value

    monkeypatch.setattr(module, name, watched)
    return calls


# ---- Running skim as a user does ---------------------------------------------------------------------------------


def command(*flags):
    skim.main([str(flag) for flag in flags])


def refusal(capsys, *flags):
    with pytest.raises(SystemExit) as stopped:
        command(*flags)
    assert stopped.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def answers(capsys, *flags):
    """The lines that a command prints, as dictionaries."""
    capsys.readouterr()
    command(*flags)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def result_in(folder):
    return json.loads(Path(folder, "result.json").read_text())


def finished(experiment):
    """The saved result of an experiment that has a reader."""
    experiment.train_agent()
    experiment.test()
    experiment.save()
    return result_in(experiment.folder)


def write_rows(name, rows, header=("text", "label"), encoding="utf-8"):
    with open(name, "w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([header, *rows])
    return name
