"""The model examples, with the switch on and off."""

import runpy
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import ROOT
from tests.long_tier import long_only
from tostatic import enable_to_static


def example(name):
    path = ROOT / "examples" / f"{name}.py"
    return types.SimpleNamespace(**runpy.run_path(str(path)))


@pytest.mark.slow
def test_distilgpt2_writes_the_same_text_with_the_switch_on_and_off(monkeypatch, capsys):
    gpt2 = example("gpt2")
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "The meaning of life is", "--tokens", "6"])
    gpt2.main()
    with enable_to_static(False):
        gpt2.main()
    compiled, plain = capsys.readouterr().out.splitlines()
    assert compiled == plain and len(gpt2.generate.programs) == 1
    assert compiled == "The meaning of life is to be understood as a whole"


@pytest.mark.parametrize(
    ("name", "function", "sizes"),
    [("beam_search", "beam_search", (12, 3, 6)), ("tree_search", "best_move", (7, 200))],
)
def test_searches_agree_with_plain_python(name, function, sizes, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    found = example(name)
    found.compare(getattr(found, function), lambda: found.problem(*sizes))
    compiled, plain, _ = (x.partition(":")[2].strip() for x in capsys.readouterr().out.splitlines())
    assert compiled and compiled == plain


@long_only
def test_sampling_stops_at_the_end_token():
    gpt2 = example("gpt2")
    config = gpt2.Config(vocabulary=12, positions=32, width=8, heads=2, layers=1, end_token=0)
    arguments = gpt2.random_weights(config), config, jnp.array([3, 4]), 20
    texts = [gpt2.generate(*arguments, jax.random.key(seed), 0.9) for seed in range(3)]
    with enable_to_static(False):
        assert texts == [gpt2.generate(*arguments, jax.random.key(seed), 0.9) for seed in range(3)]
    assert len(set(map(len, texts))) > 1 and len(gpt2.generate.programs) == 1
    with pytest.raises(ValueError, match="32 positions"):
        gpt2.generate(*arguments[:3], 31)


@pytest.mark.slow
def test_training_on_digits_skips_stops_early_and_learns(capsys):
    digits = example("train_digits")
    data, held_out, (images, labels) = digits.splits()

    def trained(epochs):
        model = digits.Classifier(digits.nnx.Rngs(0))
        optimizer = digits.nnx.Optimizer(model, digits.optax.adam(1e-2), wrt=digits.nnx.Param)
        return model, *digits.train(model, optimizer, data, held_out, jax.random.key(0), epochs)

    model, losses, skipped = trained(100)
    assert "stopping early" in capsys.readouterr().out and skipped == len(losses) < 100
    assert digits.loss_of(model, *held_out) == pytest.approx(min(losses), rel=1e-4)
    assert (model(images).argmax(-1) == labels).mean() > 0.95
    with enable_to_static(False):
        np.testing.assert_allclose(trained(1)[1], losses[:1], rtol=1e-3)
