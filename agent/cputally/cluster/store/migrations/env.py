"""Alembic runs this, inside the transaction that holds the write lock."""

from alembic import context

from cputally.cluster.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
