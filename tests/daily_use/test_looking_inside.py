"""`explain`, the pictures, the log and `tostatic show`."""

import argparse
import os
import re
from xml.etree import ElementTree

import jax.monitoring
import numpy as np
import pytest

import tostatic
from tostatic import to_static
from tostatic.command import show

SCALE = np.array([2.0])
SVG = "{http://www.w3.org/2000/svg}"


def halved(value):
    while value > 1:
        value = value / 2
    return value


def walk(x, out, clip=True):
    total = 0.0
    for weight in (1.0, 2.0):
        total += weight
    if clip:
        total = min(total, 2.5)
    for i in range(len(x)):
        if x[i] < total and x[i] > -1:
            total += halved(x[i])
    out[0] = total * SCALE[0]


def arguments(size=50):
    return np.ones(size), np.zeros(1)


def marks(text):
    found = re.findall(r"(?m)^ *\d+ +(\w[\w, ]*) \| +(.*)$", text)
    return {line: mark for mark, line in found}


def test_explain_marks_each_branch_and_loop():
    assert marks(to_static(walk).explain(*arguments())) == {
        "for weight in (1.0, 2.0):": "unrolled",
        "if clip:": "folded",
        "for i in range(len(x)):": "run time",
        "if x[i] < total and x[i] > -1:": "run time",
        "while value > 1:": "run time",
    }


def test_explain_tells_a_vectorised_loop_from_one_whose_trips_depend_on_each_other():
    @to_static
    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = x[i] * 2
        for i in range(1, len(x)):
            out[i] = np.sin(out[i - 1]) + out[i]
        return out

    assert list(marks(f.explain(np.ones(100))).values()) == ["vectorised", "run time"]


def test_explain_names_inputs_writes_and_guards_and_runs_nothing():
    x, out = arguments()
    text = " ".join(to_static(walk).explain(x, out).split())
    assert "Inputs: x: float64[50]; out: float64[1]; SCALE: float64[1]." in text
    assert "Writes: out." in text
    assert re.search(r"Guards: x \([^)]*shape.* halved \(type, value\)", text)
    assert "because" not in text
    assert out[0] == 0


def test_explain_blames_the_change_from_the_nearest_program():
    f = to_static(lambda x, mode: x * len(mode))
    f(np.ones(1), "a")
    f(np.ones(2), "a")
    assert f.explain(np.ones(2), "a").endswith("because the shape of x changed.")
    f(np.ones(1), "b")
    assert f.explain(np.ones(1), "b").endswith("3. The last was compiled because mode changed.")


def test_explain_tells_of_a_list_that_outgrew_its_capacity():
    @to_static
    def count_down(n):
        seen = []
        while n > 0:
            seen.append(n)
            n = n - 1
        return np.array(seen)

    assert len(count_down(np.int64(3000))) == 3000
    assert count_down.explain(np.int64(3000)).endswith("outgrew its capacity.")


def test_explain_of_a_method_and_of_an_object():
    class Halver:
        def __call__(self, x):
            return x / 2

        @to_static
        def step(self, x):
            if x > 0:
                return self(x)
            return x

    assert marks(Halver().step.explain(np.float64(1))) == {"if x > 0:": "run time"}
    assert "return x / 2" in repr(to_static(Halver()).explain(np.float64(1)))


def test_the_graphviz_text_nests_blocks_and_follows_values():
    dot = to_static(halved).get_program(np.float64(9)).to_dot()
    nodes = dict(re.findall(r"(n\d+) \[label=<(.*)>\]", dot))
    loop = next(name for name, text in nodes.items() if "= while" in text)
    body = next(name for name, text in nodes.items() if "value = value / 2" in text)
    assert "while value &gt; 1:" in nodes[loop]
    assert re.search(rf'subgraph cluster_\w+ {{ label="while"\s+{body} ', dot)
    assert f'n0 -> {loop} [label="value"' in dot
    assert f"{loop} -> {body} [label=" in dot
    assert set(re.findall(r"\bn\d+\b", dot)) == set(nodes)


def test_the_picture_holds_every_op_inside_its_frames():
    program = to_static(walk).get_program(*arguments())
    picture = ElementTree.fromstring(program.to_svg())
    texts = {text.text: text for text in picture.iter(f"{SVG}text")}
    boxes = [x.attrib for x in picture.iter(f"{SVG}rect") if "stroke-dasharray" in x.attrib]

    def depth(ending):
        (y,) = {float(text.get("y")) for words, text in texts.items() if words.endswith(ending)}
        return sum(0 < y - float(box["y"]) < float(box["height"]) for box in boxes)

    assert depth("out[0] = total * SCALE[0]") == 0
    assert depth("value = value / 2") >= 3
    assert len(list(picture.iter(f"{SVG}text"))) > len(list(program.body.walk()))
    assert list(picture.iter(f"{SVG}path"))


def test_each_stage_is_logged_before_it_starts_and_then_with_its_time(logged):
    f = to_static(halved)
    f(np.float32(9))
    assert logged() == []
    tostatic.set_verbosity(1)
    f(np.float64(9))
    f(np.float64(8))
    steps = ["staging", "running passes", "lowering", "compiling with XLA"]
    assert [re.sub(r"\d+\.\d+", "T", line) for line in logged()] == [
        "halved: compiling again, because the type of value changed",
        *(f"halved: {step} {end}" for step in steps for end in ("...", "took T s")),
    ]
    tostatic.set_verbosity(2)
    f(np.float16(9))
    assert any(line.startswith("halved: remove_exits took") for line in logged())


def test_logging_compiles_nothing_twice(logged):
    events = []

    def listen(event, *_, **details):
        if event.endswith("backend_compile_duration") and "halved" in str(details):
            events.append(event)

    tostatic.set_verbosity(1)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        to_static(halved)(np.float64(9))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(events) == 1


def test_the_log_reaches_the_terminal_without_any_setup(python):
    source = """
        import sys, numpy, tostatic
        sys.stderr = sys.stdout
        tostatic.set_verbosity(1)
        tostatic.to_static(lambda x: x + 1)(numpy.ones(2))
    """
    assert "<lambda>: compiling with XLA took" in python(source)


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


def test_an_application_that_logs_everything_sees_our_steps_only_if_it_asks(python):
    printed = python("""
        import logging, sys
        import numpy as np
        import tostatic

        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(name)s %(message)s")
        double = tostatic.to_static(lambda x: x * 2)
        double(np.ones(1))
        print("asking")
        logging.getLogger("tostatic").setLevel(logging.INFO)
        double(np.ones(2))
    """)
    before, after = printed.split("asking")
    assert "tostatic" not in before and "tostatic <lambda>: staging" in after
