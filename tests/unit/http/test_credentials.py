"""Mistakes in the flags for an agent with TLS or a password. None of them gets to connect."""

import argparse

import pytest

from cputally.cli import options
from cputally.http.credentials import Credentials
from cputally.sources.agent import AgentClient
from cputally.util.errors import UsageError


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--agent-ca ca.crt", "add --agent URL"),
        ("--agent http://127..1", "is not a URL"),
        ("--agent http://localhost/é", "is not a URL"),
        ("--agent https://localhost --agent-user ann", "both --agent-user and"),
        ("--agent https://localhost --agent-key k", "add --agent-cert"),
        ("--agent https://ann:hunter2@localhost", "could see a password"),
        ("--agent localhost --agent-ca ca.crt", "certificates need https://"),
        ("--agent https://localhost --agent-ca absent", "--agent-ca: absent: cannot read it"),
        ("--agent https://localhost --agent-ca /dev/null", "give a CA, as PEM"),
        ("--agent https://localhost --agent-cert /dev/null", "give a certificate and its key"),
        ("--agent localhost --agent-user a --agent-password-file absent", "absent: cannot read it"),
    ],
)
def test_the_error_names_the_cure(flags, expected):
    parser = argparse.ArgumentParser()
    options.add_sources(parser)
    arguments = parser.parse_args(flags.split())
    with pytest.raises(UsageError, match=expected) as raised:
        AgentClient.at((arguments.agent or [""])[0], Credentials.from_flags(arguments))
    assert "hunter2" not in str(raised.value)
