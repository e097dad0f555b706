"""GPT-2 in plain model code, generating text with a key-value cache in a plain `while` loop.

    python examples/gpt2.py "The meaning of life is"
    python examples/gpt2.py "The meaning of life is" --temperature 0.8 --seed 1
    python examples/gpt2.py --random-weights   # the same shapes, with no download

With random weights it needs only tostatic. The published ones are a download of 350 MB, and need:

    pip install huggingface_hub safetensors 'tokenizers>=1.0'
"""

import argparse
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from tostatic import loop_options, to_static

MODEL = "distilbert/distilgpt2"


@dataclasses.dataclass(frozen=True)
class Config:
    """The defaults are those of distilgpt2."""

    vocabulary: int = 50257
    positions: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 6
    end_token: int = 50256


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(weights, name, x):
    x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(jnp.var(x, -1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attention(weights, name, x, cache, start):
    heads, context, depth = cache["keys"].shape
    q, k, v = (
        linear(weights, f"{name}.c_attn", x).reshape(-1, 3, heads, depth).transpose(1, 2, 0, 3)
    )
    cache["keys"] = jax.lax.dynamic_update_slice_in_dim(cache["keys"], k, start, axis=1)
    cache["values"] = jax.lax.dynamic_update_slice_in_dim(cache["values"], v, start, axis=1)
    scores = jnp.einsum("hqd,hkd->hqk", q, cache["keys"]) / depth**0.5
    visible = jnp.arange(context) <= start + jnp.arange(len(x))[:, None]
    mixed = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ cache["values"]
    return linear(weights, f"{name}.c_proj", mixed.transpose(1, 0, 2).reshape(x.shape))


def next_logits(weights, caches, tokens, start):
    """The logits that follow `tokens`, which stand at `start`. Adds them to the caches."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start + jnp.arange(len(tokens))]
    for layer, cache in enumerate(caches):
        name = f"h.{layer}"
        x += attention(
            weights, f"{name}.attn", layer_norm(weights, f"{name}.ln_1", x), cache, start
        )
        hidden = linear(weights, f"{name}.mlp.c_fc", layer_norm(weights, f"{name}.ln_2", x))
        x += linear(weights, f"{name}.mlp.c_proj", jax.nn.gelu(hidden))
    return weights["wte.weight"] @ layer_norm(weights, "ln_f", x[-1])


def empty_caches(config, context):
    if context > config.positions:
        raise ValueError(f"the model has {config.positions} positions, and this needs {context}")
    shape = (config.heads, context, config.width // config.heads)
    return [{"keys": jnp.zeros(shape), "values": jnp.zeros(shape)} for _ in range(config.layers)]


@to_static
def generate(weights, config, prompt, max_new, key=None, temperature=1.0):
    """The tokens that follow `prompt`: the likeliest ones, or with a `key`, sampled ones."""
    caches = empty_caches(config, len(prompt) + max_new)
    logits = next_logits(weights, caches, prompt, 0)
    tokens = []
    while len(tokens) < max_new:
        loop_options(max_steps=max_new)  # With a bound, `tostatic.save` writes fewer programs.
        if key is None:
            token = jnp.argmax(logits)
        else:
            key, subkey = jax.random.split(key)
            token = jax.random.categorical(subkey, logits / temperature)
        if token == config.end_token:
            break
        logits = next_logits(weights, caches, token[None], len(prompt) + len(tokens))
        tokens.append(int(token))
    return tokens


def weight_shapes(config):
    d = config.width
    matrices = {"attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d), "ln_1": (d,), "ln_2": (d,)}
    matrices |= {"mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
    parts = {f"h.{i}.{name}": s for i in range(config.layers) for name, s in matrices.items()}
    shapes = {"wte.weight": (config.vocabulary, d), "wpe.weight": (config.positions, d)}
    for name, shape in (parts | {"ln_f": (d,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def random_weights(config, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: jnp.asarray(0.1 * rng.standard_normal(shape, np.float32) + is_scale(name))
        for name, shape in weight_shapes(config).items()
    }


def is_scale(name):
    return "ln_" in name and name.endswith("weight")


def published_weights():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        names = weight_shapes(Config())
        return {name: jnp.asarray(file.get_tensor(f"transformer.{name}")) for name in names}


def published_tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()


def main():
    parser = argparse.ArgumentParser(description="Generate text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 is greedy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random-weights", action="store_true", help="prints token numbers")
    options = parser.parse_args()
    if not options.prompt:
        parser.error("the prompt is empty")

    if options.random_weights:
        weights, prompt, decode = random_weights(Config()), list(options.prompt.encode()), str
    else:
        weights, tokenizer = published_weights(), published_tokenizer()
        prompt, decode = tokenizer.encode(options.prompt).ids, tokenizer.decode
    key = jax.random.key(options.seed) if options.temperature else None
    new = generate(weights, Config(), jnp.array(prompt), options.tokens, key, options.temperature)
    print(decode(prompt + new))


if __name__ == "__main__":
    main()
