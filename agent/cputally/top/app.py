"""The main screen, and what each key does."""

import time
from collections import Counter
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.message import Message
from textual.widgets import Footer, Input, Static

from cputally.config.schema import Advice
from cputally.top import figures
from cputally.top.cpu_map import cpu_map
from cputally.top.detail import Detail
from cputally.top.feed import Feed, Snapshot
from cputally.top.history import History
from cputally.top.job_list import JobList
from cputally.top.selection import Selection
from cputally.util.errors import CputallyError
from cputally.util.text import printable
from cputally.util.units import format_duration

LATE_AFTER = 3.0
LIST_ACTIONS = ("filter", "clear_filter", "sort", "reverse", "map")


class Answered(Message):
    def __init__(self, answer: Snapshot | CputallyError) -> None:
        super().__init__()
        self.answer = answer


class Top(App[None]):
    TITLE = "cputally top"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "JobList, Detail VerticalScroll"
    CSS = """
    #summary { height: 1; background: $panel; text-wrap: nowrap; text-overflow: ellipsis; }
    #map { height: auto; max-height: 40%; scrollbar-size-vertical: 1; }
    #map Static { text-wrap: nowrap; text-overflow: clip; }
    .alarm { display: none; max-height: 3; background: $error; text-style: bold; }
    Input, Input:focus { display: none; height: 1; border: none; padding: 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter"),
        Binding("escape", "clear_filter", "Clear filter"),
        Binding("s", "sort", "Sort"),
        Binding("r", "reverse", "Reverse"),
        Binding("m", "map", "Map"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, feed: Feed, first: Snapshot, selection: Selection, advice: Advice) -> None:
        super().__init__()
        self._advice = advice
        self._feed = feed
        self._snapshot = first
        self._error: CputallyError | None = None
        self._selection = selection
        self._history = History()
        self._history.add(first.jobs)
        self._summary, self._alarm = Static(id="summary"), Static(classes="alarm")
        self._map = Static()
        self._map_pane = VerticalScroll(self._map, id="map", can_focus=False)
        self._list = JobList(self._history, selection)
        self._words = Input(selection.words, "Filter by id, user, name, account, queue or verdict")

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._alarm, self._map_pane, self._list, self._words, Footer())

    def on_mount(self) -> None:
        self._draw()
        self._feed.start(lambda answer: self.post_message(Answered(answer)))
        self.set_interval(1, self._draw_alarm)

    def on_unmount(self) -> None:
        self._feed.stop()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_map)

    def on_answered(self, message: Answered) -> None:
        if isinstance(message.answer, Snapshot):
            self._snapshot, self._error = message.answer, None
            self._history.add(self._snapshot.jobs)
            self._draw()
        else:
            self._error = message.answer
            self._history.add_gap()
        self._draw_alarm()

    def _draw(self, from_top: bool = False) -> None:
        jobs = self._selection.apply(self._snapshot.jobs)
        self._list.show(jobs, from_top)
        self._summary.update(_summary(self._snapshot, self._selection, len(jobs)))
        self._draw_map()
        if detail := self._detail:
            key = detail.job.key
            detail.show(next((job for job in self._snapshot.jobs if job.key == key), detail.job))

    @property
    def _detail(self) -> Detail | None:
        return next((screen for screen in self.screen_stack if isinstance(screen, Detail)), None)

    @on(JobList.Moved)
    def _draw_map(self) -> None:
        node, jobs = self._snapshot.node, self._snapshot.jobs
        if node:
            self._map.update(cpu_map(node, jobs, self._list.current, self.size.width - 1))
        else:
            self._map.update("The agent gives no map of its CPUs.")

    def _draw_alarm(self) -> None:
        age = time.monotonic() - self._snapshot.at
        is_late = age > self._feed.refresh + LATE_AFTER
        reason = str(self._error or "the agent is slow to answer").partition(". ")[0]
        text = printable(f"Figures are {format_duration(round(age))} old. Retrying: {reason}")
        for alarm in (self._alarm, *([self._detail.alarm] if self._detail else [])):
            alarm.display = is_late or self._error is not None
            if alarm.display:
                alarm.update(Text(text))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "clear_filter" and not (self._words.display or self._selection.words):
            return False
        return not (self._detail and action in LIST_ACTIONS)

    @on(JobList.Opened)
    def _open(self) -> None:
        if (job := self._list.current) and not self._detail:
            self.push_screen(Detail(job, self._history, self._feed, self._advice))

    def action_filter(self) -> None:
        self._words.display = True
        self.set_focus(self._words)

    def on_input_changed(self, message: Input.Changed) -> None:
        self._selection.words = message.value
        self.refresh_bindings()
        self._draw(from_top=True)

    def on_input_submitted(self) -> None:
        self._words.display = False
        self.set_focus(self._list)

    def action_clear_filter(self) -> None:
        self._words.value = ""
        self.on_input_submitted()

    def action_sort(self) -> None:
        self._selection.next_order()
        self._draw(from_top=True)

    def action_reverse(self) -> None:
        self._selection.reversed = not self._selection.reversed
        self._draw(from_top=True)

    def action_map(self) -> None:
        self._map_pane.display = not self._map_pane.display


def _summary(snapshot: Snapshot, selection: Selection, listed: int) -> Text:
    node, jobs = snapshot.node, snapshot.jobs
    states = Counter(job.state for job in jobs)
    parts = [", ".join(f"{n} {state}" for state, n in states.most_common()) or "no jobs"]
    if selection.words.strip():
        parts = [f'{listed} of {len(jobs)} match "{selection.words}"']
    parts += [f"{sum(figures.usage(job) or 0 for job in jobs):.1f} CPUs used"]
    if node and node.idle_cpus:
        parts[-1] += f", {node.idle_cpus:.1f} held idle"
    parts += [f"by {selection.order}"]
    host = node.host if node else next((job.host for job in jobs), "")
    return Text.assemble((printable(host), "bold"), "  ", printable(" · ".join(parts)))
