"""A site's certificates, and the web config that uses them."""

import base64
import json
import ssl

import trustme

PASSWORD = "pässword with a : in it"


def basic(user="prometheus", password=PASSWORD):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def hashed(password=PASSWORD, cost=4):
    import bcrypt

    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(cost)).decode()


class Site:
    """Writes ca.crt, and node.crt and prometheus.crt with their keys."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.web_config = directory / "web.yml"
        self.ca = trustme.CA()
        self.ca.cert_pem.write_to_path(directory / "ca.crt")
        self.issue("node", "127.0.0.1")
        self.issue("prometheus", "prometheus.example.org")

    def issue(self, name, *identities):
        leaf = self.ca.issue_cert(*identities)
        leaf.cert_chain_pems[0].write_to_path(self.directory / f"{name}.crt")
        leaf.private_key_pem.write_to_path(self.directory / f"{name}.key")

    def configure(self, users=None, **tls):
        """Returns the lines for the agent's config."""
        tls = {"cert_file": "node.crt", "key_file": "node.key"} | tls
        self.web_config.write_text(
            json.dumps({"tls_server_config": tls, "basic_auth_users": users})
        )
        return f'[exporter]\nweb_config = "{self.web_config}"\n'

    def client(self, name=None):
        context = ssl.create_default_context(cafile=self.directory / "ca.crt")
        if name:
            context.load_cert_chain(self.directory / f"{name}.crt", self.directory / f"{name}.key")
        return context


MUTUAL = {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}
