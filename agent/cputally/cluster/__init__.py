"""The optional service that gathers every node's records, and reports on them."""
