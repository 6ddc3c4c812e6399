"""How a report is declared: the question that it takes, and the function that answers it.

A command's flags follow from its question, so this needs none of the service's libraries.
"""

from collections.abc import Callable, Collection
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from cputally.cluster.accounting.measures import FILTERS
from cputally.util.errors import UsageError

Text = Annotated[str, Field(max_length=700, pattern=r"^[^\x00]*$")]
Answer = TypeVar("Answer", bound=Callable[..., Any])


def flag(metavar: str, help: str, default: Any = None, **limits: Any) -> Any:
    """Declare a field that is also a flag of the report's command."""
    return Field(default, title=metavar, description=help, **limits)


def names_in(by: str, known: Collection[str]) -> list[str]:
    """Return the names in a `--by`, each once."""
    names = list(dict.fromkeys(name.strip() for name in by.split(",")))
    if unknown := set(names) - set(known):
        raise UsageError(f"--by: {min(unknown)!r} is not one of {', '.join(known)}")
    return names


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    def filters(self) -> dict[str, str]:
        """Return the value that it asks for of each dimension that it names."""
        return {name: value for name in FILTERS if (value := getattr(self, name, None)) is not None}


class Owned(Question):
    user: Text | None = None
    account: Text | None = None


class InPeriod(Question):
    month: Text | None = flag("YYYY-MM", "in the site's time zone")
    since: Text | None = flag("WHEN", "a time, or an age like 7d")
    until: Text | None = flag("WHEN", "which is not included")


_FILTERS: dict[str, Any] = {
    name: (Text | None, flag(name[0].upper(), f"only what has this {name}")) for name in FILTERS
}
Filtered: Any = create_model("Filtered", __base__=Question, **_FILTERS)


class Report(NamedTuple):
    question: type[Question]
    answer: Callable[[Any, Any], Any]  # takes a Context and the question; gives a Table, or JSON
    writes: str  # what it does, as in "close a month", if it changes anything. That is for admins


REPORTS: dict[str, Report] = {}


def report(name: str, writes: str = "") -> Callable[[Answer], Answer]:
    """Offer a function under this name. The type of its parameter `asked` is its question."""

    def offer(answer: Answer) -> Answer:
        question = get_type_hints(answer, localns={"Context": object})["asked"]
        REPORTS[name] = Report(question, answer, writes)
        return answer

    return offer
