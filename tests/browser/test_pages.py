"""Each page of the demo as each role, as a person would get to it."""

import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.support import saved_output
from tests.support.browser import check, follow, follow_every_figure, open_job

ROLES = "researcher", "manager", "admin"
ADMINS_PAGES = {
    "Capacity": "Capacity",
    "Waste": "Who wastes most",
    "Verdicts": "Verdicts",
    "Coverage": "Coverage",
}


@pytest.mark.parametrize("screen", ["wide", "phone"])
@pytest.mark.parametrize("role", ROLES)
def test_each_page_as_each_role(new_page, links, role, screen):
    page, name = new_page(screen), f"{role}-{screen}"
    page.goto(links[role])
    expect(page.locator(".banner")).to_contain_text("made up")
    check(page, "Overview" if role == "admin" else "My jobs", f"{name}-first")
    open_job(page, "align-reads")
    check(page, "align-reads", f"{name}-job")
    expect(page.get_by_role("region", name="Steps")).to_contain_text("compute")
    expect(page.get_by_role("region", name="Programs")).to_contain_text("gzip")
    for heading in "Advice", "Balances":
        follow(page, heading)
        check(page, heading, f"{name}-{heading.lower()}")

    follow(page, "Accounts")
    follow(page, "←")
    if role == "admin":
        check(page, "Accounts", f"{name}-accounts")
        follow(page, "genomics")
    check(page, "genomics", f"{name}-account")
    expect(page.get_by_text("your own share")).to_have_count(int(role == "researcher"))
    follow(page, "Statement")
    check(page, "Statement for genomics", f"{name}-statement")
    expect(page.get_by_role("cell", name="student1").first).to_have_count(int(role != "researcher"))

    for link, heading in ADMINS_PAGES.items():
        if role == "admin":
            follow(page, link)
            check(page, heading, f"{name}-{link.lower()}")
        else:
            expect(page.get_by_role("link", name=link)).to_have_count(0)
            assert page.goto(page.url.rpartition("/")[0] + f"/{link.lower()}").status == 403

    follow(page, "Explain")
    page.get_by_label("Paste").fill(
        saved_output.QSTAT.replace("fold", "<img src=x onerror=alert(1)>")
    )
    with page.expect_navigation():
        page.get_by_role("button", name="Explain").click()
    expect(page.locator("main")).to_contain_text("cpupercent 8077 is 80.77 CPUs")
    expect(page.locator(".figures")).to_contain_text("<img src=x")
    check(page, "Explain", f"{name}-explain")

    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    check(page, "Sign in", f"{name}-signed-out")
    assert page.goto(page.url.rpartition("/")[0] + "/").status == 401


def test_a_researcher_gets_from_a_search_to_the_advice_by_keyboard(new_page, links):
    page = new_page(permissions=["clipboard-read", "clipboard-write"])

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(links["researcher"])
    tab_to("[name=search]")
    with page.expect_navigation():
        page.keyboard.type("assemble\n")
    tab_to("td.name a")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("ran out of memory")
    check(page, "assemble-genome", "out-of-memory")
    tab_to(".copy button")
    page.keyboard.press("Enter")
    expect(page.locator(".copy button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "#SBATCH --mem=96G"


def test_a_job_that_left_gpus_idle_says_so(new_page, links):
    page = new_page()
    page.goto(links["researcher"])
    open_job(page, "predict-folds")
    expect(page.locator(".copy")).to_contain_text("--gres=gpu:1")
    check(page, "predict-folds", "gpus")


def test_arrays_hosts_sorting_and_downloads_work_without_scripts(new_page, links):
    page = new_page(java_script_enabled=False)
    page.goto(links["researcher"])
    open_job(page, "12 tasks")
    expect(page.locator("tbody tr")).to_have_count(12)
    open_job(page, "fold-proteins")
    host = page.locator("tbody a").first.inner_text()
    follow(page, host)
    expect(page.get_by_role("heading", name=f"Use over time on {host}")).to_be_visible()
    follow(page, "Jobs", exact=True)
    follow(page, "Efficiency")
    expect(page.locator("tbody tr").first).to_contain_text("call-variants")
    follow(page, "Next")
    expect(page.locator(".pager")).to_contain_text("Page 2 of")
    follow(page, "Accounts")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text().startswith("bill,kind,month,account,user")


@pytest.mark.parametrize("role", ROLES)
def test_every_figure_leads_to_jobs_that_add_up_to_it(new_page, links, role):
    page = new_page()
    page.goto(links[role])
    days = date.today() - timedelta(50), date.today() - timedelta(25), date.today()
    compared, outgrown = follow_every_figure(page, {f"{day:%Y-%m}" for day in days})
    assert compared > 100
    # One job of the demo came after its month was closed, and that month's pages say so.
    assert len({re.search(r"month=([\d-]+)", each[0])[1] for each in outgrown}) <= 1


def test_a_chart_has_a_cursor_zoom_and_a_legend(new_page, links):
    page = new_page()
    page.goto(links["researcher"])
    open_job(page, "align-reads")
    chart, values = page.locator(".chart"), page.locator(".chart output")
    chart.focus()
    page.keyboard.press("End")
    expect(values).to_contain_text(re.compile(r"CPUs.*: \D+\d"))

    panel = chart.locator(".panel").first
    panel.scroll_into_view_if_needed()
    box, whole = panel.bounding_box(), float(chart.get_attribute("data-end"))
    whole *= float(chart.get_attribute("data-seconds"))
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    assert len({each.get_attribute("x") for each in chart.locator(".cursor").all()}) == 1
    with page.expect_navigation():
        page.mouse.up()
    span = map(float, re.search(r"since=([\d.]+)&until=([\d.]+)", page.url).groups())
    assert list(span) == pytest.approx([whole / 4, whole / 2], abs=whole / 50)

    follow(page, "The whole time")
    follow(page, "By step")
    buttons = chart.locator(".legend button")
    name = buttons.first.inner_text()
    assert buttons.count() > 1
    buttons.first.click()
    shown = chart.locator("path:not(.off)").evaluate_all("all => all.map(p => p.dataset.label)")
    assert set(shown) == {name}
    check(page, "align-reads", "by-step")


def test_after_back_the_boxes_show_the_filters_of_the_list(new_page, links):
    page = new_page()
    page.goto(links["researcher"])
    page.get_by_label("Outcome").select_option("failed")
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    page.go_back()
    expect(page.get_by_label("Outcome")).to_have_value("")
