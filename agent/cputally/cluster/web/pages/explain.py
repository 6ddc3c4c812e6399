"""`cputally explain` for pasted text, which stays in memory and is never logged."""

import io
import itertools
from contextlib import closing
from urllib.parse import parse_qs

from starlette.responses import Response

from cputally.cluster.web.pages.visit import Visit
from cputally.cluster.web.state import MAX_BODY_BYTES, TooLarge
from cputally.formats.saved.reader import SavedText
from cputally.output.answer import figure_rows
from cputally.output.explained import explain_all
from cputally.output.job import attempt_rows
from cputally.util.errors import UsageError

MOST_JOBS = 20
# A browser sends up to three bytes for each that was pasted, and six for a line's end.
MAX_FORM_BYTES = 4 * MAX_BODY_BYTES


def explain(visit: Visit) -> Response:
    form = parse_qs(visit.body.decode(errors="replace"))
    pasted, wanted = (form.get(name, [""])[0] for name in ("text", "job"))
    if len(pasted.replace("\r\n", "\n").encode()) > MAX_BODY_BYTES:
        raise TooLarge
    problems: list[str] = []
    found, job_count = [], 0
    if visit.body:
        try:
            with closing(SavedText(problems.append, wanted.strip(), in_memory=True)) as text:
                text.read_text("Your text", io.StringIO(pasted.lstrip("\ufeff"), newline=None))
                text.say_how_many_more()
                found = list(itertools.islice(explain_all(text, visit.state.config), MOST_JOBS))
                job_count = sum(1 for _ in text.jobs())
        except UsageError as error:
            problems.append(str(error))
        if not (found or problems):
            problems.append("Your text does not tell how that job ran or ended.")
    return visit.render(
        "explain",
        400 if problems and not found else 200,
        pasted=pasted,
        wanted=wanted,
        problems=problems,
        job_count=job_count,
        jobs=[
            (job.latest, given, [*figure_rows(job.latest), *attempt_rows(job)])
            for job, given in found
        ],
    )
