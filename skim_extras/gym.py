"""skim's environment, for the libraries that speak Gymnasium. It needs `pip install gymnasium`."""

import operator
from typing import Any

import gymnasium
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

import skim
from skim import STOP, Agent, Example, require

from .saved.chunks import lit

State = NDArray[np.float32]


class SkimEnv(gymnasium.Env[State, int]):
    """An episode is one of the examples, read by a copy of the reader, which learns nothing here.

    The observation is the state that skim's policies see, with each number x squeezed to x / (1 + |x|).
    Action k moves k chunks on, so 0 rereads, and the last action stops, as an illegal one does.
    The rewards are R1's or R2's, by the reader's settings.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}

    def __init__(self, reader: Agent, examples: list[Example], render_mode: str | None = None) -> None:
        require(render_mode in (None, "ansi"), f"SkimEnv's render_mode is None or 'ansi', not {render_mode!r}")
        self.render_mode = render_mode
        self.path: list[int] = []  # the chunks read in this episode
        self.is_running = False
        config = reader.config
        require(config.moves == "forward", "SkimEnv can't play --moves any, whose number of actions follows the text")
        require(examples, "SkimEnv needs one example at least")
        self.examples = examples
        self.reader = skim.twin(reader).eval()
        self.stop = config.max_skip + 1
        self.action_space = gymnasium.spaces.Discrete(self.stop + 1)  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(-1, 1, (reader.state_width,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[State, dict[str, Any]]:
        """Draws a text, or takes the one numbered `options["example"]`, and reads its first chunk."""
        super().reset(seed=seed)
        drawn = self.np_random.integers(len(self.examples))
        self.example = self.examples[(options or {}).get("example", drawn)]
        self.environment = self.reader.environment(self.reader.config)
        self.environment.reset([self.example.tokens])
        self.past: torch.Tensor | None = None
        self.path = []
        self.is_running = True
        self.read(0)
        return self.observation(), {}

    def step(self, action: int) -> tuple[State, float, bool, bool, dict[str, Any]]:
        """The reward is for the chunk that was just read and, at a stop, for the answer."""
        require(self.is_running, "no episode is running: call reset() first")
        remedy = f"an action is a whole number from 0 to {self.stop}"
        with skim.refusing(f"{action!r} is no action", remedy, TypeError):
            action = operator.index(action)  # which takes one from numpy or torch too
        require(0 <= action <= self.stop, f"{remedy}, not {action}")
        stops = bool(action == self.stop or not self.action_masks()[action])
        chunk = STOP if stops else int(self.seen.position) + action
        reward = self.reward(chunk)
        if stops:
            self.is_running = False
            answer = int(self.logits.argmax())
            return self.observation(), reward, True, False, {"is_success": answer == self.example.label}
        self.read(chunk)
        return self.observation(), reward, False, False, {}

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are legal. For a random one, call `action_space.sample(action_masks().astype("int8"))`."""
        require(self.path, "no episode has begun: call reset() first")
        *chunks, can_stop = self.seen.legal[0].tolist()
        ahead = chunks[int(self.seen.position) :] + [False] * self.stop
        return np.array([*ahead[: self.stop], can_stop])

    def render(self) -> Any:
        """With the render_mode "ansi", the text with the chunks read so far marked."""
        return lit(self.reader, self.example.text, self.path) if self.render_mode and self.path else None

    @torch.no_grad()  # the reader is fixed
    def read(self, chunk: int) -> None:
        self.path.append(chunk)
        self.seen = self.environment.step(torch.tensor([chunk], device=self.reader.config.device))
        self.state, self.logits, self.past = self.reader.read(self.seen, self.past)

    def observation(self) -> State:
        return F.softsign(self.state[0]).cpu().numpy()

    def reward(self, next_chunk: int) -> float:
        """skim's own reward for the first step of two: this one, and the next if there is one."""
        position = self.seen.position
        path = position.new_tensor([[int(position), next_chunk]])
        flops = self.reader.flops(self.seen.lengths, self.seen.step).expand(1, 2)
        logits = self.logits.expand(1, 2, -1)
        steps = skim.episodes_of(self.reader, path, logits, flops)
        rewards = skim.thesis_rewards(steps, position.new_tensor([self.example.label]), self.reader.config)
        return rewards[0, 0].item()
