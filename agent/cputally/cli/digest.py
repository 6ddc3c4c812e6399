"""Write to each user who wasted enough to matter this week, and to each account's managers.

Nobody gets more than one mail a week, or hears of a job twice. Without --send it prints the mails,
and records nothing. It is for admins; the settings are under [cluster.digest] in the config."""

import argparse
import smtplib
import socket
import ssl
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from cputally.cli import options
from cputally.cli.cluster_sources import open_service
from cputally.cli.sources import load_config
from cputally.config.cluster import Digest
from cputally.model.table import Json, Table
from cputally.output import render
from cputally.sources.server import Service
from cputally.util.errors import CputallyError, reason_of
from cputally.util.text import printable
from cputally.util.units import count

EXAMPLES = """  cputally digest
  cputally digest --send"""

TIMEOUT = 60
# After these the server surely has not taken the mail. After any other error it may have.
_REFUSALS = smtplib.SMTPRecipientsRefused, smtplib.SMTPSenderRefused, smtplib.SMTPDataError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--send", action="store_true", help="through cluster.digest.smtp_server")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    config = load_config(arguments)
    with open_service(arguments, config) as service:
        answer = service.ask("digest", {})
        if arguments.send:
            return _send_all(service, answer, config.cluster.digest)

    def print_mails() -> None:
        for mail in answer["rows"]:
            to = mail["to"] or f"(no address for {printable(mail['user'])})"
            print(f"To: {to}\nSubject: {mail['subject']}\n\n{mail['body']}\n{'-' * 76}")
        print(f"{count(len(answer['rows']), 'mail')} to send. --send does that.")

    table = Table.from_json(answer | {"gaps": None})
    render.write(table, arguments.format, print_mails, answer)
    return 0


def _message(mail: Json, config: Digest) -> EmailMessage:
    message = EmailMessage()
    message["From"] = config.sender or f"cputally@{config.domain or socket.getfqdn()}"
    message["To"], message["Subject"] = mail["to"], mail["subject"]
    message["Date"], message["Message-ID"] = formatdate(localtime=True), make_msgid()
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail["body"], cte="quoted-printable")
    return message


def _send_all(service: Service, answer: Json, config: Digest) -> int:
    mails, sent = answer["rows"], []
    try:
        with closing(smtplib.SMTP(*config.smtp_server, timeout=TIMEOUT)) as server:
            if config.starttls:
                server.starttls(context=ssl.create_default_context())
            for mail in mails:
                sent.append(_send(service, server, mail, answer["at"], config))
    except OSError as error:
        raise CputallyError(
            f"the mail server at {config.smtp_server} failed after {count(sum(sent), 'mail')}: "
            f"{reason_of(error)}. See cluster.digest.smtp_server"
        ) from error
    print(f"Sent {count(sum(sent), 'mail')} of {len(mails)}.")
    return int(not all(sent))


def _send(service: Service, server: smtplib.SMTP, mail: Json, now: int, config: Digest) -> bool:
    user, before = mail["user"], mail["was_at"]
    if not mail["to"]:
        render.note(f"{user} has no valid address; see cluster.digest.addresses")
        return False
    server.noop()  # a connection that has gone must not cost this user their mail
    # Noted first, so that a crash loses one mail rather than sends it twice.
    if not service.ask("digest_sent", {"user": user, "at": now, "was_at": before})["changed"]:
        return False
    try:
        server.send_message(_message(mail, config))
    except _REFUSALS as error:
        service.ask("digest_sent", {"user": user, "at": before, "was_at": now})
        render.note(f"the mail to {mail['to']} was refused: {error}")
        return False
    return True
