"""HTTP: the server, TLS, passwords and the client. The routes are in daemon.exporter."""
