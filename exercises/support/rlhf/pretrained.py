"""distilgpt2's weights in our GPT, with its 50,257 tokens cut to a few thousand. That halves the cost of a token."""

import torch

from support import hub
from support.rlhf.gpt import GPT, Shape
from support.rlhf.vocabulary import Vocabulary

LAYERS = {  # of a block: our name, and GPT-2's
    "before_attention": "ln_1",
    "attend": "attn.c_attn",
    "mix": "attn.c_proj",
    "before_mlp": "ln_2",
    "widen": "mlp.c_fc",
    "narrow": "mlp.c_proj",
}


def distilgpt2(wanted: list[str], tokens: int, longest: int) -> tuple[GPT, Vocabulary]:
    """Its vocabulary has `tokens` at most: PAD, END, and the first of the `wanted` pieces that are one token long."""
    loaded = hub.distilgpt2()
    encoded = loaded.tokenizer(wanted).input_ids
    whole = [(piece, ids[0]) for piece, ids in zip(wanted, encoded) if len(ids) == 1][: tokens - 2]
    (line_break,) = loaded.tokenizer.encode("\n")  # END: a text is over where its paragraph is
    rows = [line_break, line_break, *(row for _, row in whole)]
    return as_gpt(loaded, rows, longest), Vocabulary([piece for piece, _ in whole])


@torch.no_grad()  # it only copies
def as_gpt(loaded: hub.Loaded, rows: list[int], longest: int) -> GPT:
    """`rows` has the loaded model's number for each of the GPT's tokens."""
    theirs = loaded.model.base_model
    model = GPT(Shape(len(rows), longest, theirs.config.n_embd, theirs.config.n_head, theirs.config.n_layer))
    model.embedding.weight.copy_(theirs.wte.weight[rows])
    model.places.weight.copy_(theirs.wpe.weight[:longest])
    model.norm.load_state_dict(theirs.ln_f.state_dict())
    for our_block, their_block in zip([*model.lower, model.top], theirs.h, strict=True):
        for our_name, their_name in LAYERS.items():
            layer = their_block.get_submodule(their_name)
            turned = layer.weight.t()  # GPT-2 keeps a matrix as (inputs, outputs)
            our_block.get_submodule(our_name).load_state_dict(dict(weight=turned, bias=layer.bias))
    return model
