"""The cluster service on PostgreSQL, each figure beside its floor. None of this needs root."""
