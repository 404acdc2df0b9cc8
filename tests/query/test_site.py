"""The site file, and what it adds to the named queries. The figures are worked out on paper."""

import pytest
from pytest import approx

from stream_svc.errors import SettingsError
from stream_svc.settings.site import load_site
from tests.query.lakes import GIB, HOSTILE, NOW, at, command, ingest, life, rows, site_file

FLAT = "[[rate]]\ncpu_hour = 1\n"


def ask(lake, name, columns, *flags):
    found = rows(lake, name, "--now", NOW, *flags)
    return [tuple(row[column] for column in columns.split()) for row in found]


def test_the_last_matching_rate_applies_whole_and_splits_a_run_where_it_begins(story, tmp_path):
    site = site_file(
        tmp_path,
        """free = ["node_failure", "preempted"]
        [[rate]]
        cpu_hour = 1
        gpu_hour = 10
        gib_hour = 0.5
        [[rate]]
        from = 2026-10-01
        queue = "short"
        cpu_hour = 100""",
    )
    # physics: 13 CPU hours and 3 h of 8 GiB before midnight, and 10 CPU hours after.
    # biology: 52 CPU and 10 GPU hours, of which 12 and 3 are free.
    assert ask(story, "usage", "account runs cost", "--site", site) == [
        ("biology", 4, 40 + 70),
        ("physics", 3, 13 + 12 + 1000),
    ]
    said = command("query", "usage", "--lake", story, "--site", site).stderr
    assert "memory_bytes, which is unknown for 3 runs" in said


def test_each_resource_has_its_price_and_rates_begin_in_the_sites_zone(lake, tmp_path):
    sizes = {"cpu": 2, "gpu": 3, "memory_bytes": 5 * GIB, "num_nodes": 7, "billing_units": 11}
    ingest(lake, life("1", (-3, "running"), (0, "succeeded"), gpu_type="a100", **sizes))
    site = site_file(
        tmp_path,
        """timezone = "Europe/Berlin"
        [[rate]]
        [[rate]]
        from = 2026-10-01
        gpu_type = ["h100", "a100"]
        cpu_hour = 1
        gpu_hour = 10
        gib_hour = 100
        node_hour = 1000
        billing_hour = 10000""",
    )
    found = ask(lake, "usage", "month cost", "--site", site, "--by", "month")
    assert found == [("2026-09", 0), ("2026-10", 2 * 117532)]


def test_usage_that_no_rate_matches_is_named(story, tmp_path):
    site = site_file(tmp_path, FLAT + 'queue = "gpu"')
    with pytest.raises(SettingsError, match=r"queue 'short', account 'physics': 7\.50 wall hours"):
        ask(story, "usage", "cost", "--site", site)
    assert ask(story, "usage", "cost", "--site", site, "--owner", "bob") == [(52,)]


def test_a_misspelt_name_does_not_change_the_cost_without_a_word(story, tmp_path):
    with pytest.raises(SettingsError, match="did you mean node_failure"):
        ask(story, "usage", "cost", "--site", site_file(tmp_path, f'free = "node_fail"\n{FLAT}'))
    site = site_file(tmp_path, f'{FLAT}{FLAT}queue = "GPU"')
    assert (
        "Did you mean 'gpu'?" in command("query", "usage", "--lake", story, "--site", site).stderr
    )


def test_another_name_for_a_rates_gpu_is_pointed_out(lake, tmp_path):
    models = ("a100", "A100", "NVIDIA A100-SXM4-40GB", "a1000", "v100")
    ingest(lake, *(life(m, (0, "running"), (1, "succeeded"), gpu=1, gpu_type=m) for m in models))
    site = site_file(tmp_path, f'{FLAT}{FLAT}gpu_type = "a100"')
    said = command("query", "usage", "--lake", lake, "--site", site).stderr
    assert [m for m in models if f"does not apply to runs with {m!r}" in said] == [*models[1:3]]


def test_gpus_of_unknown_type_are_pointed_out_if_a_rate_names_one(lake, tmp_path):
    sizes = {"typed": {"gpu": 1, "gpu_type": "a100"}, "untyped": {"gpu": 2}, "none": {"gpu": 0}}
    ingest(lake, *(life(n, (0, "running"), (1, "succeeded"), **one) for n, one in sizes.items()))

    ingest(lake, life("long", (0, "running"), (99, "succeeded"), gpu=1))
    ingest(lake, life("open", (0, "running"), gpu=1))

    def said(rates):
        given = "--lake", lake, "--site", site_file(tmp_path, rates), "--to", "2026-10-01"
        return command("query", "usage", *given).stderr

    assert "GPU is unknown for 3 runs of" in said(f'{FLAT}{FLAT}gpu_type = "a100"')
    assert "GPU is unknown" not in said(f'{FLAT}{FLAT}cluster = "c"')


def test_a_column_of_the_accounts_file_works_in_by_and_in_sql(story, tmp_path):
    accounts = "Account;Cost centre;owner;jobs\r\n\r\nphysics;007;Prof. O'Neil $id;x\r\n"
    site = "--site", site_file(tmp_path, "", "\ufeff" + accounts)
    by = "--by", "cost_centre,account.owner,owner"
    assert ask(story, "usage", "cost_centre account.owner owner", *site, *by) == [
        (None, None, "bob"),
        ("007", "Prof. O'Neil $id", "ann"),
    ]
    found = ask(story, "endings", "account.jobs jobs", *site, "--by", "jobs")
    assert found == [("x", 3), (None, 2)]
    sql = "SELECT count(*) AS n FROM jobs JOIN accounts USING (account)"
    assert rows(story, sql, *site) == [{"n": 3}]


def test_any_text_can_be_a_filter(hostile):
    flags = [part for text in HOSTILE[1:] for part in ("--owner", text)]
    assert {row["account"] for row in rows(hostile, "usage", *flags)} == set(HOSTILE[1:])


def test_capacity_comes_from_the_site_where_no_snapshot_gives_it(story, tmp_path):
    site = site_file(
        tmp_path,
        """capacity = [
            {cluster = "c", from = 2026-10-01, cpu = 60},
            {cluster = "c", cpu = 10},
            {cluster = "c", queue = "gpu", cpu = 16, gpu = 2},
            {cluster = "c", queue = "short", cpu = 4},
            {cluster = "other", cpu = 1},
        ]""",
    )

    def hours(columns, *flags):
        return ask(story, "utilisation", columns, "--from", at(-1), "--to", at(2), *flags)

    assert hours("cpu_capacity", "--site", site) == [(10,), (60,), (32,)]
    gpu = "--queue", "gpu"
    assert hours("cpu_percent gpu_percent", "--site", site, *gpu)[2] == (50, 100)
    assert hours("cpu_capacity", "--site", site, *gpu, "--queue", "short")[2] == (20,)
    assert hours("cpu_hours cpu_percent pool_cpu_percent", *gpu)[2] == (8, None, None)


def test_a_budget_runs_out_on_the_day_it_did_or_at_the_pace_so_far(story, tmp_path):
    site = site_file(
        tmp_path,
        f"""currency = "EUR"
        budget = [
            {{account = "biology", period = "2026-Q4", amount = 520, gpu_hours = 100000}},
            {{account = "physics", from = 2026-01-01, to = 2026-12-31, cpu_hours = 12}},
            {{account = "physics", period = 2027, amount = 5}},
        ]\n{FLAT}""",
    )
    assert ask(story, "budgets", "to unit used left used_percent runs_out", "--site", site) == [
        ("2026-12-31", "EUR", 52, 468, 10, "2026-10-05"),  # a tenth went in 10 hours
        ("2026-12-31", "gpu_hours", 10, 99990, 0.01, None),
        ("2026-12-31", "cpu_hours", 23, -11, approx(2300 / 12), "2026-09-30"),
        ("2027-12-31", "EUR", 0, 5, 0, None),
    ]
    flags = "--lake", story, "--site", site, "--now", NOW, "--account", "biology"
    table = command("query", "budgets", *flags).stdout
    assert "2026-10-05" in table
    assert "physics" not in table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\ncurency = "EUR"', "line 2: unknown key 'curency': did you mean currency"),
        (f"{FLAT}\n{FLAT}gpu_hours = 1", r"line 6, \[\[rate\]\] number 2: .* mean gpu_hour\?"),
        (FLAT + 'free = ["oom"]', "belongs at the top"),
        ("[rate]\ncpu_hour = 1", "two brackets"),
        ("[[rates]]", "did you mean rate"),
        ("[[rate]]\ncpu_hour = -1", "cpu_hour: it must be greater than or equal to 0"),
        ("[[rate]]\ncpu_hour = nan", "not a number"),
        ('[[rate]]\ncpu_hour = "0,02"', "'0,02' is not a number"),
        ("[[rate]]\ncpu_hour = 0,02", "not valid TOML.*line 2"),
        ("[[rate]]\nqueue = []", "queue: it must not be empty"),
        ("[[rate]]\nfrom = 2026-07-01T12:00:00", "from: it must be a date with no time"),
        ('timezone = "Europe/Berln"', "did you mean Europe/Berlin"),
        ('accounts = "none.csv"', "cannot read the accounts file .*none.csv"),
        ("[[capacity]]\nqueue = 'a'", "needs cpu, gpu or both"),
        ("[[budget]]\nperiod = 2026\ncpu_hours = 1", "line 1, .* it needs account"),
        ("[[budget]]\naccount = 'a'\ncpu_hours = 1", "needs either a period"),
        ("[[budget]]\naccount = 'a'\nperiod = 2026\namount = 1", "there is no rate"),
    ],
)
def test_a_mistake_is_refused_with_its_place(text, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        load_site(site_file(tmp_path, text))


@pytest.mark.parametrize(
    ("accounts", "message"),
    [
        ("acount,faculty\n", "line 1: .* the nearest is 'acount'"),
        ("account,faculty\na,x\na,y\n", "line 3: account 'a' is listed twice"),
        ("account,faculty\na,Arts, Law\n", "line 2: it has more than 2 cells"),
        ('account,faculty\na,"x\nb,y\n', "unexpected end of data"),
        ("a\0c\0c\0", "save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_accounts_is_refused_with_its_line(accounts, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        load_site(site_file(tmp_path, "", accounts))
