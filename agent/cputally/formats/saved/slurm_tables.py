"""The tables of `squeue`, `sinfo` and `sacctmgr`. Users choose their columns."""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress

from cputally.formats.saved import sacct
from cputally.formats.saved.clue import BadLine, Clue, text_value
from cputally.model.site import Allowance, Limits, NodeState, Partition, Site
from cputally.util.hostlist import MAX_NODES, host_names

MIB = 1 << 20
MOST_MENTIONS = 3 * MAX_NODES  # a short line can name thousands
SQUEUE_DEFAULT = ["JOBID", "PARTITION", "NAME", "USER", "ST", "TIME", "NODES", "NODELIST(REASON)"]
_SQUEUE = {
    "PARTITION": "partition",
    "NAME": "jobname",
    "USER": "user",
    "ACCOUNT": "account",
    "QOS": "qos",
    "TIME": "elapsed",
    "TIME_LIMIT": "timelimit",
    "TIME_LIMI": "timelimit",
    "TIMELIMIT": "timelimit",
    "NODES": "nnodes",
    "CPUS": "ncpus",
    "START_TIME": "start",
    "SUBMIT_TIME": "submit",
    "REASON": "reason",
    "NODELIST": "nodelist",
}
_SACCTMGR = {
    "MaxTRES": "MaxTRESPJ",
    "MaxTRESPerNode": "MaxTRESPN",
    "MaxTRESMins": "MaxTRESMinsPJ",
    "MaxWall": "MaxWallPJ",
    "MinTRES": "MinTRESPJ",
    "GrpSubmit": "GrpSubmitJobs",
    "MaxSubmit": "MaxSubmitJobs",
    "MaxSubmitPU": "MaxSubmitJobsPU",
    "MaxSubmitPA": "MaxSubmitJobsPA",
}
_SACCTMGR_WORDS = {
    word.lower(): word
    for word in (
        *("Grp", "Max", "Mins", "Min", "TRES", "Jobs", "Wall", "Submit", "Accrue", "Run", "Per"),
        *("Node", "Name", "Account", "User", "Partition", "Parent", "Par", "PJ", "PN", "PU", "PA"),
    )
}
_SACCTMGR_WORD = re.compile("|".join(_SACCTMGR_WORDS))
# sacct's and Flux's, whose headers a spreadsheet or their own style may have in capitals.
_NOT_OF_SQUEUE = {"JOBNAME", "EXITCODE", "ELAPSED", "TOTALCPU", "MAXRSS", "ALLOCTRES", "NNODES"}
_HEADING = re.compile(r"(?i)Par Name|Def (?:QOS|Acct|WCKey)|\S+")  # sacctmgr has some of two words
_CLOSED = re.compile(r"down|drain|drng|fail|inval|not_resp|no_resp|\*", re.IGNORECASE)
_JOB_ID = re.compile(r"\d+(?:_\d+|_\[\S*|_|\+\d+)?", re.ASCII)


def _names_in(header: str) -> tuple[list[str], str | None]:
    """Return a header's names and its delimiter. Tabs among spaces are only for the layout."""
    delimiters = "|;," if " " in header.strip() else "|;,\t"
    delimiter = next((each for each in delimiters if each in header.strip()), None)
    names = sacct.split(header, delimiter) if delimiter else _HEADING.findall(header)
    return [name.strip() for name in names], delimiter


def _as_sacctmgr_spells(name: str) -> str:
    return _SACCTMGR_WORD.sub(lambda word: _SACCTMGR_WORDS[word[0]], name.lower().replace(" ", ""))


def kind_of_header(line: str) -> str | None:
    """Return the command whose header this is."""
    names = _names_in(line)[0] if len(line) < 10_000 else []
    if "JOBID" in names and {"ST", "STATE", "REASON", "NODELIST(REASON)"} & {*names}:
        is_squeue = all(name == name.upper() for name in names) and _NOT_OF_SQUEUE.isdisjoint(names)
        return "squeue" if is_squeue else None
    if {"NODELIST", "HOSTNAMES"} & {*names} and {"STATE", "REASON"} & {*names}:
        return None if "RESV_NAME" in names else "sinfo"  # with -T it lists reservations
    is_of_limits = any(re.match("(?i)(Grp|Max)(TRES|Jobs|Wall|Submit)", name) for name in names)
    has_owner = is_of_limits and {"Name", "Account"} & {*map(_as_sacctmgr_spells, names)}
    return "sacctmgr" if has_owner else None


class Table:
    """The rows that follow one header."""

    def __init__(self, kind: str, header: str, site: Site) -> None:
        self._kind, self._site = kind, site
        self._names, self._delimiter = _names_in(header)
        if kind == "sacctmgr":
            self._names = list(map(_as_sacctmgr_spells, self._names))
        self._columns: list[tuple[int, int]] = []
        # `squeue -O` starts each cell under its name, and a full one touches the next.
        self._starts = [each.start() for each in re.finditer(r"\S+", header)]
        self._lists_sizes = kind == "sinfo" and "CPUS" in header and not site.node_list
        if self._lists_sizes:
            site.node_list.append(header)

    def read(self, line: str) -> Clue | bool:
        """Return a job's clue, or else whether the line was one of its own. Raises BadLine."""
        if sacct.is_ruler(line):
            self._columns = [each.span() for each in re.finditer("-+", line)]
            return True
        if not (row := self._cells(line)):
            return False
        if self._kind == "squeue":
            return _job(row) or False
        if self._kind == "sacctmgr":
            self._site.limits.append(_limits(row))
            return True
        is_row = _note_sinfo_row(row, self._site)
        if is_row and self._lists_sizes:
            self._site.node_list.append(line)
        return is_row

    def _cells(self, line: str) -> dict[str, str] | None:
        names = self._names
        if self._delimiter:
            cells, last = sacct.split(line, self._delimiter), len(names) - 1
            if cells[last:]:
                cells[last:] = [self._delimiter.join(cells[last:])]
        elif self._columns and self._kind == "sacctmgr":
            is_row = not "".join(line[end : end + 1] for _, end in self._columns).strip()
            cells = [line[start:end] for start, end in self._columns] if is_row else []
        else:
            # A reason in brackets is one cell. Any other spare words are of a name or a reason.
            cells = re.findall(r"\((?:[^()]|\([^()]*\))*+\)?(?!\S)|\S+", line)
            free = next((names.index(name) for name in ("REASON", "NAME") if name in names), -1)
            if (spare := len(cells) - len(names)) > 0 and free >= 0:
                cells[free : free + spare + 1] = [" ".join(cells[free : free + spare + 1])]
            elif spare == -1 and names[-1].startswith("NODELIST"):
                cells.append("")
            if self._kind == "squeue" and len(cells) != len(names) and _is_waiting_row(line):
                cells = self._cells_under_their_names(line)
        return (
            dict(zip(names, map(str.strip, cells), strict=True))
            if len(cells) == len(names)
            else None
        )

    def _cells_under_their_names(self, line: str) -> list[str]:
        if not all(line[start : start + 1].strip() for start in self._starts):
            raise BadLine("it is out of line with squeue's header; use `scontrol show job ID`")
        return [line[start:end] for start, end in itertools.pairwise([*self._starts, None])]


def _is_waiting_row(line: str) -> bool:
    return bool(re.match(r"\s*\d\S* .* (PD|PENDING) ", line))


def _job(cells: Mapping[str, str]) -> Clue | None:
    state = cells.get("STATE") or cells.get("ST") or ""
    if not _JOB_ID.fullmatch(cells["JOBID"]) or not re.fullmatch("[A-Z_]*", state):
        return None
    row = {name: cells[own] for own, name in _SQUEUE.items() if own in cells}
    row = {name: cell for name, cell in row.items() if cell not in ("N/A", "NOT_SET", "(null)")}
    where = cells.get("NODELIST(REASON)", "")
    row["reason" if where.startswith("(") else "nodelist"] = where or row.get("nodelist", "")
    if (reason := row.get("reason", "")).startswith("("):
        row["reason"] = reason[1:].removesuffix(")")
    is_waiting = row.get("reason", "None") != "None"
    row["state"] = state or ("PENDING" if is_waiting else "")
    return sacct.live_job(cells["JOBID"][:80], row)


def _note_sinfo_row(row: Mapping[str, str], site: Site) -> bool:
    names, state = row.get("NODELIST") or row.get("HOSTNAMES", ""), row.get("STATE", "")
    is_dated = re.match(r"\d{4}-|Unknown", row.get("TIMESTAMP", "Unknown"))
    if not (
        is_dated and row.get("NODES", "1").isdecimal() and re.fullmatch(r"[\w.,\[\]-]*", names)
    ):
        return False
    partition, reason = row.get("PARTITION", "").rstrip("*"), row.get("REASON")
    if "TIMELIMIT" in row:
        with suppress(BadLine):
            site.partitions.setdefault(partition, Partition(sacct.duration(row, "TIMELIMIT")))
    note_nodes(site, names, state, None if reason == "none" else reason, partition)
    site.lists_every_node |= "TIMESTAMP" not in row and bool(state)
    return True


def note_nodes(site: Site, names: str, state: str, reason: str | None, partitions: str) -> None:
    """Add what one line says of some nodes. `sinfo -R` gives no state, but only closed nodes."""
    if site.node_mentions > MOST_MENTIONS:
        raise BadLine(f"the text names nodes more than {MOST_MENTIONS} times")
    try:
        hosts = host_names(names)
    except ValueError as error:
        raise BadLine(str(error)) from error
    site.node_mentions += len(hosts)
    for host in hosts:
        node = site.nodes.setdefault(host, NodeState())
        node.state, node.reason = (
            state[:40].lower() or node.state,
            text_value(reason) or node.reason,
        )
        node.is_closed = not node.state or bool(_CLOSED.search(node.state))
        node.partitions.update(filter(None, partitions.split(",")))


def _limits(row: Mapping[str, str]) -> Limits:
    limits = Limits(
        qos=row.get("Name") or None,
        account=row.get("Account") or None,
        user=row.get("User") or None,
        parent=row.get("ParName") or row.get("ParentName") or None,
        partition=row.get("Partition") or None,
    )
    for name, cell in row.items():
        for part in cell.split(",") if name.startswith(("Grp", "Max", "Min")) and cell else ():
            resource, _, text = part.rpartition("=")
            if text.endswith("+"):  # cut short
                continue
            if "Wall" in name:
                amount = (sacct.duration(row, name) or 0) / 60 or None
            elif (amount := sacct.size(text)) and resource == "mem" and not text.isdecimal():
                amount /= MIB
            if amount is not None:
                limits.values.setdefault(_SACCTMGR.get(name, name), {})[resource] = Allowance(
                    amount
                )
    return limits
