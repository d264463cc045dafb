"""Assignment 11. Two agents talking

Goal     Write three rewards for a reply, and the loss with which two agents learn to keep a dialogue going.
Reading  The lecture's slides on Li et al. (2016), "Deep Reinforcement Learning for Dialogue Generation". Then
         support/seq2seq.py, and the toy in support/corpora/dialogues.py.
Links    The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
         Li et al.: https://arxiv.org/abs/1606.01541
Time     About 5 hours. A run on the toy takes under half a minute, and `--dataset dialogues`
         about 40 minutes.
Mark     Every check passes. On the toy, dialogues last 0.9 turns after stage 2 and 6 after stage 3, with 90% fitting.

The state is the last two turns, p and q, and an action is a whole reply a. A model that copies people learns that a
dull reply is the likeliest, and two such models soon go round in circles. Three rewards say what is wanted instead:

    r1 = − the mean over the dull turns s of (1/N_s)·log p(s | a)                   ease of answering
    r2 = − log max(floor, cos(h_p − h̄, h_a − h̄))                                    information flow
    r3 = min(cap, (1 − λ)·fit(a | p, q) + λ·fit_backward(q | a))                    coherence
    r = λ1·r1 + λ2·r2 + λ3·r3

    fit(y | x) = (1/N_y)·(log p(y | x) − κ·log p(y | x′)), where x′ is from another dialogue

N counts a turn's words and its end, and h is a turn's vector. λ, κ and the weights λ1 to λ3 are settings.

Stage 1 is supervised. Stage 2, mutual information, rewards single replies with r3. In stage 3 two agents talk, for 2
turns at first and 5 at the end, and a reply gets the credit for all the r from its own turn on.

Departures from the slides
- On the toy the agents are small GRUs. On DailyDialog's short turns they are distilgpt2, and N counts its tokens. It is
  first tuned on the dialogues as a language model, and after that only its top block learns. See support/talking/.
- Tests take the likeliest word at each step.
- The slides' r3 adds its two halves with equal weights. Here λ, which PLANS sets, is the backward half's share.
- The slides' r3 has no cap and κ = 0, which do for the toy. On real text that pays more for a stock phrase, which is
  likely after any turn, than for a reply that fits this one. The cap limits the pay for echoing the turn. x′ is simply
  another row of the batch, which adds some noise to r3.
- All turns' vectors share a large part, which would put every cosine near 1. So r2 takes off their average, h̄. A cosine
  can then be negative, so it has a floor.
- Stages 2 and 3 keep some of the supervised loss, and have a baseline. On DailyDialog they sample at a low temperature,
  so that what they try is near what the test will take.
- On DailyDialog stage 3 has a lead-in: the agents take two turns that earn nothing, and then 2 or 3 that are rewarded.
  An agent can repeat itself only once it has spoken, and a short training would otherwise seldom meet such states.

Questions
1. On the toy, which reply does `mmi` settle on, and why does its dialogue end so soon? Work out r1 for each of the
   three kinds of reply, from `toy_replies`.
2. Set λ1 to 0 on the toy, and then λ2. What is each reward for?
3. The row `noise` lasts 8 turns, and on DailyDialog `sampled` and `best of 4` last long too, with no RL at all. Which
   columns tell them apart, and what does each cost? Why would r3 itself be the wrong judge of coherence?
4. Suppose that after "Bye." the forward model is sure of another "Bye.". What does that do to r1? Propose a better r1.
5. `others_returns` differs from `skim.leave_one_out` after the first turn. Are both unbiased? Which varies less?
6. Suppose that a reply says again what the other agent has just said. What do r2 and r3 give it? How can stage 3 still
   learn to avoid it? On DailyDialog, what has `rl` learned to say instead, and would a person like that?
7. On DailyDialog `rl` outlasts `seq2seq`, as on the slides. Now compare it with `sampled`. What does a longer dialogue
   prove about RL, and what claim is left for `rl`?
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from support import seq2seq, systems
from support.corpora import dialogues
from support.corpora.dialogues import Dialogue
from support.measures import conversation
from support.measures.coherence import Judge
from support.seq2seq import Seq2Seq, Shape, padded
from support.talking.start import Start
from support.talking.talker import Size, Talker
from torch import Tensor

import skim
from skim import progress_bar

Turns = list[list[int]]  # one turn of each of B dialogues, as word ids with no END or PAD
Model = Seq2Seq | Talker  # small GRUs on the toy, and distilgpt2 on DailyDialog. They have the same methods.
Vocabulary = seq2seq.Vocabulary | Start  # of words, or of distilgpt2's tokens
GROUP = 4  # dialogues that are played from each state. They are neighbours in a batch.
TRIES = 4  # replies that the yardstick `best of 4` picks from
AT_ONCE = 64  # dialogues that a speaker answers. All of a test's would take a gigabyte.
TESTED = 250  # dialogues
FEW = 40  # of those tested, for the slow `best of 4`. A point of a learning curve has as many, from validation.


class Plan(NamedTuple):
    shape: Shape | Size
    dull: list[str]  # S
    lam: float  # λ
    kappa: float  # κ
    cap: float  # of r3
    floor: float  # of the cosine in r2
    weights: tuple[float, float, float]  # λ1, λ2 and λ3
    temperature: float  # of the agents' sampling in stages 2 and 3
    anchor: float  # the weight of the supervised loss there
    batch_size: int
    starts: int  # how many of a batch's states the agents talk from
    lead_in: int  # the turns that they take from there in stage 3, before any is rewarded
    most_turns: int  # of the curriculum
    updates: tuple[int, int, int]  # in each stage
    rates: tuple[float, float]  # in the first stage, and in the others


PLANS = {
    "toy": Plan(
        Shape(known=35, spoken=34, longest=7, embedding=32, width=48, dropout=0),
        dull=[dialogues.DULL],
        lam=0.7,
        kappa=0.0,
        cap=1.5,
        floor=0.8,
        weights=(3.0, 1.0, 0.6),
        temperature=1.0,
        anchor=0.05,
        batch_size=32,
        starts=8,
        lead_in=0,
        most_turns=5,
        updates=(220, 16, 32),
        rates=(2e-2, 2e-3),
    ),
    "dialogues": Plan(
        Size(spoken=2000, longest=14, tuning=350),
        dull=["I don't know.", "I'm not sure.", "I see.", "I'm sorry.", "Thank you.", "You're welcome.", "OK.", "Yes."],
        lam=0.3,
        kappa=1.0,
        cap=0.6,
        floor=0.5,
        weights=(1.5, 3.0, 2.5),
        temperature=0.5,
        anchor=0.3,
        batch_size=32,
        starts=12,
        lead_in=2,
        most_turns=3,
        updates=(60, 4, 32),
        rates=(1.5e-4, 3e-4),
    ),
}

# ---- The state, and the models that give the rewards ---------------------------------------------


class State(NamedTuple):
    """The last two turns of B dialogues."""

    own: Turns  # p, by the agent that speaks next. It is empty if that agent hasn't spoken yet.
    other: Turns  # q, which is to be answered

    def texts(self) -> Tensor:  # (B, L) what a forward model reads
        return padded([[*own, seq2seq.END, *other] for own, other in zip(self.own, self.other)])

    def after(self, replies: Turns) -> "State":
        """The state that the other agent then meets."""
        return State(self.other, replies)


def alone(turns: Turns) -> State:
    """Each turn as the first of a dialogue."""
    return State([[] for _ in turns], turns)


class Critics(NamedTuple):
    """They stay as the first stage left them. Their weights need no gradient, so a reward has none."""

    forward: Model  # p(a | p, q), which reads `State.texts()`
    backward: Model  # p(q | a), which reads `padded(replies)`
    dull: Turns  # S
    lam: float  # λ, the backward model's share of r3
    kappa: float  # κ, how much of a turn's likelihood in another dialogue is taken off in r3
    cap: float  # a higher r3 counts as this one
    floor: float  # a lower cosine counts as this one in r2
    average: Tensor  # (H,) h̄


# ---- The rewards, each (B,) ----------------------------------------------------------------------


def mean_log_prob(model: Model, encoded: seq2seq.Encoded, turns: Turns) -> Tensor:
    """(1/N)·log p(turn | what was encoded), where N counts the turn's words and its END."""
    # BEGIN SOLUTION
    targets = padded(turns)
    return model.log_probs(encoded, targets).sum(1) / (targets != seq2seq.PAD).sum(1)
    # END SOLUTION


def ease_of_answering(critics: Critics, replies: Turns) -> Tensor:
    """r1. The forward model reads each reply `alone`. `Encoded.repeated` saves encoding it for each dull turn."""
    # BEGIN SOLUTION
    encoded = critics.forward.encode(alone(replies).texts()).repeated(len(critics.dull))
    dullness = mean_log_prob(critics.forward, encoded, critics.dull * len(replies))
    return -dullness.view(len(replies), len(critics.dull)).mean(1)
    # END SOLUTION


def information_flow(critics: Critics, state: State, replies: Turns) -> Tensor:
    """r2, or 0 where the agent hasn't spoken before. h is the forward encoder's `summary` of a turn `alone`."""
    # BEGIN SOLUTION
    before = critics.forward.encode(alone(state.own).texts()).summary
    now = critics.forward.encode(alone(replies).texts()).summary
    cosine = F.cosine_similarity(before - critics.average, now - critics.average).clamp(min=critics.floor)
    has_spoken = torch.tensor([len(turn) > 0 for turn in state.own])
    return -cosine.log() * has_spoken
    # END SOLUTION


def fit(model: Model, texts: Tensor, turns: Turns, kappa: float) -> Tensor:
    """fit(turn | text). For x′, take the batch's texts in reverse order: `texts.flip(0)`."""
    # BEGIN SOLUTION
    here = mean_log_prob(model, model.encode(texts), turns)
    elsewhere = mean_log_prob(model, model.encode(texts.flip(0)), turns)
    return here - kappa * elsewhere
    # END SOLUTION


def coherence(critics: Critics, state: State, replies: Turns) -> Tensor:
    """r3."""
    # BEGIN SOLUTION
    follows = fit(critics.forward, state.texts(), replies, critics.kappa)
    explains = fit(critics.backward, padded(replies), state.other, critics.kappa)
    mixed = (1 - critics.lam) * follows + critics.lam * explains
    return mixed.clamp(max=critics.cap)
    # END SOLUTION


def total_reward(critics: Critics, state: State, replies: Turns, weights: tuple[float, float, float]) -> Tensor:
    # BEGIN SOLUTION
    r1 = ease_of_answering(critics, replies)
    r2 = information_flow(critics, state, replies)
    r3 = coherence(critics, state, replies)
    return weights[0] * r1 + weights[1] * r2 + weights[2] * r3
    # END SOLUTION


# ---- The losses ----------------------------------------------------------------------------------

Reward = Callable[[State, Turns], Tensor]  # reward(state, replies) is (B,)


def supervised_loss(model: Model, texts: Tensor, turns: Turns) -> Tensor:
    """The mean over the batch of −log p(turn | text), which counts the turn's END."""
    # BEGIN SOLUTION
    return -model.log_probs(model.encode(texts), padded(turns)).sum() / len(turns)
    # END SOLUTION


def others_returns(rewards: Tensor, group: int) -> Tensor:
    """A baseline (B, turns): the mean of what the other dialogues of a group earned from that turn on."""
    # BEGIN SOLUTION
    returns = skim.discounted_returns(rewards, 1.0).unflatten(0, (-1, group))  # (groups, group, turns)
    others = (returns.sum(1, keepdim=True) - returns) / (group - 1)
    return others.flatten(0, 1)
    # END SOLUTION


def talking_loss(model: Model, state: State, turns: int, reward: Reward, group: int) -> Tensor:
    """`model` plays both agents, for `turns` sampled replies. `state` already has each start `group` times in a row.

    An action is a whole reply, so its log π is the sum of its words'. The loss is `skim.reinforce_loss`, with γ = 1.
    """
    # BEGIN SOLUTION
    log_probs, rewards = [], []
    for _ in range(turns):
        encoded = model.encode(state.texts())
        words = model.write(encoded, seq2seq.sample)
        replies = seq2seq.unpadded(words)
        log_probs.append(model.log_probs(encoded, words).sum(1))
        rewards.append(reward(state, replies))
        state = state.after(replies)
    earned = torch.stack(rewards, 1)  # (B, turns)
    return skim.reinforce_loss(torch.stack(log_probs, 1), earned, 1.0, others_returns(earned, group))
    # END SOLUTION


def curriculum(update: int, updates: int, fewest: int = 2, most: int = 5) -> int:
    """The turns to play at an update, counted from 0. Each number from `fewest` to `most` gets an equal share."""
    # BEGIN SOLUTION
    return fewest + update * (most - fewest + 1) // updates
    # END SOLUTION


# ---- The three stages ----------------------------------------------------------------------------


class Batch(NamedTuple):
    state: State
    replies: Turns  # what people said next
    update: int  # its number in the stage


def vocabulary_of(talks: list[Dialogue], plan: Plan) -> Vocabulary:
    if isinstance(plan.shape, Size):
        return Start(talks, plan.shape)
    short = (turn for talk in talks for turn in talk if len(turn) < plan.shape.longest)
    return seq2seq.Vocabulary(short, plan.shape.spoken)


def untrained(vocabulary: Vocabulary, plan: Plan) -> Model:
    return vocabulary.talker() if isinstance(vocabulary, Start) else Seq2Seq(Shape(*plan.shape))


def batches(talks: list[Dialogue], vocabulary: Vocabulary, plan: Plan, seed: int) -> Iterator[Batch]:
    """Of the replies that are short enough for an agent to write."""
    rows = []
    for talk in talks:
        heard, is_short = dialogues.as_heard(talk, vocabulary.encode, plan.shape.longest)
        for t in range(1, len(talk)):
            earlier = heard[t - 2] if t > 1 else []
            if is_short[t]:
                rows.append([earlier, heard[t - 1], heard[t]])
    for update, part in enumerate(systems.batches(rows, plan.batch_size, lambda row: len(row[2]), seed)):
        own, other, replies = map(list, zip(*part))
        yield Batch(State(own, other), replies, update)


def forward_loss(model: Model, batch: Batch) -> Tensor:
    return supervised_loss(model, batch.state.texts(), batch.replies)


def backward_loss(model: Model, batch: Batch) -> Tensor:
    return supervised_loss(model, padded(batch.replies), batch.state.other)


def anchored_loss(model: Model, batch: Batch, turns: int, reward: Reward, plan: Plan, lead_in: int = 0) -> Tensor:
    """The agents talk from a few of the batch's states, and a little of the supervised loss keeps them to English."""
    state = State(batch.state.own[: plan.starts], batch.state.other[: plan.starts])
    for _ in range(lead_in):
        state = state.after(speaker(model)(state))
    own = [turn for turn in state.own for _ in range(GROUP)]
    other = [turn for turn in state.other for _ in range(GROUP)]
    talking = talking_loss(model.at_temperature(plan.temperature), State(own, other), turns, reward, GROUP)
    return talking / turns + plan.anchor * forward_loss(model, batch)


def mmi_loss(model: Model, batch: Batch, critics: Critics, plan: Plan) -> Tensor:
    """Stage 2."""
    return anchored_loss(model, batch, 1, partial(coherence, critics), plan)


def rl_loss(model: Model, batch: Batch, critics: Critics, plan: Plan) -> Tensor:
    """Stage 3."""
    reward = partial(total_reward, critics, weights=plan.weights)
    turns = curriculum(batch.update, plan.updates[2], most=plan.most_turns)
    return anchored_loss(model, batch, turns, reward, plan, plan.lead_in)


def train_critics(
    talks: list[Dialogue], vocabulary: Vocabulary, plan: Plan, seed: int, curve: systems.Curve | None = None
) -> Critics:
    """Stage 1."""
    forward, backward = untrained(vocabulary, plan), untrained(vocabulary, plan)
    first, rate = plan.updates[0], plan.rates[0]
    systems.fit("forward", forward, forward_loss, batches(talks, vocabulary, plan, seed), first, rate, curve=curve)
    systems.fit("backward", backward, backward_loss, batches(talks, vocabulary, plan, seed), first, rate)
    for model in forward, backward:
        model.requires_grad_(False)  # as critics, they give numbers that come from outside the policy
    dull = [vocabulary.encode(dialogues.words(text)) for text in plan.dull]
    some = itertools.islice(batches(talks, vocabulary, plan, seed), systems.POOL)  # a pool has turns of every length
    vectors = [forward.encode(alone(batch.replies).texts()).summary for batch in some]
    average = torch.cat(vectors).mean(0)
    return Critics(forward, backward, dull, plan.lam, plan.kappa, plan.cap, plan.floor, average)


def train(
    talks: list[Dialogue],
    vocabulary: Vocabulary,
    critics: Critics,
    plan: Plan,
    seed: int,
    curve: systems.Curve | None = None,
) -> dict[str, Model]:
    """`rl` goes through all three stages. The others stay at their last, until they have made as many updates."""
    _, second, third = plan.updates

    def go_on(stage: str, start: Model, loss: Callable[..., Tensor], updates: int) -> Model:
        model = copy.deepcopy(start).requires_grad_()
        # With dropout, the policy that wrote a reply would not be the one whose log π is taken.
        dropout = loss is forward_loss
        more_batches = batches(talks, vocabulary, plan, seed + 1000 * updates)
        systems.fit(stage, model, loss, more_batches, updates, plan.rates[1], dropout, curve)
        return model

    mutual_information = partial(mmi_loss, critics=critics, plan=plan)
    informed = go_on("mutual information", critics.forward, mutual_information, second)
    return dict(
        seq2seq=go_on("seq2seq", critics.forward, forward_loss, second + third),
        mmi=go_on("mmi", informed, mutual_information, third),
        rl=go_on("rl", informed, partial(rl_loss, critics=critics, plan=plan), third),
    )


# ---- The comparison ------------------------------------------------------------------------------


Speaker = Callable[[State], Turns]


def speaker(model: Model, choose: seq2seq.Chooser = seq2seq.likeliest) -> Speaker:
    def speak(state: State) -> Turns:
        replies = []
        for texts in state.texts().split(AT_ONCE):
            replies += seq2seq.unpadded(model.write(model.encode(texts), choose))
        return replies

    return speak


def best_of(speak: Speaker, reward: Reward, state: State) -> Turns:
    """Of several tries at each reply, the one that earns most. It shows what the rewards like, with no learning."""
    tries = [speak(state) for _ in range(TRIES)]
    best = torch.stack([reward(state, replies) for replies in tries]).argmax(0)
    return [tries[winner][row] for row, winner in enumerate(best.tolist())]


@torch.no_grad()  # a test must teach nothing
def converse(speak: Speaker, talks: list[Dialogue], vocabulary: Vocabulary, plan: Plan) -> list[Dialogue]:
    """From the first turn of each of `talks`, two like speakers go on until a reply is dull or a repeat."""
    dull = [dialogues.words(text) for text in plan.dull]
    made = [[dialogues.ending(talk[0], plan.shape.longest - 1)] for talk in talks]
    alive = list(made)  # those that still grow
    state = alone([vocabulary.encode(opening) for (opening,) in made])
    for turn in progress_bar(range(conversation.MOST_TURNS), "talking"):
        replies = speak(state)
        for dialogue, reply in zip(alive, replies):
            dialogue.append(vocabulary.decode(reply))
        going = [row for row, dialogue in enumerate(alive) if conversation.turns(dialogue, dull) > turn]
        if not going:
            break
        alive = [alive[row] for row in going]
        state = State([state.other[row] for row in going], [replies[row] for row in going])
    return made


def yardsticks(
    model: Model, critics: Critics, talks: list[Dialogue], vocabulary: Vocabulary, plan: Plan
) -> dict[str, list[Dialogue]]:
    """Dialogues that needed no RL."""
    trying = speaker(model.at_temperature(plan.temperature), seq2seq.sample)
    picking = partial(best_of, trying, partial(total_reward, critics, weights=plan.weights))
    spoken = [word for token in range(1, plan.shape.spoken) for word in vocabulary.decode([seq2seq.END + token])]
    return {
        "sampled": converse(trying, talks, vocabulary, plan),
        f"best of {TRIES}": converse(picking, talks[:FEW], vocabulary, plan),
        "noise": conversation.noise(talks, spoken),
        "people": talks,
    }


def experiment(options: systems.Options) -> systems.Report:
    on_toy = options.dataset == "toy"
    splits = dialogues.toy_splits() if on_toy else dialogues.daily_splits()
    plan = PLANS[options.dataset]
    vocabulary = vocabulary_of(splits["train"], plan)
    judge = None if on_toy else Judge(splits["train"])
    dull = [dialogues.words(text) for text in plan.dull]

    def talk(model: Model, talks: list[Dialogue]) -> list[Dialogue]:
        return converse(speaker(model), talks, vocabulary, plan)

    def probe(model: Model) -> dict[str, float]:
        return conversation.figures(talk(model, splits["validation"][:FEW]), dull, judge)

    curve = systems.Curve(probe, parts=4)
    critics = train_critics(splits["train"], vocabulary, plan, options.seed, curve)
    models = train(splits["train"], vocabulary, critics, plan, options.seed, curve)

    talks = splits[options.split][:TESTED]
    without_rl = yardsticks(models["seq2seq"], critics, talks, vocabulary, plan)
    others = {name: conversation.figures(made, dull, judge) for name, made in without_rl.items()}
    for variety in "distinct1", "distinct2":  # fewer replies look more varied
        del others[f"best of {TRIES}"][variety]
    checks = conversation.checks_of(judge, talks, dull) if judge else {}
    openings = [dialogues.ending(dialogue[0], plan.shape.longest - 1) for dialogue in splits[options.split]]
    picked = conversation.for_a_classroom(openings, conversation.TOPICS[options.dataset])
    samples = [{name: talk(model, [[openings[i]]])[0] for name, model in models.items()} for i in picked]
    return systems.Report(
        {name: conversation.figures(talk(model, talks), dull, judge) for name, model in models.items()},
        sizes={split: len(rows) for split, rows in (splits | {options.split: talks}).items()},
        samples=[conversation.shown(by_system, dull) for by_system in samples],
        not_shares=("turns", "words"),
        legend=conversation.LEGEND + (conversation.TOY_LEGEND if on_toy else conversation.DAILY_LEGEND),
        details=dict(plan._asdict(), shape=plan.shape._asdict(), dull=len(dull)),
        yardsticks=others | checks,
        curve=curve.points,
    )


if __name__ == "__main__":
    systems.main(experiment, "dialogues")
