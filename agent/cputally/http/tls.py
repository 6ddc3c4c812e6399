"""The web config's tls_server_config, and the TLS context that it describes."""

import ipaddress
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from cputally.util.errors import UsageError
from cputally.util.files import read_text

MAX_PEM_BYTES = 4 << 20
VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Older versions may be named as the lowest, but are never served.
OLD_VERSIONS = ("TLS10", "TLS11")
# Go's RequireAnyClientCert takes a certificate without verifying it, which Python's ssl cannot do.
CLIENT_POLICIES = {
    "": ssl.CERT_NONE,
    "NoClientCert": ssl.CERT_NONE,
    "RequestClientCert": ssl.CERT_NONE,  # which lets in every client, with a certificate or not
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
# From IANA's names, which the file uses, to OpenSSL's.
TLS12_CIPHERS = {
    f"TLS_ECDHE_{signature}_WITH_{iana}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for iana, openssl in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
}
# These may be listed, but are never used, since they lack forward secrecy.
RSA_CIPHERS = tuple(
    f"TLS_RSA_WITH_AES_{name}"
    for name in ("128_CBC_SHA", "256_CBC_SHA", "128_GCM_SHA256", "256_GCM_SHA384")
)
# Python's ssl can allow all curves or one. The first here that is listed is that one.
CURVES = {
    "CurveP256": "prime256v1",
    "X25519": "X25519",
    "CurveP384": "secp384r1",
    "CurveP521": "secp521r1",
}
# These may be listed, but as in Go they are always on.
TLS13_CIPHERS = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256")


def _one_of(*choices: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(
                f"{name[:80]!r} is not supported; choose from {', '.join(filter(None, choices))}"
            )
        return name

    return AfterValidator(check)


class TlsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    cert: str | None = None
    cert_file: str | None = None
    key: str | None = Field(None, repr=False)
    key_file: str | None = None
    client_ca: str | None = None
    client_ca_file: str | None = None
    client_auth_type: Annotated[str, _one_of(*CLIENT_POLICIES)] | None = None
    client_allowed_sans: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    min_version: Annotated[str, _one_of(*VERSIONS, *OLD_VERSIONS)] = "TLS12"
    max_version: Annotated[str, _one_of(*VERSIONS)] = "TLS13"
    cipher_suites: tuple[
        Annotated[str, _one_of(*TLS12_CIPHERS, *TLS13_CIPHERS, *RSA_CIPHERS)], ...
    ] = ()
    prefer_server_cipher_suites: bool = True
    curve_preferences: tuple[Annotated[str, _one_of(*CURVES, "X25519MLKEM768")], ...] = ()


@dataclass(frozen=True)
class Tls:
    context: ssl.SSLContext
    client_cas: str
    allowed_names: frozenset[str]

    @property
    def terms(self) -> object:
        """What decides who may connect. A renewed server certificate leaves it the same."""
        context = self.context
        return context.verify_mode, context.minimum_version, self.client_cas, self.allowed_names

    def allows(self, client: ssl.SSLSocket) -> bool:
        """After the handshake, which has verified any certificate."""
        return not self.allowed_names or not self.allowed_names.isdisjoint(_names_of(client))


def _names_of(client: ssl.SSLSocket) -> Iterator[str]:
    for entry in (client.getpeercert() or {}).get("subjectAltName", ()):
        match entry:
            case ("DNS" | "email" | "URI", str(name)):
                yield name
            case ("IP Address", str(address)) if address != "<invalid>":
                yield str(ipaddress.ip_address(address))  # OpenSSL spells IPv6 out in full


def build_tls(settings: TlsSettings, directory: Path) -> Tls:
    """Raises UsageError, whose message starts with the key. Paths are relative to `directory`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    _choose_protocols(context, settings)
    _load_identity(context, settings, directory)
    client_cas = _trust_clients(context, settings, directory)
    return Tls(context, client_cas, frozenset(settings.client_allowed_sans or ()))


def _choose_protocols(context: ssl.SSLContext, settings: TlsSettings) -> None:
    if settings.min_version > settings.max_version:
        raise UsageError("min_version: it is above max_version; lower it, or raise the other")
    context.minimum_version = VERSIONS.get(settings.min_version, VERSIONS["TLS12"])
    context.maximum_version = VERSIONS[settings.max_version]
    if not settings.prefer_server_cipher_suites:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if ciphers := [TLS12_CIPHERS[name] for name in settings.cipher_suites if name in TLS12_CIPHERS]:
        try:
            context.set_ciphers(":".join(ciphers))
        except ssl.SSLError:
            raise UsageError("cipher_suites: this OpenSSL has none of them; add others") from None
    elif settings.cipher_suites:
        if settings.max_version == "TLS12":
            raise UsageError("cipher_suites: none is an ECDHE suite, which max_version needs")
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if settings.curve_preferences and CURVES.keys() - settings.curve_preferences:
        if not (curves := [CURVES[name] for name in CURVES if name in settings.curve_preferences]):
            raise UsageError(f"curve_preferences: add one of {', '.join(CURVES)}")
        context.set_ecdh_curve(curves[0])


def _load_identity(context: ssl.SSLContext, settings: TlsSettings, directory: Path) -> None:
    cert_key, cert = _pem(settings, "cert", directory)
    key_key, key = _pem(settings, "key", directory)
    if "CERTIFICATE-----" not in cert:
        raise UsageError(f"{cert_key}: TLS needs the server's certificate here, as PEM")
    if "PRIVATE KEY-----" not in key:
        raise UsageError(f"{key_key}: TLS needs the server's private key here, as PEM")

    def no_passphrase() -> NoReturn:  # OpenSSL would ask on the terminal
        raise UsageError(f"{key_key}: it has a passphrase; remove that with `openssl pkey`")

    try:
        with _as_file(cert) as cert_path, _as_file(key) as key_path:
            context.load_cert_chain(cert_path, key_path, no_passphrase)
    except OSError as error:
        reason = getattr(error, "reason", None) or "damaged PEM"
        raise UsageError(
            f"{cert_key}: it cannot be used with {key_key} ({reason.lower().replace('_', ' ')}); "
            "give a certificate and the key that it was issued for"
        ) from error


def _trust_clients(context: ssl.SSLContext, settings: TlsSettings, directory: Path) -> str:
    ca_key, cas = _pem(settings, "client_ca", directory)
    context.verify_mode = CLIENT_POLICIES[settings.client_auth_type or ""]
    if context.verify_mode == ssl.CERT_NONE:
        if settings.client_ca or settings.client_ca_file or settings.client_allowed_sans:
            raise UsageError(
                "client_auth_type: no client would be checked; write RequireAndVerifyClientCert"
            )
        return ""
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA will do
    if not (settings.client_ca or settings.client_ca_file):
        context.set_default_verify_paths()  # as Go does
        return ""
    try:
        context.load_verify_locations(cadata=cas.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError) as error:
        raise UsageError(f"{ca_key}: give the CA that signs the clients, as PEM") from error
    return cas


def _pem(
    settings: TlsSettings, name: Literal["cert", "key", "client_ca"], directory: Path
) -> tuple[str, str]:
    """The key that gave it, and the text. As in other exporters, a file wins over inline text."""
    inline, file = getattr(settings, name), getattr(settings, f"{name}_file")
    if not file:
        return (name, inline) if inline else (f"{name}_file", "")
    try:
        return f"{name}_file", read_text(directory / file, MAX_PEM_BYTES, errors="replace")
    except (UsageError, ValueError) as error:
        raise UsageError(f"{name}_file: {error}") from error


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """ssl takes keys only by path. This one is in memory, so the key reaches no disk."""
    with open(os.memfd_create("pem"), "wb", buffering=0) as file:
        file.write(text.encode(errors="replace"))
        yield f"/proc/self/fd/{file.fileno()}"
