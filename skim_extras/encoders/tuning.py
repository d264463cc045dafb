"""Fine-tuning: what of an encoder, and of each text, a laptop can afford to train, and the one epoch that does it."""

import random
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import skim
from skim import Agent, Chunk, Data, Example, Figures, require

from ..building import custom_parts
from ..helpers import share_of_rate, update
from .pretrained import Pretrained, fingerprint_of, is_pretrained

TOKENS = 80  # of each text
LAYERS = 6  # the top ones, which saves RoBERTa a third of the time
BATCH_SIZE = 16  # texts. A single epoch needs many updates.
RATE = 6e-5  # at BERT's width. A wider encoder takes shorter steps, in proportion.
BERT_WIDTH = 768
HEAD_RATE = 1e-3
WARM_UP = 0.06  # the share of the updates over which the rates rise. Then they fall in a line to 0.
SPECIMENS = 512  # texts, whose chunks give the mean and the spread of the vectors
RECIPE = [TOKENS, LAYERS, BATCH_SIZE, RATE, HEAD_RATE, WARM_UP, SPECIMENS]  # all of them: a kept encoder goes by these
KEEP_EVERY = 500  # updates, which is the most that a kill can cost
Keeper = Callable[[Figures], None]


class Lesson(NamedTuple):
    chunks: list[Tensor]  # a few of one text's
    label: int


def finetune(agent: Agent, data: Data) -> None:
    """Trains the top of the agent's encoder, then freezes it: one epoch on a few random chunks of each text."""
    head = tune(agent, examples_for(data))
    adopt(agent, head)


def examples_for(data: Data) -> list[Example]:
    """The texts that were set aside for it, or else the training texts."""
    return data.get("finetune") or data["train"]


def tune(agent: Agent, examples: list[Example], so_far: Figures | None = None, keep: Keeper | None = None) -> nn.Linear:
    """Trains the encoder under a linear head, and freezes it. Gives the head, for the mean of a text's vectors.

    Now and then `keep` is given the progress, from which a later call can carry on if it gets that as `so_far`.
    """
    extractor = agent.extractor
    kind = type(extractor).__name__
    require(is_pretrained(extractor), f"only a pretrained extractor can be fine-tuned, and not a {kind}")
    require(not extractor.is_frozen, "this encoder is frozen already: build it with Config(finetune=True)")
    extractor.eval()  # No dropout: one epoch leaves little time to memorise.
    with skim.seeded(agent.config):
        lessons = lessons_from(examples, agent.config.chunk_size)
        centre(extractor, lessons[:64])
        head = new_head(agent)
        one_epoch(extractor, head, lessons, so_far, keep)
    extractor.fingerprint = fingerprint_of(extractor.encoder)
    extractor.freeze()
    standardise(extractor, head, lessons[:SPECIMENS])
    return head


def new_head(agent: Agent) -> nn.Linear:
    return nn.Linear(agent.extractor.width, len(agent.labels)).to(agent.config.device)


def one_epoch(
    extractor: Pretrained, head: nn.Linear, lessons: list[Lesson], so_far: Figures | None, keep: Keeper | None
) -> None:
    layers = top_layers(extractor.encoder)
    encoder_rate = RATE * BERT_WIDTH / extractor.width
    optimizer = skim.adam({layers: encoder_rate, head: HEAD_RATE})
    batches = [lessons[start : start + BATCH_SIZE] for start in range(0, len(lessons), BATCH_SIZE)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: share_of_rate(done, len(batches), WARM_UP))
    changing: Figures = {"layers": layers, "head": head, "optimizer": optimizer, "schedule": schedule}
    for name, state in (so_far or {}).items():
        changing[name].load_state_dict(state)
    hits: list[bool] = []  # each from before the text was learned from
    bar = skim.progress_bar(batches[schedule.last_epoch :], "fine-tuning")  # the schedule counts the updates
    for batch in bar:
        logits = verdicts(extractor, head, batch)
        labels = torch.tensor([lesson.label for lesson in batch], device=logits.device)
        update(optimizer, F.cross_entropy(logits, labels))
        schedule.step()
        if keep and schedule.last_epoch % KEEP_EVERY == 0:
            keep({name: part.state_dict() for name, part in changing.items()})
        hits = (hits + (logits.argmax(1) == labels).tolist())[-1000:]
        bar.set_postfix_str(f"{fmean(hits):.1%} of the last {len(hits):,} texts", refresh=False)


@torch.no_grad()  # the head is only rewritten, and learns nothing
def standardise(extractor: Pretrained, head: nn.Linear, lessons: list[Lesson]) -> None:
    """Measures the tuned vectors, and rewrites the head to give the same logits from their standardised mean."""
    old_centre = extractor.mean.clone()
    skim.Encoder.measure(extractor, chunks_of(lessons))
    summed = fmean(len(lesson.chunks) for lesson in lessons)  # the head learned on a sum of so many chunks
    head.bias.copy_(summed * head(extractor.mean - old_centre))
    head.weight.mul_(summed * extractor.std)


@torch.no_grad()  # these are the reader's starting weights
def adopt(agent: Agent, head: nn.Linear) -> None:
    """Makes the head the classifier's short cut, so that the reader starts from what fine-tuning learned.

    The head is for a mean of chunks, and the summary has their maximum. They agree on one chunk. Stage 1 adapts it.
    """
    extractor = agent.extractor
    if "memory" in custom_parts(agent):  # only skim's own summary is known to end on a vector like a chunk's
        return
    classifier = agent.classifier_policy
    for weights in [*classifier.direct.parameters(), *classifier.deep[-1].parameters()]:
        weights.zero_()
    classifier.direct.weight[:, -extractor.width :] = head.weight
    classifier.direct.bias.copy_(head.bias)


def lessons_from(examples: list[Example], chunk_size: int) -> list[Lesson]:
    """In random order, with as many random chunks of each text as fit in TOKENS, and one at least."""
    lessons = []
    for example in random.sample(examples, len(examples)):
        chunks = example.tokens.split(chunk_size)
        count = min(max(1, TOKENS // chunk_size), len(chunks))
        lessons.append(Lesson(random.sample(chunks, count), example.label))
    return lessons


def chunks_of(lessons: list[Lesson]) -> list[Chunk]:
    return [tuple(chunk.tolist()) for lesson in lessons for chunk in lesson.chunks]


@torch.no_grad()  # this only measures
def centre(extractor: Pretrained, lessons: list[Lesson]) -> None:
    """Most of a raw vector is the same for every chunk, and would drown the rest."""
    with in_its_precision(extractor):
        extractor.mean.copy_(extractor.encode(chunks_of(lessons)).mean(0))


def in_its_precision(extractor: Pretrained) -> torch.autocast:
    """Weights that learn stay in float32, and only their products are rounded."""
    return torch.autocast(extractor.mean.device.type, torch.bfloat16, enabled=extractor.precision == "bfloat16")


def top_layers(encoder: nn.Module) -> nn.Module:
    """Leaves only these free to learn."""
    layers = next(part for part in encoder.modules() if isinstance(part, nn.ModuleList))
    encoder.requires_grad_(False)
    return layers[-LAYERS:].requires_grad_(True)


def verdicts(extractor: Pretrained, head: nn.Module, lessons: list[Lesson]) -> Tensor:
    """Each text's logits: the sum of its chunks'. So a chunk that says little can learn to add little."""
    chunks = [chunk for lesson in lessons for chunk in lesson.chunks]
    device = extractor.mean.device
    tokens = pad_sequence(chunks, batch_first=True).to(device)
    lengths = torch.tensor([len(chunk) for chunk in chunks], device=device)
    with in_its_precision(extractor):
        vectors = extractor(tokens, lengths)
    by_text = head(vectors).split([len(lesson.chunks) for lesson in lessons])
    return torch.stack([logits.sum(0) for logits in by_text])
