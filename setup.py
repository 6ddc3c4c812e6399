"""Builds the two native modules. Everything else is in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

fastpath = Extension(
    "cputally._fastpath",
    sources=["_fastpath/_fastpath.pyx"],
    depends=sorted(glob("_fastpath/*.pxd")),
    extra_compile_args=["-O2", "-pthread"],
    extra_link_args=["-pthread"],
)

setup(
    ext_modules=cythonize([fastpath], build_dir="build/cython", include_path=["_fastpath"]),
    cffi_modules=["_fastpath/build_linux.py:ffi"],
)
