"""The server keeps alike runs as sums. Its answers must be those of the commands, which do not."""

import json
import random

import pytest

from tests.query.lakes import command, ingest, life, rows
from tests.serve.sites import serving

NOW = "2026-11-03T09:30:00Z"
SITE = """
timezone = "{zone}"
free = ["preempted"]
rate = [{{ cpu_hour = 0.5, gpu_hour = 2 }}, {{ from = 2026-10-27, queue = "b", cpu_hour = 3 }}]
budget = [
    {{ account = "x", period = "2026", amount = 900 }},
    {{ account = "y", period = "2026-10", cpu_hours = 100000 }},
]"""
PERIODS = [
    ("2026-10-20", "2026-11-05"),
    ("2026-10-25", "2026-10-29"),
    ("2026-10-25T07:20", "2026-10-31T23:10"),
]


def job(number, rng):
    """Many share their sizes and day, and some begin or end right on an edge."""
    start = rng.randrange(22 * 24 * 4, 33 * 24 * 4) / 4 + rng.choice([0, 0, rng.random() / 4])
    length = rng.choice([0, 0.25, 0.25, 0.5, 1, rng.random(), 30 * rng.random()])
    steps = [(start - 1, "submitted"), (start, "running")]
    if length and rng.random() < 0.15:
        steps += [(start + length / 4, "suspended"), (start + length / 2, "resumed")]
    if rng.random() < 0.98:
        steps.append((start + length, rng.choice(["succeeded"] * 4 + ["preempted"])))
    sizes = rng.choice([{"cpu": 2}, {"cpu": 2}, {"cpu": 0.5, "gpu": 1}, {}])
    names = {"account": rng.choice("xxy"), "queue": rng.choice("aab"), "job_set": f"s{number % 2}"}
    return life(str(number), *steps, owner="ann", **sizes, **names)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    rng = random.Random(1)
    return ingest(tmp_path_factory.mktemp("busy"), *(job(number, rng) for number in range(2500)))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Havana", "Asia/Kolkata"])
def test_the_site_answers_as_the_commands_do(busy, tmp_path, zone):
    (site_file := tmp_path / "site.toml").write_text(SITE.format(zone=zone))
    fixed = ["--site", site_file, "--now", NOW]
    questions = [("budgets", {})] + [
        (name, {"from": first, "to": last} | more)
        for first, last in PERIODS
        for name, more in [
            ("usage", {"by": "account"}),
            ("usage", {"by": "day", "queue": "b"}),
            ("usage", {"by": "size", "job_set": "s1"}),
            ("lost-hours", {"by": "week"}),
            ("utilisation", {}),
        ]
    ]
    with serving(busy, site=site_file, now=NOW) as site:
        for name, given in questions:
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
            asked = "&".join(f"{key}={value}" for key, value in given.items())
            got = [row for page in site.pages(f"/api/{name}?{asked}") for row in page]
            wanted = rows(busy, name, *fixed, *flags)
            assert wanted
            assert got == [pytest.approx(row, abs=1e-6) for row in wanted], (name, given)
        bill = command("bill", "2026-10", "--lake", busy, "--output", "json", *fixed).stdout
        statement = site.csv("/statement?from=2026-10&to=2026-10&csv=statement")
        assert [float(row["total"]) for row in statement] == [
            float(row["total"]) for row in json.loads(bill)
        ]
