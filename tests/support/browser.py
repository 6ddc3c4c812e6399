"""Ways to go through the pages in a browser, and the checks that every page must pass."""

import re
from urllib.parse import urljoin

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.paths import REPOSITORY

SCREENSHOTS = REPOSITORY / "build/screenshots"
expect.set_options(timeout=30_000)
_AXE = Axe()
_CUT_OFF = """all => all.filter(each => each.scrollWidth > each.clientWidth
    || each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML.slice(0, 80))"""
_CONTROLS = """() => [...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter(each => each.checkVisibility() && (each.tabIndex < 0 || each.matches("a:not([href])")))
    .map(each => each.outerHTML)"""
# Reads a page without showing it, which is ten times as quick.
_READ = """html => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const all = selector => [...page.querySelectorAll(selector)];
    return {
        links: all("a[href]:not([download])").map(a => a.getAttribute("href")),
        figures: all("[data-figure]").map(a =>
            [a.getAttribute("href"), a.dataset.figure, a.textContent.trim()]),
        totals: Object.fromEntries(all("[data-total]").map(b => [b.dataset.total, b.textContent])),
        unbilled: page.querySelector("#unbilled")?.textContent ?? null,
    };
}"""


def follow(page, name, **options):
    with page.expect_navigation():
        page.get_by_role("link", name=name, **options).first.click()


def open_job(page, name):
    follow(page, "Jobs", exact=True)
    with page.expect_navigation():
        page.get_by_role("row").filter(has_text=name).first.get_by_role("link").first.click()


def check(page, heading, screenshot):
    """It has its heading and style, fits the screen, works by keyboard, and passes axe."""
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
    page.screenshot(path=SCREENSHOTS / f"{screenshot}.png", full_page=True)
    assert page.evaluate("getComputedStyle(document.querySelector('.top')).display") == "flex"
    is_narrow = page.viewport_size["width"] < 600  # a wide table may scroll only on a wide screen
    boxes = "html, .card, .filters, .tile" + (", .scroll, .filters > *" if is_narrow else "")
    assert page.locator(boxes).evaluate_all(_CUT_OFF) == []
    assert page.evaluate(_CONTROLS) == []
    found = _AXE.run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []


def follow_every_figure(page, months):
    """Visit each report that links lead to, in those months, and compare every linked figure.

    Returns how many figures were compared, and those of a closed bill that its jobs have outgrown.
    """

    def read(link):
        reply = page.request.get(urljoin(page.url, link))
        assert reply.status == 200, link
        return page.evaluate(_READ, reply.text())

    waiting, seen, lists, compared, outgrown = [page.url], set(), {}, 0, []
    while waiting:
        found = read(url := waiting.pop())
        for link in set(found["links"]) - seen:
            seen.add(link)
            is_a_report = re.match(r"\./(?!job\?|sign-)\w", link)
            if is_a_report and set(re.findall(r"month=([\d-]+)", link)) <= set(months):
                waiting.append(link)
        for target, name, shown in found["figures"]:
            # A list has the same totals in any order.
            if (key := re.sub(r"&sort=\w+", "", target)) not in lists:
                lists[key] = read(target)
            listed, compared = lists[key]["totals"].get(name), compared + 1
            if listed != shown and (listed is not None or re.search("[1-9]", shown)):
                assert found["unbilled"], f"{url} has {name} {shown}, but {target} has {listed}"
                outgrown.append((url, name, shown, listed, found["unbilled"]))
    return compared, outgrown
