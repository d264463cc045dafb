from typing import Any

import torch
from support import seq2seq
from support.corpora import dialogues
from support.measures import conversation
from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, exact
from marker.learning import negated
from marker.scripted import KINDS, Scripted, episodes, table_for, texts
from marker.system_learning import SystemLearning, Trained

Turns = list[list[int]]


def texts_and_turns(draw: Draw) -> Inputs:
    rows = draw.count()
    return dict(texts=seq2seq.padded(texts(draw, rows)), turns=texts(draw, rows, least=0), table=table_for(draw))


@exact(texts_and_turns, cases=40, of=["mean_log_prob"])
def a_turns_log_probability_is_divided_by_its_own_length(
    student: Any, texts: Tensor, turns: Turns, table: Tensor
) -> Inputs:
    model = Scripted(table)
    return {"the mean log-probabilities": student.mean_log_prob(model, model.encode(texts), turns)}


def critics_and_replies(draw: Draw) -> Inputs:
    rows = draw.count()
    summaries = draw.numbers(KINDS, 2, low=-1)
    average = draw.numbers(2, low=-1)
    summaries[summaries == average] += 0.1  # a vector of zeros has no direction
    return dict(
        own=texts(draw, rows, least=0),
        other=texts(draw, rows),
        replies=texts(draw, rows, least=0),
        dull=texts(draw, draw.count()),
        forward_table=table_for(draw),
        backward_table=table_for(draw),
        summaries=summaries,
        average=average,
        lam=draw.fraction(),
        kappa=draw.fraction_or_end(),
        cap=draw.choice([-1.0, 0.0, 5.0]),
        floor=draw.fraction() * draw.choice([1, 0.1]),
    )


def staged(student: Any, inputs: Inputs) -> tuple[Any, Any, Turns]:
    """The critics, the state and the replies."""
    forward = Scripted(inputs["forward_table"], summaries=inputs["summaries"])
    backward = Scripted(inputs["backward_table"])
    settings = {name: inputs[name] for name in ("dull", "lam", "kappa", "cap", "floor", "average")}
    critics = student.Critics(forward, backward, **settings)
    return critics, student.State(inputs["own"], inputs["other"]), inputs["replies"]


@exact(critics_and_replies, cases=40, of=["ease_of_answering"])
def a_reply_is_easy_to_answer_if_dull_answers_are_unlikely(student: Any, **inputs: Any) -> Inputs:
    critics, _, replies = staged(student, inputs)
    return {"r1": student.ease_of_answering(critics, replies)}


@exact(critics_and_replies, cases=60, of=["information_flow"])
def information_flows_if_an_agent_differs_from_its_own_last_turn(student: Any, **inputs: Any) -> Inputs:
    return {"r2": student.information_flow(*staged(student, inputs))}


def turns_to_fit(draw: Draw) -> Inputs:
    return texts_and_turns(draw) | dict(kappa=draw.fraction())


@exact(turns_to_fit, cases=40, of=["fit"])
def a_turn_fits_if_it_is_likelier_here_than_in_another_dialogue(
    student: Any, texts: Tensor, turns: Turns, table: Tensor, kappa: float
) -> Inputs:
    return {"the fits": student.fit(Scripted(table), texts, turns, kappa)}


@exact(critics_and_replies, cases=40, of=["coherence"])
def coherence_looks_forward_and_backward(student: Any, **inputs: Any) -> Inputs:
    return {"r3": student.coherence(*staged(student, inputs))}


def replies_and_weights(draw: Draw) -> Inputs:
    return critics_and_replies(draw) | dict(weights=(draw.fraction_or_end(), draw.fraction(), draw.fraction()))


@exact(replies_and_weights, cases=40, of=["total_reward"])
def each_reward_has_its_own_weight(student: Any, weights: tuple[float, ...], **inputs: Any) -> Inputs:
    return {"the reward": student.total_reward(*staged(student, inputs), weights)}


@exact(texts_and_turns, cases=40, of=["supervised_loss"])
def the_supervised_loss_sums_over_words_and_averages_over_turns(
    student: Any, texts: Tensor, turns: Turns, table: Tensor
) -> Inputs:
    model = Scripted(table)
    return model.verdict(student.supervised_loss(model, texts, turns))


def groups_of_rewards(draw: Draw) -> Inputs:
    group = draw.count(2)
    return dict(rewards=draw.numbers(group * draw.count(), draw.count()), group=group)


@exact(groups_of_rewards, of=["others_returns"])
def the_baseline_is_what_the_others_earned_from_that_turn_on(student: Any, rewards: Tensor, group: int) -> Inputs:
    return {"the baseline": student.others_returns(rewards, group)}


def dialogues_to_play(draw: Draw) -> Inputs:
    group, starts, turns = draw.randint(2, min(4, 1 + draw.size)), draw.randint(1, min(2, draw.size)), draw.count()
    return dict(
        own=[turn for turn in texts(draw, starts, least=0) for _ in range(group)],
        other=[turn for turn in texts(draw, starts) for _ in range(group)],
        group=group,
        sampled=[episodes(draw, group * starts) for _ in range(turns)],  # what `write` gives at each turn
        rewards=draw.numbers(turns, group * starts),  # and what `reward` gives
        table=table_for(draw),
    )


@exact(dialogues_to_play, cases=60, of=["talking_loss"])
def the_agents_take_turns_and_a_reply_earns_all_that_follows(
    student: Any, own: Turns, other: Turns, group: int, sampled: list[Tensor], rewards: Tensor, table: Tensor
) -> Inputs:
    model = Scripted(table, sampled)
    results: Inputs = {}
    turns = iter(enumerate(rewards, 1))

    def reward(state: Any, replies: Turns) -> Tensor:
        turn, earned = next(turns)
        for name, part in ("state.own", state.own), ("state.other", state.other), ("replies", replies):
            results[f"the {name} that reward is given at turn {turn}, padded"] = seq2seq.padded(part)
        return earned.clone()

    loss = student.talking_loss(model, student.State(own, other), len(sampled), reward, group)
    results["the kinds of the texts that the replies were written for"] = torch.stack(model.asked)
    return results | model.verdict(loss)


def a_stage(draw: Draw) -> Inputs:
    fewest, steps = draw.count(), draw.count()
    return dict(updates=steps * draw.count(), fewest=fewest, most=fewest + steps - 1)


@exact(a_stage, cases=40, of=["curriculum"])
def the_curriculum_gives_each_length_an_equal_share(student: Any, updates: int, fewest: int, most: int) -> Inputs:
    return {"the turns at each update": [student.curriculum(n, updates, fewest, most) for n in range(updates)]}


# ---- Learning

LEAST_TURNS = {"mutual information": 0.9, "rl": 6.0}  # the likeliest reply is dull, so stage 1 gets about 0
LEAST_FITTING = 0.9  # the share of those turns that the toy's people might have said. Noise lasts 8 turns too.


def train(module: Any, seed: int) -> None:
    talks, plan = dialogues.toy_splits()["train"], module.PLANS["toy"]
    vocabulary = module.vocabulary_of(talks, plan)
    module.train(talks, vocabulary, module.train_critics(talks, vocabulary, plan, seed), plan, seed)


def miss(module: Any, networks: dict[str, Any], seed: int) -> str:
    vocabulary = module.vocabulary_of(dialogues.toy_splits()["train"], module.PLANS["toy"])
    talks = dialogues.toy(200, dialogues.TEST_SEED + seed)
    for stage, least in LEAST_TURNS.items():
        made = module.converse(module.speaker(networks[stage]), talks, vocabulary, module.PLANS["toy"])
        figures = conversation.figures(made, [dialogues.words(dialogues.DULL)], None)
        turns, fitting = figures["turns"], figures.get("fitting", 0)
        if turns < least or fitting < LEAST_FITTING:
            wanted = f"{least} turns, with {LEAST_FITTING:.0%} of the replies fitting"
            return f"expected the stage '{stage}' to end on {wanted}, got {turns:.2f} with {fitting:.1%}"
    return ""


def scrambled(function: Any, *arguments: Any, **named: Any) -> Tensor:
    """Each dialogue is off by another large amount. Merely turned round, one part of a sum could go unnoticed."""
    result = function(*arguments, **named)
    return result + 10 * torch.arange(result.numel()).view_as(result).sin()


def three_more(function: Any, *arguments: Any, **named: Any) -> int:
    return function(*arguments, **named) + 3


REWARDS = ["mean_log_prob", "ease_of_answering", "information_flow", "fit", "coherence", "total_reward"]
LEARNING = [
    SystemLearning(
        "the three stages learn the toy",
        train,
        untrained=lambda module, seed: seq2seq.Seq2Seq(module.PLANS["toy"].shape),
        stages={
            "forward": Trained(None, {"supervised_loss": negated}),
            "mutual information": Trained("forward", {"coherence": negated, "talking_loss": negated}),
            "rl": Trained(
                "mutual information",
                dict.fromkeys([*REWARDS, "others_returns"], scrambled)
                | {"talking_loss": negated, "curriculum": three_more},
            ),
        },
        miss=miss,
    ),
]
