"""The docs' examples run, and their tables and links are true."""

import ast
import dataclasses
import re
import shlex
from pathlib import Path

import pytest

from canter.by_input import ByInput
from canter.cli.main import main
from canter.envs.atari_ids import Preprocessing
from canter.training.options import RunOptions
from toys import ALGORITHMS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TRAIN_FOR_LONG = "README.md", "tutorial.md", "training.md", "envs.md", "agents.md"
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    """Files to write, Python to run, and arguments for the command line."""
    for language, title, body in BLOCK.findall(text_of(page)):
        if title or language == "python":
            yield title or "python", body
        elif language == "sh":
            for arguments in re.findall(r"^(?:python3 dev.py )?canter (.*)", body, re.MULTILINE):
                yield "canter", arguments


@pytest.mark.parametrize("page", [x for x in PAGES if any(examples(x))], ids=lambda x: x.name)
def test_a_pages_examples_run(page, request):
    if page.name in TRAIN_FOR_LONG or page.parent.name == "algorithms":
        request.getfixturevalue("full_compiler")
    for kind, body in examples(page):
        if kind == "python":
            exec(body, {"__name__": "__main__"})
        elif kind == "canter":
            assert main(shlex.split(body, comments=True)) == 0
        else:
            Path(kind).write_text(body, encoding="utf-8")


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_an_algorithms_page_has_its_settings_true_values(cls):
    page = text_of(f"docs/algorithms/{cls.__name__.lower()}.md")
    rows = re.findall(r"^\| `(\w+)` \| `(.+?)` \| `(.+?)` \|", page, re.MULTILINE)
    listed = {
        name: tuple(list(map(ast.literal_eval, cell.split("` / `"))) for cell in cells)
        for name, *cells in rows
    }
    for name in cls().as_dict():
        values = getattr(cls(), name), getattr(cls.paper(), name)
        ours, paper = ([x, x.images] if isinstance(x, ByInput) else [x] for x in values)
        if name in listed or ours != paper:
            assert listed.pop(name) == (ours, paper)
        else:
            assert f"`{name}`" in text_of("docs/settings.md")
    assert not listed


def test_every_argument_of_atari_is_documented():
    for field in dataclasses.fields(Preprocessing):
        assert f"`{field.name}`" in text_of("docs/pixels.md")


def test_every_keyword_is_documented():
    for field in dataclasses.fields(RunOptions):
        assert f"| `{field.name}` |" in text_of("docs/training.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.is_file()
        headings = re.findall(r"^#+ (.*)", text_of(target) if anchor else "", re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
