"""Exact checks: the submission and the reference get the same random inputs, and must give the same results."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from marker.draw import Draw
from marker.failure import Failure, explain
from marker.stand_ins import holder

LARGEST = 5  # cases come in sizes from 1 to this
SHOWN = 400  # characters of one value in a report
SPOILT = "changed its input"

Inputs = dict[str, Any]
Outcome = dict[str, Tensor] | str  # a case's results by name, or what went wrong


@dataclass(frozen=True)
class Exact:
    observe: Callable[..., dict[str, Any]]  # observe(module, **inputs) calls the module, and names the results
    draw: Callable[[Draw], Inputs]
    of: Sequence[str]  # the functions, classes or methods that it is the check of
    by: Sequence[str] = ()  # the inputs by which each result's gradient is compared too
    changes: type | tuple[()] = ()  # the kind of input that the solution changes. Any other must be left alone.
    cases: int = 100
    within: float = 1e-4  # the error allowed, as a share of a result's largest number, or of 1 if that is more
    kind = "exact"

    @property
    def name(self) -> str:
        return self.observe.__name__.replace("_", " ")

    def inputs(self, seed: int, case: int) -> Inputs:
        size = 1 + case * LARGEST // self.cases
        return self.draw(Draw(f"{seed} {self.name} {case}", size))

    def run(self, module: Any, seed: int) -> list[Outcome]:
        """Every case's outcome. For a submission, this is the part that runs in its own process."""
        outcomes: list[Outcome] = []
        for case in range(self.cases):
            random.seed(case)
            torch.manual_seed(case)
            try:
                results = self.results(module, self.inputs(seed, case))
                outcomes.append({what: as_numbers(what, value) for what, value in results.items()})
            except (Exception, SystemExit) as error:
                outcomes.append(explain(error, module.__file__))
        return outcomes

    def results(self, module: Any, inputs: Inputs) -> dict[str, Any]:
        sources = {name: tracked(inputs[name]) for name in self.by}
        with Guard(self.changes).over(module, self.of):
            results = self.observe(module, **inputs | sources)
        for what, result in list(results.items()):
            results |= {f"the gradient of {what} by {name}": gradient(result, x) for name, x in sources.items()}
        return results

    def judge(self, ask: Callable[[int], list[Outcome]], key: Any) -> None:
        """`ask(seed)` has the submission `run`. `key` is one of those in keys.py."""
        pairs = zip(ask(key.seed), key.expected(self), strict=True)
        problems = [difference(got, expected, self.within) for got, expected in pairs]
        failing = [case for case, problem in enumerate(problems) if problem]
        if not failing:
            return
        if all("NotImplementedError" in problems[case] for case in failing):  # no input would explain that
            raise Failure(problems[failing[0]])
        spoiling = [case for case in failing if SPOILT in problems[case]]  # these tell the cause of the others
        smallest = min(spoiling or failing, key=lambda case: count_numbers(plain(self.inputs(key.seed, case))))
        lines = [f"{len(failing)} of {self.cases} random inputs fail. The smallest:"]
        lines += [f"  {name} = {show(value)}" for name, value in self.inputs(key.seed, smallest).items()]
        raise Failure("\n".join([*lines, problems[smallest]]))


def exact(draw: Callable[[Draw], Inputs], **settings: Any) -> Callable[[Any], Exact]:
    """Makes a check of a function that observes a module, on inputs from `draw`. The `settings` are `Exact`'s."""
    return lambda observe: Exact(observe, draw, **settings)


def tracked(values: Tensor) -> Tensor:
    """A copy that a gradient can reach. It is no leaf, so a change in place gets our message and not torch's."""
    return values.clone().requires_grad_().clone()


def gradient(result: Any, source: Tensor) -> Tensor:
    """Of the sum of `result`. It is 0 where no gradient passes."""
    if not isinstance(result, Tensor) or not result.requires_grad:
        return torch.zeros_like(source)
    return torch.autograd.grad(result.sum(), source, retain_graph=True, materialize_grads=True)[0]


def as_numbers(what: str, value: Any) -> Tensor:
    try:
        return torch.as_tensor(value).detach().double().clone()
    except (TypeError, ValueError, RuntimeError) as error:
        raise Failure(f"{what}: expected numbers, got {value!r:.60}") from error


def difference(got: Outcome, expected: dict[str, Tensor], within: float) -> str:
    """The first result that is wrong, in words, or "" if none is."""
    if isinstance(got, str):
        return got
    for what, right in expected.items():
        if what not in got:
            return f"{what}:\n  expected {show(right)}\n  got      nothing"
        lines = f"{what}:\n  expected {show(right)}\n  got      {show(got[what])}"
        if got[what].shape != right.shape:
            return f"{lines}\n  The shape should be {tuple(right.shape)}, and is {tuple(got[what].shape)}."
        allowed = within * max([1, *right.abs().flatten().tolist()])
        wrong = ~torch.isclose(got[what], right, rtol=0, atol=allowed)
        if wrong.any() and right.numel() > 4:
            at = tuple(wrong.nonzero()[0].tolist())
            return f"{lines}\n  The first difference is at {list(at)}: {right[at]:.5g} against {got[what][at]:.5g}."
        if wrong.any():
            return lines
    return ""


def count_numbers(value: Any) -> int:
    return sum(map(count_numbers, value)) if isinstance(value, list) else 1


def show(value: Any) -> str:
    def written(part: Any) -> str:
        if isinstance(part, Tensor):
            return written(part.tolist())
        if isinstance(part, list):
            return "[" + ", ".join(map(written, part)) + "]"
        return f"{part + 0:.5g}" if isinstance(part, float) else str(part)  # adding 0 turns -0 into 0

    text = written(value)
    return text if len(text) <= SHOWN else text[:SHOWN] + " ..."


# ---- Inputs must be left alone: a function that spoils one can give the right value, and ruin a training


def plain(value: Any) -> Any:
    """A copy in lists and numbers, which `==` can compare. It has no NaN, which would differ from itself."""
    if isinstance(value, Tensor):
        return value.detach().nan_to_num().tolist()
    if isinstance(value, dict):
        return plain(list(value.items()))
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def contents(inputs: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A copy of each input, or of each of its parts under a name such as `batch.tokens`."""
    for name, value in inputs.items():
        if isinstance(value, nn.Module):
            yield from contents(value.state_dict(), f"{prefix}{name}.")
        elif hasattr(value, "_asdict") or is_dataclass(value):
            fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
            yield from contents(fields, f"{prefix}{name}.")
        else:
            yield prefix + name, plain(value)
            yield f"{prefix}{name}.requires_grad", getattr(value, "requires_grad", None)


@dataclass
class Guard:
    may_change: type | tuple[()]
    in_a_call: bool = False  # what a submission hands to its own functions is its own affair

    @contextlib.contextmanager
    def over(self, module: Any, names: Sequence[str]) -> Iterator[None]:
        """Over these functions, and over the methods of these classes."""
        with contextlib.ExitStack() as patches:
            for name in names:
                owner, attribute = holder(module, name)
                functions = {attribute: getattr(owner, attribute)}
                if inspect.isclass(functions[attribute]):
                    owner = functions[attribute]
                    functions = {key: part for key, part in vars(owner).items() if inspect.isfunction(part)}
                for key in functions.keys() - {"__init__"}:
                    patches.enter_context(patch.object(owner, key, self.around(name, functions[key], {})))
            yield

    def around(self, name: str, function: Callable[..., Any], earlier: dict[str, Any]) -> Callable[..., Any]:
        """A function that it returns is watched too, with these inputs as its `earlier` ones."""

        def watched(*arguments: Any, **named: Any) -> Any:
            if self.in_a_call:
                return function(*arguments, **named)
            given = earlier | inspect.signature(function).bind(*arguments, **named).arguments
            inputs = {key: value for key, value in given.items() if not isinstance(value, self.may_change)}
            before = dict(contents(inputs))
            with patch.object(self, "in_a_call", True):
                result = function(*arguments, **named)
            for part, now in contents(inputs):
                if part in before and now != before[part]:
                    change = f"  before {show(before[part])}\n  after  {show(now)}"
                    raise Failure(f"{name} {SPOILT} {part}, which it must leave alone:\n{change}")
            return self.around(name, result, inputs) if inspect.isfunction(result) else result

        return watched
