"""The demo, and Chromium."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.cluster.conftest import cluster, new_url, on_sqlite, postgres  # noqa: F401
from tests.support.paths import REPOSITORY

SCREENS = {
    "wide": {"viewport": {"width": 1280, "height": 900}, "color_scheme": "light"},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"},
}


@pytest.fixture(scope="session")
def links():
    """By role, as `make demo` prints them."""
    command = [sys.executable, "-m", "demo"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=REPOSITORY, **options) as demo:
        try:
            printed = ""
            while "Ctrl-C" not in printed and (line := demo.stdout.readline()):
                printed += line
            found = dict(re.findall(r"(researcher|manager|admin) +(http\S+)", printed))
            assert len(found) == 3 and "made up" in printed, printed
            yield found
        finally:
            demo.terminate()
        assert (demo.stdout.read(), demo.wait()) == ("", 0)


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def new_page(browser):
    """No page may load from elsewhere, open a dialog, or break its content security policy."""

    @contextmanager
    def watched(screen="wide", **options):
        problems = []
        with browser.new_context(**SCREENS[screen], **options) as context:
            page = context.new_page()
            page.on("pageerror", problems.append)
            page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
            page.on(
                "console", lambda said: "Content Sec" in said.text and problems.append(said.text)
            )
            page.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))
            yield page
        assert problems == []

    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(watched(*arguments, **options))
