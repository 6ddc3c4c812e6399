"""Who is asking. Nobody is believed without proof, and then the config says what they may see."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request

from cputally.cluster.reports.context import Forbidden, Viewer
from cputally.config.cluster import Cluster
from cputally.host.socket_owner import Endpoint
from cputally.host.user_names import user_name
from cputally.http import munge
from cputally.util.errors import CputallyError, UsageError
from cputally.util.files import read_text

PROXY_SECRET_HEADER = "X-Cputally-Proxy-Secret"
SHORTEST_SECRET = 20
GET_TLS = (
    "The service's admin gets TLS by setting cluster.tls_cert and cluster.tls_key. Until then, "
    "reach the service on 127.0.0.1, as through `ssh -L`"
)


class Unidentified(CputallyError):
    pass


class Identity(NamedTuple):
    user: str
    is_operator: bool = False  # root, or the user that runs the service
    has_token: bool = False  # a token's holder is admitted even without cluster.allow_users


def digest(secret: str) -> str:
    """Secrets are looked up by this, so that the time of a look-up tells nothing of them."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _arrived_privately(request: Request) -> bool:
    client = request.client
    return not client or request.url.scheme == "https" or Endpoint.of(client).address.is_loopback


def _read_secrets(path: Path) -> str:
    text = read_text(path, 1 << 20)
    if path.stat().st_mode & 0o007:
        raise UsageError(f"{path}: every user may read it; run chmod o= on it")
    return text


def read_tokens(path: Path | None) -> dict[str, str]:
    """Each token's user, by its digest."""
    tokens = {}
    for number, line in enumerate(_read_secrets(path).split("\n") if path else (), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        if len(words) != 2 or len(words[1]) < SHORTEST_SECRET:
            raise UsageError(
                f"{path}: line {number}: write a user's name, and then a token of at least "
                f"{SHORTEST_SECRET} characters, such as `openssl rand -hex 16` makes"
            )
        tokens[digest(words[1])] = words[0]
    return tokens


@dataclass(frozen=True)
class Gate:
    config: Cluster
    tokens: dict[str, str]
    proxy_secret: str | None

    @classmethod
    def of(cls, config: Cluster) -> "Gate":
        path, secret = config.proxy_secret_file, None
        if path and len(secret := _read_secrets(path).strip()) < SHORTEST_SECRET:
            raise UsageError(f"{path}: the secret needs at least {SHORTEST_SECRET} characters")
        return cls(config, read_tokens(config.tokens_file), secret and digest(secret))

    def identify(self, request: Request, body: bytes = b"") -> Identity | None:
        """None if no proof is offered. Raises Unidentified for one that does not hold."""
        scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
        if not request.client:  # it is on the local socket
            uid = request.state.local_uid
            return Identity(user_name(uid), is_operator=uid in (0, os.geteuid()))
        if user := self._user_from_proxy(request):
            return Identity(user)
        if scheme.lower() == "bearer":
            self.need_privacy(request, "a token")
            if not (user := self.tokens.get(digest(credential.strip()))):
                raise Unidentified("that token is not known")
            return Identity(user, has_token=True)
        if scheme == munge.SCHEME:
            asked = request.method, request.path_params.get("name", ""), request.url.query, body
            try:
                uid = munge.uid_that_signed(credential, *asked)
            except munge.MungeError as error:
                raise Unidentified(
                    f"the service cannot accept your MUNGE credential: {error}"
                ) from None
            # As in Slurm. The service's own uid may be somebody else's on another host.
            return Identity(user_name(uid), is_operator=uid == 0)
        return None

    def _user_from_proxy(self, request: Request) -> str | None:
        config = self.config
        names = request.headers.getlist(config.proxy_header) if config.proxy_header else []
        if len(names) != 1 or not request.client:
            return None
        address = Endpoint.of(request.client).address
        given = digest(request.headers.get(PROXY_SECRET_HEADER, ""))
        is_proxy = any(address in network for network in config.proxy_addresses)
        is_proxy &= not self.proxy_secret or secrets.compare_digest(given, self.proxy_secret)
        if is_proxy and self.proxy_secret and not _arrived_privately(request):
            raise Forbidden(f"the proxy's secret has crossed the network in the clear. {GET_TLS}")
        return names[0].encode("latin-1").decode(errors="replace")[:256] if is_proxy else None

    def browser_has_tls(self, request: Request) -> bool:
        """Return whether the client speaks TLS, to this service or to a proxy before it."""
        said = request.url.scheme, self.config.url or "", request.headers.get("X-Forwarded-Proto")
        return any((each or "").startswith("https") for each in said)

    def need_privacy(self, request: Request, secret: str) -> None:
        """Refuse a secret that would cross a network in the clear, before a proxy or after it."""
        is_direct = not {"x-forwarded-for", "forwarded"}.intersection(request.headers)
        if not (_arrived_privately(request) and (is_direct or self.browser_has_tls(request))):
            raise Forbidden(f"{secret} is not taken over a network in the clear. {GET_TLS}")

    @property
    def is_for_operator_only(self) -> bool:
        config = self.config
        return not (config.allow_users or config.admins or config.managers or self.tokens)

    def admit(self, identity: Identity) -> Viewer:
        config, user = self.config, identity.user
        viewer = Viewer.of(user, config)
        viewer = viewer._replace(is_admin=viewer.is_admin or identity.is_operator)
        if not (viewer.is_admin or viewer.accounts or identity.has_token or config.allow_users):
            raise Forbidden(
                f"this service is not open to {user}. Its admins can set cluster.allow_users = true"
            )
        return viewer
