"""The weekly mails, through a real SMTP server."""

import email.policy
import socket
import subprocess
import time

import pytest
from aiosmtpd.controller import Controller

from cputally.cluster.store import database
from tests.support.agent import CPUTALLY
from tests.support.cluster import GIB, HOUR, run

DAY = 24 * HOUR


class Mailbox:
    def __init__(self):
        self.mails, self.refuses, self.on_mail = [], (), lambda: None

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 unknown" if address in self.refuses else "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((*envelope.rcpt_tos, message))
        self.on_mail()
        return "250 OK"

    def take(self):
        taken, self.mails = self.mails, []
        return [(to, message.get_content().replace("\r\n", "\n")) for to, message in taken]


@pytest.fixture
def mailbox(cluster):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Controller(box := Mailbox(), "127.0.0.1", port, ready_timeout=60)
    server.start()
    cluster.configure(
        'url = "https://tally.example.org"\nmanagers = {physics = ["meg"]}\nadmins = ["meg"]\n'
        f'[cluster.digest]\nsmtp_server = "127.0.0.1:{port}"\ndomain = "example.org"\n'
        'exempt_users = ["root"]\nexempt_queues = ["teaching"]'
    )
    yield box
    server.stop()


def wasteful(jobid, user="ann", name="align", days_ago=1, hours=10, **fields):
    known = {"ncpus": 32, "load": 1 / 32, "mem_request_bytes": 64 * GIB, "peak_cpus": 1}
    known |= {"memory_peak_bytes": GIB, "memory_needed_bytes": GIB, "walltime_limit": 2 * DAY}
    start = time.time() - days_ago * DAY - hours * HOUR
    return run(jobid, start, hours, user=user, name=name, **known | fields)


def test_each_gets_their_own_once_a_week_and_hears_of_no_job_twice(cluster, mailbox, monkeypatch):
    cluster.store(
        *(wasteful(n, name=f"align_{n}") for n in range(1, 7)),
        *(
            wasteful(n, name=name, hours=9 - n % 10)
            for n, name in enumerate(["b", "c", "least"], 10)
        ),
        wasteful(20, "bob", "hush", account="biology"),
        wasteful(21, "cat", hours=1),
        wasteful(22, "dan", days_ago=8),
        wasteful(23, "eve", queue="teaching"),
        wasteful(24, "root"),
        wasteful(25, "fay", load=0.9, hours=100),
    )
    cluster.cli(
        "grant", "--account=physics", "--amount=999", "--since=2025-01-01", "--until=2100-01-01"
    )
    for _ in range(2):
        assert "3 mails to send" in cluster.cli("digest").stdout
    assert cluster.cli("digest", "--send").stdout == "Sent 3 mails of 3.\n"
    mails = dict(mailbox.take())
    assert list(mails) == ["ann@example.org", "bob@example.org", "meg@example.org"]
    ann, bob, meg = (" ".join(body.split()) for body in mails.values())
    assert "your 9 jobs left 2,604.0 CPU hours idle. That cost 260.40 EUR" in ann
    assert "- align_*: 6 jobs" in ann
    assert "- c: 1 job" in ann
    assert "least" not in ann
    assert "https://tally.example.org/advice" in ann
    (advice,) = cluster.json("advise", "--user=ann", "--name=align_1")
    assert advice["request_lines"]
    assert all(line in ann for line in advice["request_lines"])
    assert ("hush" in bob, "align" in bob, "bob" in meg + ann, "ann" in meg) == (1, 0, 0, 1)
    assert "the grants of physics will, at the present rate, run out on" in meg

    cluster.store(wasteful(30, name="later", days_ago=-3))
    for days, readers in (0, 0), (6, 0), (7, 2), (7.5, 0):
        monkeypatch.setattr(database, "now", lambda d=days: round((time.time() + d * DAY) * 1e6))
        cluster.cli("digest", "--send")
        mails = mailbox.take()
        assert len(mails) == readers
        assert all("align" not in body for _, body in mails)


def test_users_text_stays_text_and_a_refused_mail_is_tried_again(cluster, mailbox):
    name = "x\r\n.\r\nBcc: evil@example.org\x1b[2J å"
    cluster.store(wasteful(1, name=name), wasteful(2, "a\nBcc: b"), wasteful(3, "a,b"))
    mailbox.refuses = ["meg@example.org"]
    said = cluster.cli("digest", "--send", status=1).stderr
    assert (said.count("has no valid address"), said.count("was refused")) == (2, 1)
    ((to, body),) = mailbox.take()
    assert (to, "\nBcc" in body, "\x1b" in body, "å" in body) == ("ann@example.org", 0, 0, 1)
    mailbox.refuses = ()
    cluster.cli("digest", "--send", status=1)
    assert [to for to, _ in mailbox.take()] == ["meg@example.org"]


def test_a_crash_in_mid_run_sends_nobody_two(cluster, mailbox):
    cluster.store(*(wasteful(n, user, account="art") for n, user in enumerate(["a", "b", "c"])))
    command = *CPUTALLY, "digest", "--send", "--config", cluster.config_file
    with subprocess.Popen(command) as process:
        mailbox.on_mail = lambda: len(mailbox.mails) == 2 and process.kill()
    assert process.returncode == -9
    cluster.cli("digest", "--send")
    assert [to[0] for to, _ in mailbox.take()] == ["a", "b", "c"]
