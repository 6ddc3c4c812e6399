"""The list of jobs. Only the rows in view are drawn, however many jobs there are."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from cputally.model.run import Run
from cputally.top import columns
from cputally.top.history import History
from cputally.top.selection import Selection


class JobList(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"job-list--heading", "job-list--cursor"}
    DEFAULT_CSS = """
    JobList { height: 1fr; overflow: hidden scroll; scrollbar-size-vertical: 1; }
    JobList > .job-list--heading { background: $panel; text-style: bold; }
    JobList > .job-list--cursor { background: $primary 40%; text-style: bold; }
    JobList:nocolor > .job-list--cursor { text-style: reverse; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "first", show=False),
        Binding("end", "last", show=False),
        Binding("enter", "open", "Detail"),
    ]

    class Moved(Message):
        pass

    class Opened(Message):
        pass

    def __init__(self, history: History, selection: Selection) -> None:
        super().__init__()
        self._history = history
        self._selection = selection
        self._jobs: list[Run] = []
        self._columns: list[columns.Column] = []
        self._fitted_to: int | None = None
        self._cursor = 0
        self._chosen: str | None = None  # the job that the cursor stays on while rows reorder

    @property
    def current(self) -> Run | None:
        return self._jobs[self._cursor] if self._jobs else None

    def show(self, runs: list[Run], from_top: bool = False) -> None:
        was_in_view = 0 <= self._cursor - self.scroll_offset.y < self._rows_in_view
        if from_top:
            self._cursor, self._chosen = 0, None
        self._jobs = runs
        found = (index for index, run in enumerate(runs) if run.key == self._chosen)
        self._cursor = next(found, max(min(self._cursor, len(runs) - 1), 0))
        self._fitted_to = None
        self.virtual_size = Size(1, len(runs) + 1)
        self.refresh()
        if was_in_view or from_top:
            self._scroll_to_cursor()

    @property
    def _rows_in_view(self) -> int:
        return max(self.size.height - 1, 1)

    def render_line(self, y: int) -> Strip:
        if (width := self.scrollable_content_region.width) != self._fitted_to:
            self._columns, self._fitted_to = columns.fit_columns(width, self._jobs), width
        index, style = self.scroll_offset.y + y - 1, self.rich_style
        if y == 0:
            text = columns.heading(self._columns, self._selection.order, self._selection.descending)
            style = self.get_component_rich_style("job-list--heading")
        elif index < len(self._jobs):
            text = columns.row(self._columns, self._jobs[index], self._history)
            if index == self._cursor:
                style = self.get_component_rich_style("job-list--cursor")
        elif index == 0:
            hint = "No job here. If there should be one, `cputally doctor` says why it is missing."
            text = Text("No job matches. Esc clears the filter." if self._selection.words else hint)
        else:
            text = Text()
        strip = Strip(text.render(self.app.console)).apply_style(style)
        return strip.crop_extend(0, self.size.width, style)

    def _move_to(self, index: int) -> None:
        if self._jobs:
            self._cursor = max(min(index, len(self._jobs) - 1), 0)
            self._chosen = self._jobs[self._cursor].key
            self._scroll_to_cursor()
            self.refresh()
            self.post_message(self.Moved())

    def _scroll_to_cursor(self) -> None:
        # Two rows high, for the heading covers one.
        self.scroll_to_region(Region(0, self._cursor, 1, 2), animate=False, immediate=True)

    def action_step(self, rows: int) -> None:
        self._move_to(self._cursor + rows)

    def action_page(self, pages: int) -> None:
        self._move_to(self._cursor + pages * self._rows_in_view)

    def action_first(self) -> None:
        self._move_to(0)

    def action_last(self) -> None:
        self._move_to(len(self._jobs))

    def action_open(self) -> None:
        self._move_to(self._cursor)
        self.post_message(self.Opened())

    def on_click(self, event: events.Click) -> None:
        if event.y > 0:
            self._move_to(self.scroll_offset.y + event.y - 1)
