"""Beam search over Python lists of tokens, timed with the switch on and off.

    python examples/beam_search.py

The language model is a table of log-probabilities, so that it needs only tostatic.
"""

import numpy as np
from timing import compare

from tostatic import to_static

END = 0


@to_static
def beam_search(log_probs, start, width, most_tokens):
    beams, finished = [(0.0, [start])], []
    while beams and len(beams[0][1]) < most_tokens:
        candidates = []
        for score, tokens in beams:
            for token, log_prob in enumerate(log_probs[tokens[-1]]):
                if token not in tokens:
                    candidates.append((score + log_prob, tokens, token))
        candidates.sort(key=lambda candidate: -candidate[0])
        beams = []
        for score, tokens, token in candidates[:width]:
            (finished if token == END else beams).append((score, [*tokens, token]))
    return max(finished + beams, key=lambda beam: beam[0] / len(beam[1]))[1]


def problem(words=400, width=16, most_tokens=40):
    logits = 3 * np.random.default_rng(0).normal(size=(words, words))
    return logits - np.log(np.exp(logits).sum(1, keepdims=True)), 1, width, most_tokens


if __name__ == "__main__":
    compare(beam_search, problem)
