import re

import pytest

from stream_svc.errors import SettingsError
from stream_svc.query.named_queries import NAMED
from stream_svc.serve.command import ROUTES
from stream_svc.serve.pages import TABS
from tests.query.lakes import at, command, ingest, life
from tests.serve.sites import SITE_FILE, serving

LOGIN = {"user_header": "X-User", "trusted_proxy": "127.0.0.1"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Everything of the owner `secret1` and the owner `secret2` has that word in its name."""
    folder, jobs = tmp_path_factory.mktemp("guarded"), []
    failing = (-3, "submitted"), (-2, "running"), (2, "failed")
    for owner in ("secret1", "secret2"):
        names = ("owner", "account", "queue", "job_set", "name", "node", "reason")
        theirs = dict.fromkeys(names, "secret") | {"owner": owner, "cpu": 1000}
        jobs += [event | theirs for event in life(owner, *failing)]
        jobs += life(f"{owner}-waits", (0, "submitted"), **theirs)
        jobs += life(f"{owner}-runs", (0, "running"), **theirs)
    jobs += life("reused", (-9, "submitted"), (-8, "running"), (-7, "failed"), **theirs)
    jobs += life("reused", *failing, owner="ann", account="physics", cpu=2, job_set="s")
    jobs += life("bobs", *failing, owner="bob", account="biology", cpu=4)
    jobs += life("cys", (0, "submitted"), owner="cy", account="physics")
    jobs += life("nobodys", (0, "submitted")) + life("bad", (0, "secret"))
    jobs += [{"kind": "job_set", "time": at(0), "cluster": "c", "job_set": "secret-declared"}]
    site_file = folder / "site.toml"
    site_file.write_text(
        SITE_FILE.replace(
            "budget = [", 'budget = [{ account = "secret", period = "2026", amount = 1 },'
        )
    )
    lake = ingest(folder / "lake", jobs)
    command("bill", "2026-09", "--lake", lake, "--site", site_file, "--close", "--force")
    with serving(lake, site=site_file, **LOGIN) as site:
        yield site


def test_every_route_refuses_a_request_with_no_name_or_from_elsewhere(guarded):
    root = ("X-User", "root")
    for path in (re.sub("{.*?}", "x", route) for route in ROUTES):
        assert guarded.ask(path)[0] == 401
        assert guarded.ask(path, ("X-User", " "))[0] == 401
        assert guarded.ask(path, root, ("X-User", "ann"))[0] == 401
        forwarded = ("X-Forwarded-For", "127.0.0.1")
        assert guarded.ask(path, root, forwarded, source="127.0.0.2")[0] == 403


def test_no_route_shows_another_persons_job(guarded):
    paths = [f"/{tab}" for tab in TABS] + [f"/api/{name}" for name in NAMED]
    paths += ["/api/jobs?output=csv", "/query/usage?by=job_id", "/metrics", "/job?id=reused"]
    paths += ["/api/jobs/c/reused", "/jobs/c/reused?csv=events", "/statement?from=2026-09"]
    for path in paths:
        assert "secret" not in guarded.text(path, "ann"), path
    for path in ("/", "/statement?from=2026-09", "/metrics", "/completeness", "/api/jobs/c/reused"):
        assert "secret" in guarded.text(path, "root"), path


def test_a_filter_narrows_what_one_may_see_and_never_widens_it(guarded):
    assert guarded.job_ids(user="ann") == ["reused"]
    assert guarded.job_ids("owner=bob&owner=ann&account=biology", "ann") == []
    assert guarded.job_ids(user="' OR true OR '") == []
    assert guarded.json("/api/usage?by=cluster", "ann")["rows"][0]["cpu_hours"] == 8
    hidden, absent = (guarded.ask(f"/api/jobs/c/{n}", ("X-User", "ann")) for n in ("bobs", "none"))
    assert (hidden[0], hidden[1].replace("bobs", "none")) == absent
    assert absent[0] == 404


def test_a_manager_sees_the_account_and_its_budget_and_an_administrator_everything(guarded):
    def budgets(user):
        return [(r["account"], r["used"]) for r in guarded.json("/api/budgets", user)["rows"]]

    assert guarded.job_ids(user="cy") == ["cys", "bobs"]
    assert (budgets("cy"), budgets("bob"), len(budgets("root"))) == ([("biology", 4)], [], 3)
    assert guarded.json("/api/jobs/c/bobs", "cy")["job"]["owner"] == "bob"
    assert len(guarded.job_ids(user="root")) == 11


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--user-header", "X-User"], "go together"),
        (["--trusted-proxy", "127.0.0.1"], "go together"),
        (["--user-header", "X-User", "--trusted-proxy", "proxy"], "an IP address or a network"),
    ],
)
def test_half_a_login_is_refused(flags, message):
    with pytest.raises(SettingsError, match=message):
        command("serve", "--lake", "absent", *flags)
