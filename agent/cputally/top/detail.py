"""One job, as `cputally job` tells it, kept up to date."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer, Static

from cputally.config.schema import Advice
from cputally.model.profile import Row
from cputally.model.run import Run
from cputally.output import job_summary
from cputally.output.answer import labelled
from cputally.output.job import summary_of_run
from cputally.top import figures
from cputally.top.feed import Feed
from cputally.top.history import History
from cputally.util.text import shown
from cputally.util.units import format_size

PROFILE_EVERY = 30.0


class ProfileArrived(Message):
    def __init__(self, rows: list[Row]) -> None:
        super().__init__()
        self.rows = rows


class Detail(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter", "app.pop_screen", "Back")]

    def __init__(self, run: Run, history: History, feed: Feed, advice: Advice) -> None:
        super().__init__()
        self._advice = advice
        self.job = run
        self.alarm = Static(classes="alarm")
        self._history = history
        self._feed = feed
        self._rows: list[Row] = []
        self._body = Static()

    def compose(self) -> ComposeResult:
        yield self.alarm
        yield VerticalScroll(self._body)
        yield Footer()

    def on_mount(self) -> None:
        self._fetch_profile()
        self.set_interval(PROFILE_EVERY, self._fetch_profile)

    def _fetch_profile(self) -> None:
        self._feed.fetch_profile(self.job, lambda rows: self.post_message(ProfileArrived(rows)))

    def on_profile_arrived(self, message: ProfileArrived) -> None:
        self._rows = message.rows
        self.show(self.job)

    def on_resize(self) -> None:
        self.show(self.job)

    def show(self, run: Run) -> None:
        self.job = run
        used = shown(figures.usage(run), "{:.2f} CPUs".format)
        recent = self._history.sparkline(run, job_summary.SPARKLINE_WIDTH).strip()
        now = {
            "Now": used and f"{used}  {recent}",
            "Holds": shown(run.memory_bytes, lambda size: f"{format_size(size)} of memory"),
            "Cpuset": run.cpuset,
            "Cgroup": run.cgroup,
        }
        told = summary_of_run(run, self._rows, self._advice, width=max(self.size.width - 2, 20))
        self._body.update(Text("\n".join([told, "", labelled(now.items())])))
