"""Fine-tuning: what of an encoder, and of each text, a laptop can afford to train, and the one epoch that does it."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

TOKENS = 80  # of each text
LAYERS = 6  # the top ones, which saves RoBERTa a third of the time
BATCH_SIZE = 16  # texts. A single epoch needs many updates.
RATE = 6e-5  # at BERT's width. A wider encoder takes shorter steps, in proportion.
BERT_WIDTH = 768
HEAD_RATE = 1e-3
WARM_UP = 0.06  # the share of the updates over which the rates rise. Then they fall in a line to 0.
RECIPE = [TOKENS, LAYERS, BATCH_SIZE, RATE, HEAD_RATE, WARM_UP]  # all of them: a kept encoder goes by these


class Lesson(NamedTuple):
    chunks: list[Tensor]  # a few of one text's
    label: int


def tune(agent: Any, examples: list[Any], update: Callable[..., None], progress_bar: Callable[..., Any]) -> None:
    """Trains the encoder's top layers under a throwaway linear head, and freezes them. `update` takes one step."""
    extractor = agent.extractor
    if not hasattr(extractor, "fingerprint"):
        raise ValueError(f"only a pretrained extractor can be fine-tuned, and not a {type(extractor).__name__}")
    if extractor.fingerprint:
        raise ValueError("this encoder is frozen already: build it with Config(finetune=True)")
    extractor.eval()  # No dropout: one epoch leaves little time to memorise.
    lessons = lessons_from(examples, agent.config.chunk_size)
    centre(extractor, lessons[:64])
    head = nn.Linear(extractor.width, len(agent.labels)).to(extractor.mean.device)
    groups: list[dict[str, Any]] = [
        dict(params=top_layers(extractor.encoder).parameters(), lr=RATE * BERT_WIDTH / extractor.width),
        dict(params=head.parameters(), lr=HEAD_RATE),
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    batches = [lessons[start : start + BATCH_SIZE] for start in range(0, len(lessons), BATCH_SIZE)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: share_of_rate(done, len(batches)))
    hits: list[bool] = []  # each from before the text was learned from
    for batch in (bar := progress_bar(batches, "fine-tuning")):
        logits = verdicts(extractor, head, batch)
        labels = torch.tensor([lesson.label for lesson in batch], device=logits.device)
        update(optimizer, F.cross_entropy(logits, labels))
        schedule.step()
        hits = (hits + (logits.argmax(1) == labels).tolist())[-1000:]
        bar.set_postfix_str(f"{sum(hits) / len(hits):.1%} of the last {len(hits):,} texts", False)
    extractor.freeze()


def lessons_from(examples: list[Any], chunk_size: int) -> list[Lesson]:
    """In random order, with as many random chunks of each text as fit in TOKENS, and one at least."""
    lessons = []
    for example in random.sample(examples, len(examples)):
        chunks = example.tokens.split(chunk_size)
        count = min(max(1, TOKENS // chunk_size), len(chunks))
        lessons.append(Lesson(random.sample(chunks, count), example.label))
    return lessons


@torch.no_grad()
def centre(extractor: Any, lessons: list[Lesson]) -> None:
    """Most of a raw vector is the same for every chunk, and would drown the rest."""
    specimens = [chunk.tolist() for lesson in lessons for chunk in lesson.chunks]
    extractor.mean.copy_(extractor.encode(specimens).mean(0))


def top_layers(encoder: nn.Module) -> nn.Module:
    """Leaves only these free to learn."""
    layers = next(part for part in encoder.modules() if isinstance(part, nn.ModuleList))
    encoder.requires_grad_(False)
    return layers[-LAYERS:].requires_grad_(True)


def share_of_rate(done: int, updates: int) -> float:
    rising = (done + 1) / (WARM_UP * updates)
    falling = 1 - done / updates
    return min(rising, falling)


def verdicts(extractor: Any, head: nn.Module, lessons: list[Lesson]) -> Tensor:
    """Each text's logits: the sum of its chunks'. So a chunk that says little can learn to add little."""
    chunks = [chunk for lesson in lessons for chunk in lesson.chunks]
    device = extractor.mean.device
    tokens = pad_sequence(chunks, batch_first=True).to(device)
    lengths = torch.tensor([len(chunk) for chunk in chunks], device=device)
    by_text = head(extractor(tokens, lengths)).split([len(lesson.chunks) for lesson in lessons])
    return torch.stack([logits.sum(0) for logits in by_text])
