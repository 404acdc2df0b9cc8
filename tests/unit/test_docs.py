import re
from pathlib import Path

import click
import pytest

from docs.generate import PAGES, regenerated
from stream_svc.cli.main import commands

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    """Without code blocks, whose comments look like headings."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links_of(page):
    """Each relative link's file and anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_reference_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == regenerated(text), "run: python -m docs.generate"


@pytest.mark.parametrize("page", [README, *PAGES], ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES} <= {target for target, _ in links_of(README)}


@pytest.mark.parametrize("page", [README, *PAGES], ids=name_of)
def test_every_flag_in_an_example_is_one_of_its_command(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for name, arguments in re.findall(r"^(?:\$ )?stream-svc (\w+)([^|\n]*)", text, re.MULTILINE):
        if command := commands.commands.get(name):
            known = {flag for parameter in command.params for flag in parameter.opts}
            assert set(re.findall(r" (--[\w-]+)", arguments)) <= known, name


def test_the_help_cuts_no_commands_summary_short():
    assert (
        "...\n"
        not in commands.get_help(click.Context(commands, terminal_width=78)).split("Commands:")[1]
    )
