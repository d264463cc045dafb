from typing import Any

import lab
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from marker.draw import Draw, with_random_weights
from marker.exact import Inputs, exact, gradient
from marker.learning import PartLearning


def queries_keys_and_values(draw: Draw) -> Inputs:
    rows, heads, width = draw.count(), draw.count(), draw.count()
    real = draw.mask(rows, draw.count())
    return dict(
        queries=draw.numbers(rows, heads, draw.count(), width),
        keys=draw.numbers(rows, heads, real.shape[1], width),
        values=draw.numbers(rows, heads, real.shape[1], width),
        real=real,
    )


@exact(queries_keys_and_values, of=["attention"], by=["keys"])
def attention_is_scaled_and_ignores_padding(
    student: Any, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor
) -> Inputs:
    empty = student.attention(queries, keys, values, torch.zeros_like(real))
    result = student.attention(queries, keys, values, real)
    return {"the result": result, "whether it is finite when all is padding": empty.isfinite().all()}


def sizes(draw: Draw) -> Inputs:
    heads = draw.randint(1, min(4, draw.size + 1))
    width = heads * draw.count(4 if heads == 1 else 2)
    return dict(width=width, heads=heads, inner=draw.count(2))


def a_layer_and_tokens(draw: Draw) -> Inputs:
    shape = sizes(draw)
    real = draw.mask(draw.count(), draw.count())
    return shape | dict(weights_seed=draw.weights_seed(), x=draw.numbers(*real.shape, shape["width"]), real=real)


@exact(a_layer_and_tokens, within=1e-3, of=["Layer"], by=["x"])
def a_layer_follows_its_equations(student: Any, weights_seed: int, x: Tensor, real: Tensor, **shape: int) -> Inputs:
    layer = with_random_weights(student.Layer(**shape), weights_seed).eval()
    return {"the real tokens' outputs": layer(x, real)[real]}


def an_extractor_and_chunks(draw: Draw) -> Inputs:
    rows, longest = draw.count(), draw.count()
    shape = sizes(draw) | dict(depth=draw.randint(1, min(3, draw.size)), longest=longest + draw.count(0))
    tokens = draw.integers(rows, longest, high=len(lab.IDS))
    lengths = draw.integers(rows, low=1, high=longest)
    return shape | dict(weights_seed=draw.weights_seed(), tokens=tokens, lengths=lengths)


@exact(an_extractor_and_chunks, within=1e-3, of=["Transformer.forward"])
def the_extractor_pools_the_real_tokens(
    student: Any, weights_seed: int, tokens: Tensor, lengths: Tensor, **shape: int
) -> Inputs:
    model = with_random_weights(student.Transformer(**shape), weights_seed).eval()
    vectors = model(tokens, lengths)
    return {"the vectors": vectors, "the gradient of their sum by the places": gradient(vectors, model.places)}


def an_extractor_and_lengths(draw: Draw) -> Inputs:
    lengths = draw.integers(draw.count(), high=4 * draw.size)
    return sizes(draw) | dict(depth=draw.count(), lengths=lengths, counted=draw.count())


@exact(an_extractor_and_lengths, cases=40, within=0, of=["Transformer.flops"])
def the_flop_formula_agrees_with_a_count(student: Any, lengths: Tensor, counted: int, **shape: int) -> Inputs:
    model = student.Transformer(**shape)
    results = {"flops(lengths)": model.flops(lengths)}
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, counted, dtype=torch.long), torch.tensor([counted]))
    return results | {"the FLOPs that torch counts in your forward, for `counted` tokens": counter.get_total_flops()}


LEARNING = [PartLearning("transformer extractor", parts=lambda module: (module.Transformer,))]
