"""A real Prometheus that wants a client certificate and a password."""

from tests.support.agent import cputally
from tests.support.prometheus import prometheus_in
from tests.support.tls import MUTUAL, PASSWORD, Site, hashed


def test_job_gets_past_both(tmp_path):
    site = Site(tmp_path)
    site.configure({"ann": hashed()}, **MUTUAL)
    (tmp_path / "prometheus.yml").write_text("{}")
    (tmp_path / "password").write_text(PASSWORD)
    with prometheus_in(tmp_path, f"--web.config.file={site.web_config}") as server:
        flags = [f"--prometheus={server.url.replace('http', 'https')}"]
        flags += [f"--prometheus-ca={tmp_path}/ca.crt"]

        def error():
            return cputally("job", "7", *flags, status=1).stderr

        assert "--prometheus-cert" in error()
        flags += [f"--prometheus-cert={tmp_path}/prometheus.crt"]
        flags += [f"--prometheus-key={tmp_path}/prometheus.key"]
        assert "--prometheus-user" in error()
        flags += ["--prometheus-user=ann", f"--prometheus-password-file={tmp_path}/password"]
        assert "has no job 7" in error()
