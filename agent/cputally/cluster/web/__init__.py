"""The service over HTTP: who is asking, the API and the pages."""
