from typing import Any

import lab
from torch import Tensor

from marker.draw import Draw, with_random_weights
from marker.exact import Inputs, exact
from marker.learning import PartLearning


def two_vectors(draw: Draw) -> Inputs:
    shape = draw.count(), draw.count()
    return dict(weights_seed=draw.weights_seed(), x=draw.numbers(*shape), y=draw.numbers(*shape))


@exact(two_vectors, of=["Gate"], by=["x"])
def the_gate_follows_its_equations(student: Any, weights_seed: int, x: Tensor, y: Tensor) -> Inputs:
    gate = with_random_weights(student.Gate(x.shape[1]), weights_seed)
    return {"gate(x, y)": gate(x, y)}


def sizes(draw: Draw) -> Inputs:
    heads = draw.randint(1, min(3, draw.size + 1))
    return dict(inputs=draw.count(), width=heads * draw.count(4 if heads == 1 else 2), heads=heads, ages=draw.count())


def a_memory_and_chunks(draw: Draw) -> Inputs:
    shape = sizes(draw)
    vectors = draw.numbers(draw.count(), draw.count(), shape["inputs"])  # (episodes, steps, inputs)
    return shape | dict(weights_seed=draw.weights_seed(), vectors=vectors)


@exact(a_memory_and_chunks, cases=60, within=1e-3, of=["GatedMemory.forward"], by=["vectors"])
def the_memory_attends_to_all_that_it_has_read(
    student: Any, weights_seed: int, vectors: Tensor, **shape: int
) -> Inputs:
    memory = with_random_weights(student.GatedMemory(**shape), weights_seed).eval()
    past = None
    results = {}
    for t in range(vectors.shape[1]):
        summary, past = memory(vectors[:, t], past)
        results[f"the past after step {t + 1}"] = past
        results[f"the summary at step {t + 1}"] = summary
    return results


@exact(
    lambda draw: sizes(draw) | dict(step=draw.randint(1, 3 * draw.size)), cases=40, within=0, of=["GatedMemory.flops"]
)
def a_step_costs_more_the_more_there_is_to_attend_to(student: Any, step: int, **shape: int) -> Inputs:
    return {"flops(step)": student.GatedMemory(**shape).flops(step)}


LEARNING = [PartLearning("gated transformer memory", parts=lambda module: (lab.BagOfWords, module.GatedMemory))]
