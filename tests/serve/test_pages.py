import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from stream_svc.serve.pages import TABS
from tests.query.lakes import HOSTILE, ingest
from tests.serve.sites import serving
from tests.testbed.browser import OVERFLOWING, browser, visit


def test_every_table_has_a_csv_with_its_rows(site):
    for path in [*(f"/{tab}" for tab in TABS if tab != "completeness"), "/jobs/c/going"]:
        tables = re.findall("<tbody>(.*?)</tbody>", text := site.text(path), re.DOTALL)
        links = re.findall('class="csv" href="(.*?)"', text)
        assert len(tables) == len(links) > 0, path
        for table, link in zip(tables, links, strict=True):
            link = "/" + link.lstrip("./").replace("&amp;", "&")
            assert len(site.csv(link)) == table.count("<tr>"), link


def test_usage_that_no_rate_matches_costs_the_page_only_its_cost(story, tmp_path):
    (site_file := tmp_path / "site.toml").write_text('rate = [{ queue = "gpu", gpu_hour = 1 }]')
    with serving(story, site=site_file) as site:
        text = site.text("/")
        assert "No cost can be shown" in text
        assert "<b>75.0</b>" in text
        assert "tile-cost" not in text + site.text("/jobs/c/across")
        assert "stream_svc_lake_cost{" not in site.text("/metrics")
        assert site.ask("/api/usage")[0] == 400


def test_an_empty_lake_has_every_page(lake, site_file):
    with serving(
        ingest(lake, [{"kind": "job_set", "time": 1e9, "job_set": "s"}]), site=site_file
    ) as site:
        pages = {tab: site.text(f"/{tab}") for tab in TABS}
        assert "The lake has no events" in pages[""]
        assert site.job_ids() == []


def test_a_person_finds_a_job_and_its_cost_with_the_keyboard_alone(site):
    def press_on(name):
        for _ in range(99):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == name:
                outline = page.evaluate("getComputedStyle(document.activeElement).outlineStyle")
                assert outline == "solid"
                with page.expect_navigation():
                    page.keyboard.press("Enter")
                return
        raise AssertionError(f"Tab never reaches {name}")

    with browser() as chromium, visit(chromium, f"{site.url}/jobs") as seen:
        page = seen.page
        page.get_by_label("Owner").focus()
        for key in (*"bob", "Tab", "Tab", "f"):
            page.keyboard.press(key)
        press_on("Show")
        expect(page.locator("tbody tr")).to_have_count(1)
        press_on("unlucky")
        assert urlsplit(page.url).path == "/jobs/c/unlucky"
        expect(page.locator("#tile-cost b")).to_have_text("28.00")
        expect(page.locator("#table-runs tbody tr")).to_have_count(4)
        press_on("biology")
        page.wait_for_selector("body[data-drawn]")
        expect(page.locator("#tile-cost b")).to_have_text("46.00")
        expect(page.locator("#table-budgets tbody")).to_contain_text("54")
        assert page.eval_on_selector("#chart-gpu", "chart => Math.max(...chart.data[0].y)") == 2

        page.goto(f"{site.url}/usage?by=day&by=owner")
        page.wait_for_selector("body[data-drawn]")
        stacks = page.eval_on_selector(
            "#chart-day-owner-cost", "c => c.data.map(t => [t.name, t.y])"
        )
        assert stacks == [["bob", [0, 46]], ["ann", [6.5, 5]]]
        seen.assert_clean()

        page.get_by_label("Job ID").fill("absent")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("There is no job 'absent'")


def test_on_a_phone_in_the_dark_and_in_print_it_fits_and_users_text_stays_text(hostile, site_file):
    background = "getComputedStyle(document.body).backgroundColor"
    with (
        serving(hostile, site=site_file) as site,
        browser() as chromium,
        visit(chromium, f"{site.url}/jobs?state=failed", width=390, dark=True) as seen,
    ):
        page = seen.page
        assert {text for text in HOSTILE if text.isprintable()} < set(
            page.locator("td:first-child").all_inner_texts()
        )
        job = page.get_by_role("link", name=HOSTILE[0]).first.evaluate("a => a.href")
        for url in (page.url, f"{site.url}/usage?by=day,owner", job):
            page.set_viewport_size({"width": 390, "height": 800})
            page.emulate_media(media="screen")
            page.goto(url)
            if "usage" in url:
                page.wait_for_selector("body[data-drawn]")
            assert (page.evaluate(OVERFLOWING), page.evaluate(background)) == (
                [],
                "rgb(15, 19, 26)",
            )
            assert page.locator("main img, main script, main a[href=x]").count() == 0
            page.set_viewport_size({"width": 700, "height": 900})  # as wide as a sheet of A4
            page.emulate_media(media="print")
            assert (page.evaluate(OVERFLOWING), page.evaluate(background)) == (
                [],
                "rgb(255, 255, 255)",
            )
            expect(page.locator("form:visible")).to_have_count(0)
        expect(page.locator("h1")).to_contain_text(HOSTILE[0])
        seen.assert_clean()
