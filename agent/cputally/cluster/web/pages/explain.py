"""`cputally explain` for pasted text, which stays in memory and is never logged."""

import io
import itertools
from contextlib import closing
from urllib.parse import parse_qs

from starlette.responses import Response

from cputally.cluster.web.pages.visit import Visit
from cputally.formats.saved.reader import SavedText
from cputally.output.answer import figure_rows
from cputally.output.explained import explain_all
from cputally.util.errors import UsageError

MOST_JOBS = 20


def explain(visit: Visit) -> Response:
    form = parse_qs(visit.body.decode(errors="replace"))
    pasted, wanted = (form.get(name, [""])[0] for name in ("text", "job"))
    problems: list[str] = []
    found = []
    if visit.body:
        try:
            with closing(SavedText(problems.append, wanted.strip(), in_memory=True)) as text:
                text.read_text("Your text", io.StringIO(pasted.lstrip("\ufeff"), newline=None))
                explained = explain_all(text, visit.state.config)
                found = list(itertools.islice(explained, MOST_JOBS + 1))
        except UsageError as error:
            problems.append(str(error))
        if not (found or problems):
            problems.append("Your text does not tell how that job ran or ended.")
        if found[MOST_JOBS:]:
            problems.append(
                f"Only the first {MOST_JOBS} jobs are shown. Give an id to see another."
            )
    return visit.render(
        "explain",
        400 if problems and not found else 200,
        pasted=pasted,
        wanted=wanted,
        problems=problems,
        jobs=[(job.latest, given, figure_rows(job.latest)) for job, given in found[:MOST_JOBS]],
    )
