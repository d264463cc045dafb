"""Assignment 9. Writing headlines

Goal     Train a policy whose actions are words: to copy an editor, then to score well on ROUGE-L, then to do both.
Reading  The lecture's slides on Paulus et al. (2017), "A Deep Reinforced Model for Abstractive Summarization". Then
         support/seq2seq.py, and the toy in support/corpora/headlines.py.
Links    The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
         Paulus et al.: https://arxiv.org/abs/1705.04304
Time     About 4 hours. A run on the toy takes under half a minute, and `--dataset headlines`
         about 30 minutes.
Mark     Every check passes. On the toy `ml` writes as an editor would, and `rl` and `mixed` reach a ROUGE-L of 45%.

An episode writes a headline y for a text x, a word at a time. Teacher forcing makes the editor's headline y* likelier.
But a headline is judged whole, by r(y), its ROUGE-L against y*, which has no gradient. So sample a headline yˢ, and use
REINFORCE, as skim does. The baseline is self-critical: the reward of ŷ, which takes the likeliest word at every step.

    L_ml = − Σ_t log p(y*_t | y*_1 ... y*_(t−1), x)
    L_rl = (r(ŷ) − r(yˢ)) · Σ_t log p(yˢ_t | yˢ_1 ... yˢ_(t−1), x)
    L_mixed = γ·L_rl + (1 − γ)·L_ml

The sums count the step that writes END. This γ is no discount: there is none.

Departures from the slides
- Small GRUs, trained for minutes to write a headline from a news item's first 30 words. On news they start from T5's
  word vectors, and also read what its frozen encoder makes of the text. See support/summarising/.
- Few words can be generated. A word of y* that can be neither generated nor copied adds nothing to L_ml.
- The decoder is also told where in the text its last word stands.
- On news, tests use a beam that forbids a word to come twice. Training, and the toy's test, have neither.
- People scored the slides' readability. Here you are the judge, since the programs that we tried prefer a model's
  headlines, or a scrap of the text, to the editors'.

Questions
1. From `EDITORS`, work out the toy's expected ROUGE-L for each editor's headline. Why does `ml` write the worst one?
   Find a headline that beats them all, and that no editor would write.
2. When is the gradient of L_rl zero for a text? Why can't training begin with L_rl?
3. With `--dataset headlines`, read `rl`'s headlines beside `ml`'s. Which words has it given up? Why does ROUGE-L pay
   for that, and what keeps `mixed` from doing the same?
4. Which columns show that `rl` reads worse, and which hide it? Find a headline that reads well, and is false.
5. `ml` makes as many updates as `rl` does. What would a comparison without those leave open? What is still unequal?
6. `no_intra` is `ml` without either kind of intra-attention. Which column should show that most? Does it?
7. On the slides the reward adds 3.6 points of ROUGE-L. What does it add on news, beside the gaps between seeds and what
   `no_intra` gets? Why so much less than on the toy? What would you check before you reported a gain from RL?
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from support import seq2seq, systems
from support.corpora import headlines
from support.corpora.headlines import Story
from support.measures import readability
from support.seq2seq import END, Encoded, Seq2Seq, Shape, Vocabulary
from support.summarising import beam
from support.summarising.start import Start
from torch import Tensor, nn

import skim


class Plan(NamedTuple):
    shape: Shape
    batch_size: int
    updates: tuple[int, int]  # of the teacher forcing that all three systems start from, and of each one's own loss
    rates: tuple[float, float]
    gamma: float  # the share of the self-critical loss in the mixed one
    beam: int = 0  # headlines that a test grows side by side. With none, it takes the likeliest word at each step.


PLANS = {
    "toy": Plan(
        Shape(known=40, spoken=16, longest=8, embedding=16, width=32, dropout=0),
        batch_size=32,
        updates=(220, 50),
        rates=(2e-2, 5e-3),
        gamma=0.95,
    ),
    "headlines": Plan(
        Shape(known=6000, spoken=1500, longest=14, embedding=128, width=192, dropout=0.2),
        batch_size=64,
        updates=(1500, 500),
        rates=(3e-3, 4e-4),
        gamma=0.97,
        beam=4,
    ),
}

# ---- The policy: copy or generate ----------------------------------------------------------------


class Summariser(Seq2Seq):
    """`Seq2Seq` with intra-attention, and with a second way to write a word: to copy it from the text."""

    def __init__(self, shape: Shape, pretrained: Start | None = None) -> None:
        super().__init__(shape, contexts=2)
        self.own_key = nn.Linear(shape.width, shape.width, bias=False)
        self.switch = nn.Linear(3 * shape.width, 1)
        self.locate = nn.Linear(shape.width, shape.embedding, bias=False)
        self.pretrained = pretrained
        if pretrained:
            self.embedding.weight.data.copy_(pretrained.embeddings(shape.known, shape.embedding))
            self.adapt = nn.Linear(pretrained.width, shape.embedding)

    def read(self, texts: Tensor) -> Tensor:
        if not self.pretrained:
            return self.embed(texts)
        return self.embed(texts) + self.adapt(self.dropout(self.pretrained.in_context(texts)))

    def choices(self, encoded: Encoded) -> Tensor:
        return torch.cat([super().choices(encoded), encoded.words], 1)  # (B, spoken + L)

    def columns(self, encoded: Encoded, words: Tensor) -> Tensor:
        generated = super().columns(encoded, words)
        in_text, first_place = (words[:, :, None] == encoded.words[:, None]).max(2)
        only_copied = in_text & (words >= END + self.shape.spoken)
        return torch.where(only_copied, self.shape.spoken + first_place, generated)

    def feed(self, encoded: Encoded, previous: Tensor) -> Tensor:
        """Rare words share one vector, so the decoder is also told where in the text its last word stands."""
        places = previous[:, :, None] == encoded.words[:, None]  # (B, T, L)
        shares = places / places.sum(2, keepdim=True).clamp(min=1)
        return self.embed(previous) + self.locate(shares @ encoded.states)

    def attend_to_text(self, encoded: Encoded, states: Tensor) -> Tensor:
        """(B, T, L) Intra-temporal attention: a word that earlier steps attended to counts for less."""
        scores = states @ encoded.keys.mT
        # e′_t = exp(e_t) / Σ_(j<t) exp(e_j), in logs. The first step has no past to divide by.
        earlier = nn.functional.pad(scores.logcumsumexp(1)[:, :-1], (0, 0, 1, 0))
        return seq2seq.over_words(scores - earlier, encoded)

    def attend_to_self(self, states: Tensor) -> Tensor:
        """(B, T, T) Intra-decoder attention: each step looks at the steps before it. The first gets zeros."""
        scores = states @ self.own_key(states).mT
        before = torch.ones_like(scores, dtype=torch.bool).tril(-1)
        return scores.masked_fill(~before, seq2seq.NEVER).softmax(2) * before

    def policy(self, encoded: Encoded, states: Tensor, steps: Tensor) -> Tensor:
        """p(word) = p(generate)·p(word | generate) + p(copy)·(the attention on the places that hold the word)."""
        attention = self.attend_to_text(encoded, states)
        text_context = attention @ encoded.states
        own_context = self.attend_to_self(states) @ states
        features = torch.cat([states, text_context, own_context], 2)[steps]  # (n, 3H)
        p_copy = self.switch(features).sigmoid()  # (n, 1)
        generated = (1 - p_copy) * self.generate(features).softmax(1)  # (n, spoken)
        copied = p_copy * attention[steps]  # (n, L)
        # All the ways to write a word add up in the first column that stands for it.
        columns = self.columns(encoded, encoded.words).clamp(min=0)  # (B, L). Padding has no attention to add.
        rows, _ = steps.nonzero(as_tuple=True)
        p_word = torch.cat([generated, torch.zeros_like(copied)], 1).scatter_add(1, columns[rows], copied)
        return (p_word + 1e-20).log()


class WithoutIntraAttention(Summariser):
    """For comparison. Each step attends to the text afresh, and not at all to the earlier steps."""

    def attend_to_text(self, encoded: Encoded, states: Tensor) -> Tensor:
        return seq2seq.over_words(states @ encoded.keys.mT, encoded)

    def attend_to_self(self, states: Tensor) -> Tensor:
        return torch.zeros_like(states @ states.mT)


# ---- The reward ----------------------------------------------------------------------------------


def f_score(shared: int, written: int, wanted: int) -> float:
    """The harmonic mean of the precision, shared / written, and the recall, shared / wanted."""
    return 2 * shared / (written + wanted) if shared else 0.0


def rouge_n(summary: Sequence[Any], reference: Sequence[Any], n: int) -> float:
    """The F-score of the runs of n words that the two have in common."""
    written = Counter(tuple(summary[i : i + n]) for i in range(len(summary) - n + 1))
    wanted = Counter(tuple(reference[i : i + n]) for i in range(len(reference) - n + 1))
    return f_score((written & wanted).total(), written.total(), wanted.total())


def rouge_l(summary: Sequence[Any], reference: Sequence[Any]) -> float:
    """The F-score of the longest common subsequence: words in order, with gaps allowed. A text may be empty."""
    # BEGIN SOLUTION
    # longest[i][j] is for the summary's first i words and the reference's first j.
    longest = [[0] * (len(reference) + 1) for _ in range(len(summary) + 1)]
    for i, written in enumerate(summary):
        for j, wanted in enumerate(reference):
            if written == wanted:
                longest[i + 1][j + 1] = longest[i][j] + 1
            else:
                longest[i + 1][j + 1] = max(longest[i][j + 1], longest[i + 1][j])
    return f_score(longest[-1][-1], len(summary), len(reference))
    # END SOLUTION


def rewards_for(summaries: Tensor, references: Tensor) -> Tensor:
    """(B, T), the shape of `summaries`. Each one's ROUGE-L comes at its last step, and every other step earns 0.

    END and PAD are no words. See `seq2seq.unpadded` and `seq2seq.last_steps`.
    """
    # BEGIN SOLUTION
    pairs = zip(seq2seq.unpadded(summaries), seq2seq.unpadded(references))
    scores = torch.tensor([rouge_l(summary, reference) for summary, reference in pairs])
    return scores[:, None] * seq2seq.last_steps(summaries)
    # END SOLUTION


# ---- The three losses ----------------------------------------------------------------------------


class Batch(NamedTuple):
    texts: Tensor  # (B, L)
    references: Tensor  # (B, T) the editors' headlines


def ml_loss(model: Summariser, batch: Batch) -> Tensor:
    """L_ml, as a mean over the batch. It needs `model.encode` and `model.log_probs`."""
    # BEGIN SOLUTION
    log_probs = model.log_probs(model.encode(batch.texts), batch.references)
    return -log_probs.sum(1).mean()
    # END SOLUTION


def rl_loss(model: Summariser, batch: Batch) -> Tensor:
    """L_rl, as a mean over the batch, with one sample for each text. See `model.write` and `skim.reinforce_loss`."""
    # BEGIN SOLUTION
    encoded = model.encode(batch.texts)
    sampled = model.write(encoded, seq2seq.sample)
    greedy = model.write(encoded, seq2seq.likeliest)
    rewards = rewards_for(sampled, batch.references)
    baseline = rewards_for(greedy, batch.references).sum(1, keepdim=True)  # (B, 1) the same at every step
    return skim.reinforce_loss(model.log_probs(encoded, sampled), rewards, 1.0, baseline)
    # END SOLUTION


def mixed_loss(model: Summariser, batch: Batch, gamma: float) -> Tensor:
    # BEGIN SOLUTION
    return gamma * rl_loss(model, batch) + (1 - gamma) * ml_loss(model, batch)
    # END SOLUTION


# ---- Training ------------------------------------------------------------------------------------


def vocabulary_of(stories: list[Story], plan: Plan) -> Vocabulary:
    """Headlines count ten times, so that the first words, which can be generated, are theirs."""
    return Vocabulary((story.text + 10 * story.headline for story in stories), plan.shape.spoken)


def batches(stories: list[Story], vocabulary: Vocabulary, size: int, seed: int) -> Iterator[Batch]:
    pairs = [(vocabulary.encode(story.text), vocabulary.encode(story.headline)) for story in stories]
    for rows in systems.batches(pairs, size, lambda pair: len(pair[1]), seed):
        texts, references = zip(*rows)
        yield Batch(seq2seq.padded(texts), seq2seq.padded(references))


def train(
    stories: list[Story],
    vocabulary: Vocabulary,
    plan: Plan,
    seed: int,
    pretrained: Start | None = None,
    curve: systems.Curve | None = None,
) -> dict[str, Summariser]:
    """Teacher forcing, and then three copies. Each makes as many updates, on the same batches, with its own loss."""
    start = Summariser(plan.shape, pretrained)
    first_batches = batches(stories, vocabulary, plan.batch_size, seed)
    systems.fit("teacher forcing", start, ml_loss, first_batches, plan.updates[0], plan.rates[0], curve=curve)
    losses: dict[str, Any] = dict(ml=ml_loss, rl=rl_loss, mixed=partial(mixed_loss, gamma=plan.gamma))
    models = {name: copy.deepcopy(start) for name in losses}
    for name, loss in losses.items():
        more_batches = batches(stories, vocabulary, plan.batch_size, seed + 1000)
        # With dropout, the policy that wrote a sample would not be the one whose log π is taken.
        dropout = name == "ml"
        systems.fit(name, models[name], loss, more_batches, plan.updates[1], plan.rates[1], dropout, curve)
    return models


def train_without_intra_attention(
    stories: list[Story], vocabulary: Vocabulary, plan: Plan, seed: int, pretrained: Start | None
) -> Summariser:
    """As `ml` is trained, on the same batches."""
    model = WithoutIntraAttention(plan.shape, pretrained)
    for updates, rate, order in zip(plan.updates, plan.rates, (seed, seed + 1000)):
        systems.fit("no_intra", model, ml_loss, batches(stories, vocabulary, plan.batch_size, order), updates, rate)
    return model


# ---- The comparison ------------------------------------------------------------------------------


@torch.no_grad()  # a test must teach nothing
def summarise(model: Summariser, stories: list[Story], vocabulary: Vocabulary, width: int = 0) -> list[list[str]]:
    """With a beam of this `width`, which forbids repeats, or else with the likeliest word at each step."""
    summaries = []
    for part in systems.in_parts("summarising", stories, 100):
        encoded = model.encode(seq2seq.padded([vocabulary.encode(story.text) for story in part]))
        written = beam.search(model, encoded, width) if width else model.write(encoded, seq2seq.likeliest)
        summaries += seq2seq.unpadded(written)
    return [vocabulary.decode(summary) for summary in summaries]


def best_lead(stories: list[Story]) -> int:
    """How many of a text's first words make the best headline."""
    return max(range(1, 21), key=lambda count: fmean(rouge_l(one.text[:count], one.headline) for one in stories))


def rouge(summaries: list[list[str]], stories: list[Story]) -> dict[str, float]:
    pairs = [(summary, story.headline) for summary, story in zip(summaries, stories)]
    return dict(
        rouge1=fmean(rouge_n(*pair, 1) for pair in pairs),
        rouge2=fmean(rouge_n(*pair, 2) for pair in pairs),
        rougeL=fmean(rouge_l(*pair) for pair in pairs),
    )


def unaided(model: Summariser, stories: list[Story], vocabulary: Vocabulary) -> dict[str, float]:
    """The policy's own habits, with no beam and no rule to hide them."""
    summaries = summarise(model, stories, vocabulary)
    return dict(greedy_rougeL=rouge(summaries, stories)["rougeL"], greedy_repeated=readability.repeated(summaries))


def experiment(options: systems.Options) -> systems.Report:
    on_toy = options.dataset == "toy"
    splits = headlines.toy_splits() if on_toy else headlines.news_splits()
    plan = PLANS[options.dataset]
    stories, watched = splits[options.split], splits["validation"][: systems.WATCHED]
    vocabulary = vocabulary_of(splits["train"], plan)
    pretrained = None if on_toy else Start(splits["train"] + watched + stories, vocabulary)
    curve = systems.Curve(lambda model: unaided(model, watched, vocabulary))
    models = train(splits["train"], vocabulary, plan, options.seed, pretrained, curve)
    models["no_intra"] = train_without_intra_attention(splits["train"], vocabulary, plan, options.seed, pretrained)

    lead = best_lead(splits["validation"])
    written = dict(lead=[story.text[:lead] for story in stories])
    written |= {name: summarise(model, stories, vocabulary, plan.beam) for name, model in models.items()}
    how_it_reads = partial(readability.figures, stories=stories, on_toy=on_toy)
    figures = {name: rouge(ours, stories) | how_it_reads(ours) for name, ours in written.items()}
    if plan.beam:
        for name, model in models.items():
            figures[name] |= unaided(model, stories, vocabulary)
    editors = [story.headline for story in stories]
    shown = dict(text=[story.text for story in stories], editors=editors) | written
    return systems.Report(
        figures,
        sizes={split: len(rows) for split, rows in splits.items()},
        samples=[{name: " ".join(texts[i]) for name, texts in shown.items()} for i in range(min(4, len(stories)))],
        not_shares=("words",),
        legend=readability.LEGEND.format(lead=lead) + (readability.TOY_LEGEND if on_toy else readability.NEWS_LEGEND),
        details=dict(plan._asdict(), shape=plan.shape._asdict(), lead_words=lead),
        yardsticks=dict(editors=how_it_reads(editors)),
        curve=curve.points,
    )


if __name__ == "__main__":
    systems.main(experiment, "headlines")
