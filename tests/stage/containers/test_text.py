"""Text that is built in a loop, and strings that a run-time index picks from a vocabulary."""

import contextlib
import io

import numpy as np
import pytest

import tostatic
from tests.agreement import refuses
from tests.long_tier import LONG
from tostatic import to_static

WORDS = ["<eos>" if i == 7 else "##s" if i == 3 else f"w{i}" for i in range(50_000)]
BY_ID = {3 * i: word for i, word in enumerate(WORDS[:1000])}
IDS = {word: i for i, word in enumerate(WORDS[:30])}
TOKENS = np.random.default_rng(0).integers(0, 20, (3, 200))


def decoded(tokens):
    text = ""
    for token in tokens:
        word = WORDS[token]
        if word == "<eos>" and len(text) > 300:
            break
        text += word[2:] if word.startswith("##") else " " + word
    return text.strip(), len(text)


def report(tokens):
    text = ""
    for i, token in enumerate(tokens):
        if text:
            text += ", "
        if token > 10:
            text += f"{i}: {token / 3:.2f}"
        elif token % 2:
            text += "odd"
    return text


def listed(tokens):
    found = ["<s>"]
    for token in tokens:
        if token < 3 and found:
            found.pop()
        else:
            found.append(BY_ID.get(int(token), "<unk>") if token > 5 else f"<{token}>")
    return found, "/".join(found)


def digits_in_front(tokens):
    number, text = int(tokens.sum()) ** 3, ""
    while number:
        tostatic.loop_options(max_steps=16)
        number, digit = divmod(number, 16)
        text = "0123456789abcdef"[digit] + text
    return text or "0", text[0], text[::-1]


def wrapped(tokens):
    text = line = ""
    for token in tokens:
        if len(line) + len(WORDS[token]) > 30:
            text, line = text + line + "\n", ""
        line += f"{WORDS[token]} "
    return text + line


def grid(tokens):
    text = ""
    for row in tokens.reshape(-1, 2):
        text += ",".join(str(token) for token in row if token) + "\n"
    return text, len(text)


def lines(tokens):
    found = []
    for row in tokens.reshape(-1, 2):
        line = ""
        for token in row.repeat(3):
            line += "# " if token > 9 else ""
        found.append(line.rstrip())
    return "\n".join(found)


def only_constants(tokens):
    text = ""
    for _ in range(min(tokens[0], 20)):
        text += "ab"
        text += "c"
    return text


def asked_of_words(tokens):
    last, count = "<s>", 0
    for token in tokens:
        word = WORDS[token]
        count += (word == last) + (word < last) + IDS[word] + ord(word[0]) + (word in {"w1", "w2"})
        last = word
    return count, last


def failing(tokens):
    try:
        return int(WORDS[tokens[0] % 2 + 7][1:]), BY_ID[int(tokens[1])]
    except (KeyError, ValueError) as error:
        return type(error).__name__


def labels_stay_constants(tokens):
    state = "a"
    for token in tokens:
        if token > 5:
            state = {"a": "aa", "aa": "aaa", "aaa": "a"}[state]
    return state


def printed(tokens):
    line = ""
    for token in tokens[:9]:
        line += WORDS[-token]
        print(WORDS[token], line)


PROGRAMS = [decoded, report, listed]
if LONG:
    PROGRAMS += [
        digits_in_front, wrapped, grid, lines, only_constants, asked_of_words, failing,
        labels_stay_constants,
    ]  # fmt: skip


def outcomes(function):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return [repr(function(row)) for row in TOKENS], output.getvalue()


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("function", [*PROGRAMS, printed])
def test_as_plain(function):
    compiled = to_static(function)
    assert outcomes(compiled) == outcomes(function)
    assert len(compiled.programs) == 1
    assert len(list(compiled.get_program(TOKENS[0]).body.walk())) < 1000


@pytest.mark.parametrize("function", PROGRAMS if LONG else [decoded])
def test_saved(function, tmp_path):
    tostatic.save(function, tmp_path / "f", [TOKENS[0]])
    assert outcomes(tostatic.load(tmp_path / "f")) == outcomes(function)


@pytest.mark.parametrize("kind", [list, tuple, lambda x: dict(enumerate(x)), "".join])
def test_a_vocabulary_has_few_guards_and_is_seen_to_change(kind):
    compiled, letters = to_static(lambda words, i: words[i]), list(map(chr, range(300, 900)))
    assert compiled(kind(letters), np.int64(400)) == letters[400]
    assert len(compiled._static.executables[0].staged.guards) < 30
    letters[400] = "x"
    assert compiled(kind(letters), np.int64(400)) == "x"


def test_a_change_in_place_is_seen():
    words = WORDS[:500]
    compiled = to_static(lambda i: words[i] == "<eos>")
    assert not compiled(np.int64(499))
    words[499] = "<eos>"
    assert compiled(np.int64(499))


def test_an_equal_word_of_another_class_is_a_change():
    words = WORDS[:130]
    compiled = to_static(lambda i: words[i])
    assert type(compiled(np.int64(99))) is str
    words[99] = "".join(words[99])
    assert type(compiled(np.int64(99))) is str and len(compiled.programs) == 1
    words[99] = np.str_(words[99])
    assert type(compiled(np.int64(99))) is np.str_


class Log:
    text = ""

    def add(self, tokens):
        for token in tokens:
            self.text += f"{token},"
        return len(self.text)


def test_text_grows_from_call_to_call():
    ours, plain, compiled = Log(), Log(), to_static(Log.add)
    for row in [*TOKENS, *TOKENS]:
        assert (compiled(ours, row), ours.text) == (plain.add(row), plain.text)
    assert len(compiled.programs) <= 3


def test_what_the_program_cannot_know_is_refused():
    def searched(tokens):
        text = ""
        for token in tokens:
            text += WORDS[token]
        return "w1w1" in text

    def measured(tokens):
        return len(f"{tokens[0] / 3}")

    def cut(tokens):
        text = ""
        for token in tokens:
            text = text[:-1] if token == 3 else text + WORDS[token]
        return text

    refuses(cut, TOKENS[0], match="cut or changed")
    refuses(searched, TOKENS[0], match="known only at run time")
    refuses(measured, TOKENS[0], match="length")
