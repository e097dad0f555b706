"""`tostatic show`."""

import argparse
import os

import pytest

import tostatic
from tests.api.samples import halved
from tostatic.cli import show


def shown(function, *words):
    parser = argparse.ArgumentParser()
    show.add_arguments(parser)
    show.run(function, parser.parse_args(words))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "_ts.while_("),
        ("float64[]", "def halved(value: float64):"),
        ("jax:float32[] --as ir", "def halved(value: float32):"),
        ("float64[] --as explain", "run time |     while value > 1:"),
        ("8 --as explain", "Inputs: none."),
        ("float32[1] --as stablehlo", "stablehlo.while"),
        ("float64[1,1] --as dot", "value: float64[1, 1]"),
        ("float64[] --as svg", "</svg>"),
    ],
)
def test_show(words, expected, capsys):
    shown(halved, *words.split())
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("word", ["float65[2]", "float64[n]", "os.getpid()"])
def test_show_rejects_what_is_no_argument(word, capsys):
    with pytest.raises(SystemExit):
        shown(halved, word)
    assert f"{word!r} is neither" in capsys.readouterr().err


def test_show_refuses_what_a_call_would():
    with pytest.raises(tostatic.ConversionError, match="getpid"):
        shown(lambda x: os.getpid(), "1")
