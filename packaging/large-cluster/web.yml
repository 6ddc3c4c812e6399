# Install as /etc/cputally/web.yml. Paths are relative to this file.
# Client certificates, and not a password: no node then holds anything that opens another.
tls_server_config:
  cert_file: tls/node.crt
  key_file: tls/node.key
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: tls/ca.crt
  # The same CA signs the nodes, so say which of its certificates may connect: Prometheus's, the
  # cluster service's, and the one that admins give to --agent-cert.
  client_allowed_sans: [prometheus.example.org, tally.example.org, admin.example.org]
