import re
from pathlib import Path

import pytest

from docs.generate import PAGES, regenerated

README = Path(__file__).parents[2] / "README.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == regenerated(text), "run: python -m docs.generate"


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
