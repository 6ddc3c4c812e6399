import json
import ssl
from dataclasses import replace
from http import HTTPStatus

import bcrypt
import pytest
from cryptography.hazmat.primitives import serialization

from cputally.http import passwords
from cputally.http.access_control import AccessControl
from cputally.http.webconfig import RateLimit, WebConfig, load_web_config
from cputally.util.errors import UsageError
from tests.support.tls import MUTUAL, PASSWORD, Site, basic, hashed

SECRET = "hunter2"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing yet\n",
        "tls_server_config:\nbasic_auth_users:\n",
        "\ufeffhttp_server_config:\r\n  http2: false\r\n",
    ],
)
def test_a_file_that_asks_for_nothing_is_plain_http(site, text):
    site.web_config.write_text(text)
    assert load_web_config(site.web_config) == WebConfig()


def test_certificates_can_be_inline(site):
    files = {"cert": "node.crt", "key": "node.key", "client_ca": "ca.crt"}
    tls = {key: (site.directory / name).read_text() for key, name in files.items()}
    tls["client_auth_type"] = "RequireAndVerifyClientCert"
    site.web_config.write_text(json.dumps({"tls_server_config": tls}))
    config = load_web_config(site.web_config)
    assert config.tls.context.verify_mode == ssl.CERT_REQUIRED
    assert len(config.tls.context.get_ca_certs()) == 1


def test_cipher_suites_go_by_their_iana_names(site):
    site.configure(cipher_suites=["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"])
    ciphers = load_web_config(site.web_config).tls.context.get_ciphers()
    older = [cipher["name"] for cipher in ciphers if cipher["protocol"] != "TLSv1.3"]
    assert older == ["ECDHE-ECDSA-AES256-GCM-SHA384"]

    site.configure(cipher_suites=["TLS_AES_128_GCM_SHA256"])
    assert load_web_config(site.web_config).tls.context.minimum_version == ssl.TLSVersion.TLSv1_3


def test_hashes_of_htpasswd_and_numbers_as_names_are_taken(site):
    hash_2y = hashed().replace("$2b$", "$2y$")
    site.web_config.write_text(f"basic_auth_users:\n  1234: {hash_2y}\n")
    users = load_web_config(site.web_config).users
    assert check(passwords.Passwords(), users, "1234") == HTTPStatus.OK


def refusal(site):
    with pytest.raises(UsageError) as raised:
        load_web_config(site.web_config)
    message = str(raised.value)
    assert message.startswith(f"{site.web_config}: ")
    assert SECRET not in message
    return message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("basic_auth_user: {}", "basic_auth_user: unknown key; did you mean basic_auth_users?"),
        ("rate_limit: {interval: soon}", "rate_limit.interval: not a duration"),
        ("http_server_config: {headers: {Server: x}}", "Server cannot be set"),
        ("http_server_config: {headers: {X-Frame-Options: x}}", "must be deny or sameorigin"),
        ('http_server_config: {headers: {X-XSS-Protection: "a\\nb"}}', "one line"),
        (f"basic_auth_users: {{ann: {SECRET}}}", "basic_auth_users.ann: not a bcrypt hash"),
        (f"basic_auth_users: {{ann: $2y$31${'.' * 53}}}", "its cost is above 20"),
        (f"basic_auth_users: {{'a:b': $2y$10${'.' * 53}}}", "a name with a colon"),
        (f"basic_auth_users: {SECRET}", "basic_auth_users: not a section"),
        ("basic_auth_users: {}\nbasic_auth_users: {}", "line 2: basic_auth_users is given twice"),
        (f"basic_auth_users:\n\tann: {SECRET}", "not valid YAML at line 2"),
        ("a: !!python/name:os.getpid", "not valid YAML at line 1"),
        pytest.param("- " * 2000, "not valid YAML", id="deep"),
        (SECRET, "not a web config"),
        ("tls_server_config: {min_version: TLS13}", "cert_file: TLS needs the server's cert"),
    ],
)
def test_a_bad_file_names_the_key_and_shows_no_secret(site, text, expected):
    site.web_config.write_text(text)
    assert expected in refusal(site)


@pytest.mark.parametrize(
    ("tls", "expected"),
    [
        ({"curve_preferences": ["X25519MLKEM768"]}, "curve_preferences: add one of"),
        ({"cert_file": "absent.crt"}, "absent.crt: cannot read it"),
        ({"cert_file": "node.key"}, "cert_file: TLS needs the server's certificate"),
        ({"key_file": None, "key": SECRET}, "key: TLS needs the server's private key"),
        ({"key_file": "prometheus.key"}, "the key that it was issued for"),
        ({"client_ca_file": "ca.crt"}, "client_auth_type: no client would be checked"),
        ({"client_allowed_sans": ["a"]}, "client_auth_type: no client would be checked"),
        ({"client_auth_type": "RequireAnyClientCert"}, "'RequireAnyClientCert' is not supported"),
        (MUTUAL | {"client_ca_file": "node.key"}, "client_ca_file: give the CA"),
        (MUTUAL | {"client_allowed_sans": []}, "client_allowed_sans: "),
        (MUTUAL | {"client_allowed_sans": "a"}, "client_allowed_sans: not a list"),
        ({"max_version": "TLS11"}, "choose from TLS12, TLS13"),
        ({"min_version": "TLS13", "max_version": "TLS12"}, "above max_version"),
        ({"cipher_suites": ["RC4"]}, "cipher_suites.0: 'RC4' is not supported"),
    ],
)
def test_bad_tls_settings_name_the_key(site, tls, expected):
    site.configure(**tls)
    assert expected in refusal(site)


@pytest.mark.parametrize(
    "tls",
    [
        {"client_auth_type": "VerifyClientCertIfGiven"},
        {"client_auth_type": "RequestClientCert"},
        {"min_version": "TLS10"},
        {
            "cipher_suites": [
                "TLS_RSA_WITH_AES_128_GCM_SHA256",
                "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
            ]
        },
        {"curve_preferences": ["X25519"]},
    ],
)
def test_what_other_exporters_take_is_taken_and_is_no_weaker(site, tls):
    site.configure(**tls)
    context = load_web_config(site.web_config).tls.context
    assert context.minimum_version == ssl.TLSVersion.TLSv1_2
    assert all(cipher["kea"] != "kx-rsa" for cipher in context.get_ciphers())


def test_the_rate_limit_is_a_token_bucket(site):
    site.web_config.write_text(
        "http_server_config: {http2: true}\nrate_limit: {interval: 1m30s, burst: 2}"
    )
    access = AccessControl(load_web_config(site.web_config))
    allowed = [
        moment for moment in (1, 2, 3, 90, 92, 93, 999, 999, 999) if access.is_within_rate(moment)
    ]
    assert allowed == [1, 2, 92, 999, 999]
    access.config = replace(access.config, rate_limit=RateLimit(interval="1s", burst=0))
    assert access.peer("192.0.2.1").check("") == HTTPStatus.TOO_MANY_REQUESTS
    assert access.peer(None).check("") == HTTPStatus.OK


def test_a_key_with_a_passphrase_is_refused_without_a_prompt(site):
    path = site.directory / "node.key"
    locked = serialization.load_pem_private_key(path.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(SECRET.encode()),
    )
    path.write_bytes(locked)
    site.configure()
    assert "key_file: it has a passphrase" in refusal(site)


def check(checker, users, user="prometheus", password=PASSWORD, host="192.0.2.1"):
    return checker.check(users, basic(user, password)["Authorization"], host)


@pytest.fixture
def hashings(monkeypatch):
    """Each call of bcrypt, which is charged as an eighth of a second."""
    calls, real = [], bcrypt.checkpw
    monkeypatch.setattr(bcrypt, "checkpw", lambda *given: calls.append(given) or real(*given))
    monkeypatch.setattr(passwords.time, "thread_time", lambda: len(calls) / 8)
    return calls


def test_a_password_is_hashed_once_whether_right_or_wrong(hashings):
    checker, users = passwords.Passwords(), {"prometheus": hashed()}
    for _ in range(10):
        assert check(checker, users) == HTTPStatus.OK
        assert check(checker, users, password="wrong") == HTTPStatus.UNAUTHORIZED
    assert len(hashings) == 2


def test_a_remembered_password_opens_nothing_else():
    checker, users = passwords.Passwords(), {"prometheus": hashed()}
    assert check(checker, users) == HTTPStatus.OK
    assert check(checker, users, user="stranger") == HTTPStatus.UNAUTHORIZED
    assert check(checker, {"prometheus": hashed("new")}) == HTTPStatus.UNAUTHORIZED
    assert check(checker, {"renamed": users["prometheus"]}) == HTTPStatus.UNAUTHORIZED


def test_a_long_password_counts_as_far_as_bcrypt_reads():
    users = {"prometheus": hashed("x" * 100)}
    assert check(passwords.Passwords(), users, password="x" * 100) == HTTPStatus.OK


@pytest.mark.parametrize(
    "header", ["", "Basic", "Basic é", "Basic YQ==", "Bearer YTpi", "Basic /zph"]
)
def test_a_malformed_header_costs_no_hashing(hashings, header):
    assert passwords.Passwords().check({"a": hashed()}, header, "") == HTTPStatus.UNAUTHORIZED
    assert not hashings


@pytest.mark.parametrize("hosts", [1, 5000])
def test_wrong_passwords_get_two_percent_of_a_cpu_at_most(hashings, hosts):
    now, users = 1.0, {"prometheus": hashed()}
    checker = passwords.Passwords(lambda: now)
    answers = set()
    for attempt in range(10_000):
        now += 0.1
        answers.add(check(checker, users, password=str(attempt), host=str(attempt % hosts)))
    assert answers == {HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS}
    assert len(hashings) / 8 <= 0.02 * now + 2 * passwords.BURST


def test_a_host_with_wrong_passwords_locks_no_other_out(hashings):
    now, users = 1.0, {name: hashed() for name in ("known", "new", "late")}
    checker = passwords.Passwords(lambda: now)
    assert check(checker, users, "known") == HTTPStatus.OK
    for attempt in range(20):
        check(checker, users, password=str(attempt))
    assert check(checker, users, "known") == HTTPStatus.OK
    assert check(checker, users, "new", host="192.0.2.2") == HTTPStatus.OK
    assert check(checker, users, "late") == HTTPStatus.TOO_MANY_REQUESTS
    now += 60
    assert check(checker, users, "late") == HTTPStatus.OK
