# PACKAGE_PYTHON names the nodes' Python, and RELEASE numbers a rebuild of the same version.
DIST ?= dist

.PHONY: deb rpm test-install

deb rpm:
	packaging/$@/build $(DIST)

test-install: $(VENV)/.dev
	$(PYTEST) -q -n 2 --dist worksteal --timeout 900 tests/install
