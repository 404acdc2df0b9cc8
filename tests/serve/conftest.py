import pytest

from tests.query.conftest import hostile, story  # noqa: F401
from tests.serve.sites import SITE_FILE, serving


@pytest.fixture(scope="session")
def site_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "site.toml"
    path.write_text(SITE_FILE)
    return path


@pytest.fixture(scope="module")
def site(story, site_file):  # noqa: F811
    with serving(story, site=site_file) as site:
        yield site
