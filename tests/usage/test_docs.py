"""The docs' snippets run and print what they show, and their lists are complete."""

import doctest
import re
import runpy

import pytest

import tostatic
from tests import ROOT
from tostatic.base import limits

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SNIPPET = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?")
END = "<end of a snippet>"


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if SNIPPET.search(text_of(page))])
def test_snippets(page, python):
    snippets = SNIPPET.findall(text_of(page))
    script = "".join(f"{code}print({END!r})\n" for code, _ in snippets)
    *outputs, _ = python(script, environment={"PYTHONPATH": str(ROOT)}).split(f"{END}\n")
    for (_, shown), printed in zip(snippets, outputs, strict=True):
        if shown and not doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
            pytest.fail(f"{page} shows\n{shown}but the snippet prints\n{printed}")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", text_of(page))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert {"README.md", *re.findall(r"\(docs/(\w+\.md)\)", text_of("README.md"))} == set(PAGES)


def test_the_public_names_are_those_in_the_reference():
    reference = text_of("api.md")
    headings = re.findall(r"`(\w+)", " ".join(re.findall(r"(?m)^### .*", reference)))
    tables = reference[reference.index("## Export") : reference.index("## Environment")]
    assert {*headings, *re.findall(r"(?m)^\| `(\w+)", tables)} == set(tostatic.__all__)
    members = [*dir(tostatic.StaticFunction), *dir(tostatic.ProgramTranslator)]
    assert [name for name in members if name[0] != "_" and f"`{name}" not in reference] == []


def test_the_guide_states_every_limit():
    stated = re.findall(r"(?m)^\|[^|]*\| ([\d,]+) \|", text_of("guide.md"))
    defaults = runpy.run_path(limits.__file__)  # The tests run with one of them lowered.
    actual = [f"{value:,}" for value in defaults.values() if type(value) is int]
    assert sorted(stated) == sorted(actual)
