# Shared by the scripts here, which run from the top of the source tree.
# shellcheck shell=bash disable=SC2034

die() {
    echo "$0: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || die "$1 is missing; install $2"
}

# A package runs on the distribution's Python, so it is built with it, and not with one on the PATH.
system_python() {
    local candidate
    for candidate in ${PACKAGE_PYTHON:-/usr/bin/python3 /usr/bin/python3.12 /usr/bin/python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            realpath "$candidate"
            return
        fi
    done
    die "found no Python 3.11 or later; install one, or name it with PACKAGE_PYTHON=/usr/bin/..."
}

# Builds work on a copy, so that they neither use nor disturb what is built in the checkout.
copy_source() {
    mkdir -p "$1"
    tar -c --exclude='*.so' --exclude=__pycache__ --exclude='*.egg-info' --exclude='.*_cache' \
        pyproject.toml setup.py MANIFEST.in Makefile README.md CHANGELOG.md _fastpath agent docs packaging |
        tar -x -C "$1"
}

# Whether to build cputally-$1. Each is a package of its own, so that a node need not hold it.
wanted() {
    local names=" ${EXTRAS-plot cluster login} "
    [[ $names == *" $1 "* || ($1 == plot && $names == *" cluster "*) ]]
}
for name in ${EXTRAS-}; do
    [[ $name =~ ^(plot|cluster|login)$ ]] || die "EXTRAS takes plot, cluster and login, not $name"
done

version=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' agent/cputally/__init__.py)
umask 022
