"""The networks of assignments 9 and 11, against enumeration, their equations and torch's own layers."""

import itertools
import math
from collections import Counter

import pytest
import torch
from support import seq2seq
from support.seq2seq import END, PAD, Seq2Seq, Shape, padded
from support.summarising import beam
from torch import nn

import skim
from marker.catalogue import COURSE, FILES, load
from marker.draw import with_random_weights

Summariser = load(COURSE / FILES[9]).Summariser
SHAPE = Shape(known=6, spoken=3, longest=3, embedding=4, width=6, dropout=0.5)  # it generates END, 2 and 3
TEXTS = [[9, 2, 9], [4], [5, 3, 8, 7, 2]]
both = pytest.mark.parametrize("kind, words", [(Seq2Seq, [2, 3]), (Summariser, [2, 3, 9])])  # for the first text


def network(kind):
    return with_random_weights(kind(SHAPE), seed=1).eval().requires_grad_(False)


def chances(model, words):
    """Of every episode on the first text."""
    episodes = [[*some, END] for n in range(3) for some in itertools.product(words, repeat=n)]
    episodes += map(list, itertools.product(words, repeat=3))
    rows = [(*episode, PAD, PAD)[:3] for episode in episodes]
    log_probs = model.log_probs(model.encode(padded(TEXTS[:1])).repeated(len(rows)), torch.tensor(rows))
    return dict(zip(rows, log_probs.sum(1).exp().tolist()))


def test_common_words_come_first_and_a_new_word_gets_a_number_of_its_own():
    vocabulary = seq2seq.Vocabulary([["b", "a"], ["a"]])
    assert vocabulary.encode(["new", "a", "b", "newer", "new"]) == [4, 2, 3, 5, 4]
    assert vocabulary.decode([5, 2]) == ["newer", "a"]
    with pytest.raises(skim.SkimError, match="only 2 different words"):
        seq2seq.Vocabulary([["b", "a"]], spoken=4)


def test_a_text_ends_on_end_unless_it_was_cut_short():
    assert padded([[5, 6], []]).tolist() == [[5, 6, END], [END, PAD, PAD]]
    written = torch.tensor([[5, END, PAD], [5, 6, 7], [END, PAD, PAD]])
    assert seq2seq.unpadded(written) == [[5], [5, 6, 7], []]
    assert seq2seq.last_steps(written).nonzero().tolist() == [[0, 1], [1, 2], [2, 0]]


def test_the_encoder_is_torchs_bidirectional_gru_on_each_text_alone():
    model = network(Seq2Seq)
    gru = nn.GRU(4, 3, bidirectional=True)
    reverse = {f"{name}_reverse": weights for name, weights in model.leftwards.state_dict().items()}
    gru.load_state_dict(model.rightwards.state_dict() | reverse)
    encoded = model.encode(padded(TEXTS))
    for row, text in enumerate(TEXTS):
        states, last = gru(model.embedding.weight[[word if word < 6 else PAD for word in [*text, END]]])
        torch.testing.assert_close(encoded.states[row, : len(states)], states)
        torch.testing.assert_close(encoded.summary[row], last.flatten())


@both
def test_episodes_are_sampled_as_often_as_log_probs_says_and_their_chances_add_up_to_1(kind, words):
    model = network(kind)
    expected = chances(model, words)
    torch.manual_seed(0)
    written = model.write(model.encode(padded(TEXTS)).repeated(4000), seq2seq.sample)
    counts = Counter(map(tuple, written[:4000].tolist()))
    assert sum(expected.values()) == pytest.approx(1) and counts.keys() <= expected.keys()
    assert all(abs(counts[row] - 4000 * p) < 4 * math.sqrt(4000 * p) + 1 for row, p in expected.items())


@pytest.mark.parametrize("kind", [Seq2Seq, Summariser])
def test_writing_a_step_at_a_time_meets_the_policy_that_log_probs_works_out_at_once(kind):
    model = network(kind)
    encoded = model.encode(padded(TEXTS)).repeated(20)
    met = []

    def recording(policy):
        columns = seq2seq.sample(policy)
        met.append(skim.pick(policy, columns))
        return columns

    torch.manual_seed(0)
    written = model.write(encoded, recording)
    assert len(met[0]) > len(met[2]) > 0
    torch.testing.assert_close(torch.cat(met), model.log_probs(encoded, written).T[written.T != PAD])


@both
def test_the_likeliest_word_is_taken_at_each_step(kind, words):
    model = network(kind)
    model.bias[0] = -3  # so that END doesn't come first
    expected = chances(model, words)
    (written,) = model.write(model.encode(padded(TEXTS[:1])), seq2seq.likeliest).tolist()
    assert len(written) == 3
    for step, word in enumerate(written):
        starts = {one: (*written[:step], one) for one in [END, *words]}
        assert word == max(starts, key=lambda one: sum(p for r, p in expected.items() if r[: step + 1] == starts[one]))


@pytest.mark.parametrize("kind", [Seq2Seq, Summariser])
def test_a_row_does_not_depend_on_the_others_or_on_padding(kind):
    model = network(kind)
    together = model.log_probs(model.encode(padded(TEXTS)), padded([[2, 3, 2], [4], [3]]))
    alone = model.log_probs(model.encode(padded([[4]])), padded([[4]]))
    torch.testing.assert_close(together[1], torch.cat([alone[0], torch.zeros(2)]))


@pytest.mark.parametrize("kind, counted", [(Seq2Seq, [0, 0, 1, 1]), (Summariser, [1, 0, 1, 1])])
def test_only_a_word_that_can_be_written_has_a_log_probability(kind, counted):
    model = network(kind)
    assert (model.log_probs(model.encode(padded(TEXTS[:1])), padded([[9, 4, 3]])) < 0).tolist() == [counted]


def test_half_the_temperature_squares_the_odds_and_trains_the_same_weights():
    model = network(Seq2Seq)
    cool = model.at_temperature(0.5)
    encoded, words = model.encode(padded(TEXTS[:1])).repeated(3), torch.tensor([[END], [2], [3]])
    squares = model.log_probs(encoded, words).exp() ** 2
    torch.testing.assert_close(cool.log_probs(encoded, words).exp(), squares / squares.sum())
    assert cool.bias is model.bias


def test_intra_attention_follows_the_papers_equations():
    model = network(Summariser)
    encoded = model.encode(padded(TEXTS))
    states = torch.randn(3, 4, 6, generator=torch.Generator().manual_seed(0))
    on_text, on_self = model.attend_to_text(encoded, states)[0], model.attend_to_self(states)[0]
    e = [(encoded.keys[0, :4] @ state).exp() for state in states[0]]
    assert on_self[0].tolist() == [0] * 4
    for t in range(4):
        tempered = e[t] / sum(e[:t]) if t else e[t]
        torch.testing.assert_close(on_text[t], torch.cat([tempered / tempered.sum(), torch.zeros(2)]))
        earlier = (model.own_key(states[0, :t]) @ states[0, t]).softmax(0)
        torch.testing.assert_close(on_self[t], torch.cat([earlier, torch.zeros(4 - t)]))


def test_a_words_chance_is_that_of_generating_it_plus_that_of_copying_it():
    model = network(Summariser)
    for weights in model.parameters():
        weights.zero_()  # so that attention is even over 9, 2, 9 and END, and generating over END, 2 and 3
    model.switch.bias += math.log(4)  # and four words in five are copied
    log_probs = model.log_probs(model.encode(padded(TEXTS[:1])).repeated(3), torch.tensor([[9], [2], [3]]))
    assert log_probs.exp().flatten().tolist() == pytest.approx([0.8 * 2 / 4, 0.8 / 4 + 0.2 / 3, 0.2 / 3])


@pytest.mark.parametrize("seed", range(5))
@both
def test_a_wide_beam_finds_the_best_mean_log_probability_with_no_word_twice(kind, words, seed):
    model = with_random_weights(kind(SHAPE), seed).eval().requires_grad_(False)
    model.bias[0] -= 2  # so that END doesn't come first
    lengths = {row: 3 - row.count(PAD) for row in chances(model, words)}
    means = {row: math.log(p) / lengths[row] for row, p in chances(model, words).items()}
    best = max((row for row in means if len(set(row) - {PAD}) == lengths[row]), key=means.get)
    found = beam.search(model, model.encode(padded(TEXTS[::-1])), width=16)
    assert (*found[-1].tolist(), PAD, PAD)[:3] == best


def test_a_beam_forbids_the_repeats_that_the_likeliest_words_make():
    model = network(Summariser)
    model.bias[0] = -5
    encoded = model.encode(padded(TEXTS))
    greedy, searched = model.write(encoded, seq2seq.likeliest), beam.search(model, encoded, 2)
    repeats = [[len(row) - len(set(row)) for row in seq2seq.unpadded(rows)] for rows in (greedy, searched)]
    assert any(repeats[0]) and not any(repeats[1])


class Chain:
    """A policy over END and the words 2 to 5, which looks only at its last word."""

    shape = SHAPE._replace(spoken=5)
    after = {END: [0.4, 0.6, 0, 0, 0], 2: [0, 0, 0.5, 0.5, 0], 3: [0.05, 0.9, 0, 0, 0.05], 4: [0.05, 0.9, 0, 0, 0.05]}

    def choices(self, encoded):
        return torch.arange(END, 6).expand(len(encoded.words), -1)

    def advance(self, encoded, previous, states):
        chances = torch.tensor([self.after.get(word, [0.2] * 5) for word in previous.tolist()])
        return chances.log().clamp(min=skim.NEVER), states


def test_a_finished_headline_that_leaves_the_beam_still_wins_if_the_others_end_worse():
    # END at once has a mean log π of ln 0.4 = −0.92. Both 2 3 and 2 4 pass it, with ln 0.3 / 2 = −0.60, and fill the
    # beam. But they may not repeat 2, so they end at ln 0.015 / 3 = −1.40.
    found = beam.search(Chain(), network(Seq2Seq).encode(padded(TEXTS)), width=2)
    assert seq2seq.unpadded(found) == [[], [], []]
