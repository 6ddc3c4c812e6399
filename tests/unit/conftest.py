"""Runs `cputally explain` in this process, on texts or on the pastes of these names."""

import json

import pytest

from cputally.cli.main import main
from tests.support.saved_output import PASTES


@pytest.fixture
def explain(tmp_path, capsys):
    def run(*texts, form="json", status=0):
        paths = [tmp_path / f"saved{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(PASTES.get(text, text), newline="")
        assert main(["explain", *map(str, paths), "--format", form]) == status
        said = capsys.readouterr()
        if form == "json" and not status:
            return json.loads(said.out)
        return " ".join((said.out + said.err).split())

    return run
