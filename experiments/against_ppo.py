"""Stable-Baselines3's PPO through SkimEnv, beside skim's REINFORCE, on one toy reader. Run nothing else meanwhile.

    python experiments/against_ppo.py OUT.json

For each it finds the episodes and the CPU seconds until the validation return is near the best there is, which is
that of two chunks and no error. The time spent on validation is left out.
"""

import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from results import rounded
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from torch import Tensor

import skim
from skim import Agent, Figures
from skim_extras.gym import SkimEnv
from skim_extras.helpers import this_machine, write_json

NEAR_THE_BEST = -0.41
STEPS = 512  # that PPO plays between its updates
MOST_ROUNDS = 60
VALIDATION = 200  # texts


def reinforce(reader: Agent, data: skim.Data) -> list[Figures]:
    """A point for each validation."""
    points: list[Figures] = [{"episodes": 0, "cpu_seconds": 0.0}]  # and after each update
    started = time.process_time()

    def objective(agent: Agent, texts: list[Tensor], labels: Tensor, done: float) -> skim.Verdict:
        nonlocal started
        before = time.process_time()
        verdict = skim.agent_objective(agent, texts, labels, done)
        if agent.training:
            episodes = points[-1]["episodes"] + len(texts)
            points.append({"episodes": episodes, "cpu_seconds": time.process_time() - started})
        else:
            started += time.process_time() - before
        return verdict

    agent = skim.twin(reader)
    agent.curve = []
    skim.train_agent(agent, data, objective)
    return [points[point["update"]] | {"return": point["return"]} for point in agent.curve]


def mean_return(model: PPO, env: SkimEnv) -> float:
    returns = []
    for number in range(len(env.examples)):
        state, _ = env.reset(options={"example": number})
        total, is_over = 0.0, False
        while not is_over:
            action, _ = model.predict(state, deterministic=True)
            state, reward, is_over, _, _ = env.step(int(action))
            total += reward
        returns.append(total)
    return fmean(returns)


def ppo(reader: Agent, data: skim.Data) -> list[Figures]:
    """A point for each round of play and updates. It learns from the texts that skim's policies learn from."""
    _, spare = skim.share_out(data["train"])
    env = SkimEnv(reader, spare)
    judge = SkimEnv(reader, spare)  # which standardises the states in the same way
    judge.examples = data["validation"]
    monitored: Monitor = Monitor(env)
    model = PPO("MlpPolicy", monitored, n_steps=STEPS, learning_rate=1e-3, ent_coef=0.1, gamma=1.0, seed=0)
    points: list[Figures] = []
    seconds = 0.0
    while len(points) < MOST_ROUNDS and not (points and points[-1]["return"] >= NEAR_THE_BEST):
        started = time.process_time()
        model.learn(STEPS, reset_num_timesteps=False)
        seconds += time.process_time() - started
        episodes = len(monitored.get_episode_rewards())
        points.append({"episodes": episodes, "cpu_seconds": seconds, "return": mean_return(model, judge)})
    return points


def main(out: Path) -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        experiment = skim.Experiment(skim.Config(out=folder))
        experiment.train_reader()
    data = experiment.data | {"validation": experiment.data["validation"][:VALIDATION]}
    found = {}
    for name, train in ("skim's REINFORCE", reinforce), ("Stable-Baselines3's PPO", ppo):
        points = train(experiment.reader, data)
        found[name] = next((point for point in points if point["return"] >= NEAR_THE_BEST), points[-1])
    write_json(out, rounded({"machine": this_machine(), "algorithms": found}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
