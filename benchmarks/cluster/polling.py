"""One round of `collect` over many simulated nodes, against a bare client that asks the same.

Each node seems to be another host, so both sides prove themselves through a real munged.
"""

import asyncio
import json
import multiprocessing
import os
import re
import resource
import subprocess
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from benchmarks.cluster.made_up import made_up_run
from benchmarks.rig import report
from cputally.cluster.collect.collector import NODES_AT_ONCE
from cputally.http import proof
from cputally.model.profile import Trace
from tests.support.cluster import Cluster, points_of
from tests.support.munge import CPUTALLY_ELSEWHERE, own_munged
from tests.support.postgres import Postgres

NODES, RUNNING, FINISHED = 2000, 4, 2  # the last two on each node
HOUR = 3600


def _replies(node: int) -> dict[str, bytes]:
    now, host, count = time.time(), f"n{node}", RUNNING + FINISHED
    jobs = [made_up_run(node * count + n, 0, host) for n in range(count)]
    jobs = [job.model_copy(update={"start": now - job.walltime, "end": now}) for job in jobs]
    records = [job.model_dump(mode="json") for job in jobs]
    live = [each | {"state": "running", "final": False, "end": None} for each in records[FINISHED:]]
    status = {"version": "0", "host": host, "ready": True, "ledger_up": True, "now": now}
    status |= {"boot_id": host, "untracked": 0, "dropped_records": 0, "unattributed": 0}
    page = {"records": records[:FINISHED], "next": f"{host}-{FINISHED}"}
    trace = Trace(started=0, tick=0.004, points=points_of(jobs[0], [1] * 360))
    return {
        "status": json.dumps(status).encode(),
        "jobs": json.dumps(live).encode(),
        "records": json.dumps(page | {"more": False, "reset": False}).encode(),
        "profile": trace.model_dump_json().encode(),
    }


def _serve(pipe: Connection) -> None:
    async def answer(replies, reader, writer) -> None:
        key = None
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := (await reader.readuntil(b"\r\n\r\n")).decode():
                url = urlsplit(target := request.split()[1])
                body = replies[url.path.rpartition("/")[2]]
                assert "after" not in parse_qs(url.query), "each node is polled once"
                if credential := re.search(rf"{proof.CREDENTIAL}: (\S+)", request):
                    connection = writer.get_extra_info("socket")
                    key, _ = await asyncio.to_thread(proof.accept_key, connection, credential[1])
                head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n"
                if key:
                    assert key.sign_request(target) in request
                    head += f"{proof.SIGNATURE}: {key.sign_reply(200, body)}\r\n"
                writer.write(f"{head}\r\n".encode() + body)
        writer.close()

    async def main() -> None:
        servers = [
            await asyncio.start_server(partial(answer, _replies(node)), "127.0.0.1", 0)
            for node in range(NODES)
        ]
        pipe.send([server.sockets[0].getsockname()[1] for server in servers])
        await asyncio.Event().wait()

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    asyncio.run(main())


async def _bare_round(ports: list[int]) -> None:
    turns = asyncio.Semaphore(NODES_AT_ONCE)

    async def ask(port: int) -> None:
        async with turns:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            for path in "status", "jobs", "records", *["profile"] * (RUNNING + FINISHED):
                writer.write(f"GET /{path} HTTP/1.1\r\n\r\n".encode())
                length = int((await reader.readuntil(b"\r\n\r\n")).split()[-1])
                json.loads(await reader.readexactly(length))
            writer.close()

    await asyncio.gather(*map(ask, ports))


def _run(command: list) -> tuple[float, float, float]:
    """Its time, its CPU time, and its peak memory in MiB."""
    began, before, peak = time.perf_counter(), os.times(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4]), peak / 1024


def measure(server: Postgres, work: Path) -> None:
    with own_munged(work):
        _measure(server, work)


def _measure(server: Postgres, work: Path) -> None:
    print(f"A first poll of {NODES:,} nodes, each with {RUNNING} running and {FINISHED} ended jobs")
    ours, theirs = multiprocessing.Pipe()
    nodes = multiprocessing.Process(target=_serve, args=(theirs,))
    nodes.start()
    try:
        ports, cluster = ours.recv(), Cluster(server.new_schema(), work)
        (listed := work / "nodes").write_text("".join(f"127.0.0.1:{port}\n" for port in ports))
        flags = "--once", "--nodes", listed, "--config", cluster.config_file
        took, cpu, memory = _run([*CPUTALLY_ELSEWHERE, "collect", *flags])
        began = time.perf_counter()
        asyncio.run(_bare_round(ports))
        floor = time.perf_counter() - began
    finally:
        nodes.kill()
        nodes.join()
    usage = cluster.json("usage")
    assert (usage["total"]["jobs"], usage["gaps"]) == (NODES * (RUNNING + FINISHED), [])
    report("collect --once, its CPU time, a bare client", f"{took:.0f}, {cpu:.0f}, {floor:.1f} s")
    report("the round", f"{took:.0f} s", "60 s", took <= 60)
    report("peak memory", f"{memory:.0f} MiB", "300 MiB", memory < 300)
