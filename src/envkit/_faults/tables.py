"""What no rule can tell. Model-compiled, December 2026, from each project's own changelog or install page.

The package names were looked up in Debian 12 and conda-forge; nvidia-cuda-toolkit is in non-free.
"""

import re
from typing import NamedTuple

from envkit._faults.causes import Advice, Cure, Replace, Require, SystemPackage


class SystemLibrary(NamedTuple):
    """`names` is a pattern for what it is called: its file without `lib` and `.so`, its header, its config tool."""

    names: str
    runtime: str
    development: str | None
    conda: str | None


_LIBRARIES = r"""
    gl|gl/gl.*|opengl                       libgl1                  libgl-dev                libgl
    egl                                     libegl1                 libegl-dev               libegl
    glu|gl/glu.*                            libglu1-mesa            libglu1-mesa-dev         libglu
    osmesa|gl/osmesa.h                      libosmesa6              libosmesa6-dev           mesalib
    g(lib|thread|object|io|module)(-2.0)?   libglib2.0-0            libglib2.0-dev           glib
    g(object-introspection|irepository).*   libgirepository-1.0-1   libgirepository1.0-dev   gobject-introspection
    sm                                      libsm6                  libsm-dev                xorg-libsm
    x11(/.*)?                               libx11-6                libx11-dev               xorg-libx11
    xext                                    libxext6                libxext-dev              xorg-libxext
    xrender                                 libxrender1             libxrender-dev           xorg-libxrender
    xcb                                     libxcb1                 libxcb1-dev              libxcb
    xcb-cursor0?                            libxcb-cursor0          libxcb-cursor-dev        xcb-util-cursor
    xkbcommon                               libxkbcommon0           libxkbcommon-dev         libxkbcommon
    dbus(-1|/.*)                            libdbus-1-3             libdbus-1-dev            dbus
    fontconfig                              libfontconfig1          libfontconfig-dev        fontconfig
    freetype2?|ft2build.h                   libfreetype6            libfreetype-dev          freetype
    cairo(-2|.h)?                           libcairo2               libcairo2-dev            cairo
    pango.*                                 libpangoft2-1.0-0       libpango1.0-dev          pango
    sndfile(.h)?                            libsndfile1             libsndfile1-dev          libsndfile
    portaudio(.h)?                          libportaudio2           portaudio19-dev          portaudio
    asound|alsa(/.*)?                       libasound2              libasound2-dev           alsa-lib
    magic                                   libmagic1               libmagic-dev             libmagic
    zbar(.h)?                               libzbar0                libzbar-dev              zbar
    gomp                                    libgomp1                -                        libgomp
    omp                                     libomp5                 libomp-dev               llvm-openmp
    gfortran                                libgfortran5            gfortran                 libgfortran5
    stdc\+\+                                libstdc++6              g++                      libstdcxx
    (open|c)?blas(.h)?|lapack               libopenblas0            libopenblas-dev          libopenblas
    mpi(.h|cc|_cxx)?                        libopenmpi3             libopenmpi-dev           openmpi
    pq|libpq-fe.h|pg_config(.h)?            libpq5                  libpq-dev                libpq
    mysql(client|_config|.h)?|mariadb.*     libmariadb3             default-libmysqlclient-dev  mysql-devel
    odbc|sql(ext)?.h                        libodbc2                unixodbc-dev             unixodbc
    sqlite3(.h)?                            libsqlite3-0            libsqlite3-dev           libsqlite
    ssl|crypto|openssl(/.*)?                libssl3                 libssl-dev               openssl
    ffi(.h)?                                libffi8                 libffi-dev               libffi
    crypt(.h)?                              libcrypt1               libcrypt-dev             libxcrypt
    z|zlib(.h)?                             zlib1g                  zlib1g-dev               zlib
    bz2|bzlib.h                             libbz2-1.0              libbz2-dev               bzip2
    lzma(.h)?                               liblzma5                liblzma-dev              xz
    snappy(-c.h)?                           libsnappy1v5            libsnappy-dev            snappy
    jpeg(lib.h)?                            libjpeg62-turbo         libjpeg-dev              libjpeg-turbo
    png(16|.h)?                             libpng16-16             libpng-dev               libpng
    xml2(-config)?|libxml/.*                libxml2                 libxml2-dev              libxml2
    xslt(-config)?|libxslt/.*               libxslt1.1              libxslt1-dev             libxslt
    yaml(.h)?                               libyaml-0-2             libyaml-dev              yaml
    curl(-config|/.*)?                      libcurl4                libcurl4-openssl-dev     libcurl
    hdf5(_serial|.h)?                       libhdf5-103-1           libhdf5-dev              hdf5
    gdal(-config|.h)?|cpl_port.h            libgdal32               libgdal-dev              libgdal
    geos(_c|_c.h|-config)?                  libgeos-c1v5            libgeos-dev              geos
    spatialindex(_c)?                       libspatialindex-c6      libspatialindex-dev      libspatialindex
    c?graph(viz)?|graphviz/.*               libcgraph6              libgraphviz-dev          graphviz
    ldap(.h)?|lber(.h)?                     libldap-2.5-0           libldap-dev              openldap
    sasl2?(/.*)?                            libsasl2-2              libsasl2-dev             cyrus-sasl
    krb5(-config|.h)?|gssapi.*              libgssapi-krb5-2        libkrb5-dev              krb5
    gmp(.h)?                                libgmp10                libgmp-dev               gmp
    usb(-1.0)?                              libusb-1.0-0            libusb-1.0-0-dev         libusb
    aio(.h)?                                libaio1                 libaio-dev               libaio
    (av(codec|format|util)|swscale)(/.*)?   ffmpeg                  libavdevice-dev          ffmpeg
    sdl2(-config|-2.0)?|sdl.h               libsdl2-2.0-0           libsdl2-dev              sdl2
    boost(_.*|/.*)                          libboost-all-dev        libboost-all-dev         libboost-devel
    tk(inter)?[\d.]*                        python3-tk              tk-dev                   tk
"""
LIBRARIES = [
    SystemLibrary(names, runtime, None if development == "-" else development, conda)
    for names, runtime, development, conda in map(str.split, _LIBRARIES.strip().split("\n"))
]


def system_library(name: str) -> SystemLibrary | None:
    """The library that a file, header or tool belongs to, such as `libGL.so.1`, `libpq-fe.h` or `pg_config`."""
    stem = re.sub(r"\.so[.\d]*$|[.\d]*\.dylib$|\.dll$", "", name.lower())
    forms = (stem, stem.removeprefix("lib"))
    return next((row for form in forms for row in LIBRARIES if re.fullmatch(row.names, form)), None)


TOOLS = {
    "a C compiler": SystemPackage("build-essential", "c-compiler"),
    "a C++ compiler": SystemPackage("build-essential", "cxx-compiler"),
    "a Fortran compiler": SystemPackage("gfortran", "fortran-compiler"),
    "Rust": SystemPackage("cargo", "rust"),
    "nvcc": SystemPackage("nvidia-cuda-toolkit", "cuda-nvcc"),
    "Python.h": SystemPackage("python3-dev"),
    "llvm-config": SystemPackage("llvm-dev", "llvmdev"),
    "ninja": SystemPackage("ninja-build", "ninja"),
    "protoc": SystemPackage("protobuf-compiler", "libprotobuf"),
    **{tool: SystemPackage(tool, tool) for tool in ("autoconf", "cmake", "git", "make", "pkg-config", "swig")},
}

# A wheel that brings the system library along, or needs none.
SELF_CONTAINED: dict[str, Cure] = {
    "opencv-python": Replace("opencv-python", "opencv-python-headless"),
    "opencv-contrib-python": Replace("opencv-contrib-python", "opencv-contrib-python-headless"),
    "psycopg2": Replace("psycopg2", "psycopg2-binary"),
    "psycopg": Replace("psycopg", "psycopg[binary]"),
    "soundfile": Require("soundfile", ">=0.12", "its wheels bring libsndfile"),
    "rtree": Require("rtree", ">=1", "its wheels bring libspatialindex"),
    "shapely": Require("shapely", ">=2", "its wheels bring GEOS"),
}

# A build of the same project for older processors.
OLDER_CPUS: dict[str, Cure] = {
    "polars": Replace("polars", "polars[rtcompat]"),
    "tensorflow": Advice("use conda-forge's tensorflow: the wheels need AVX"),
    "jaxlib": Advice("use conda-forge's jaxlib: the wheels need AVX"),
}

# NVIDIA's libraries, to the word in the name of the wheel that holds each.
CUDA_WHEELS = {
    **{name: name for name in ("cublas", "cudnn", "cufft", "cufile", "curand", "cusolver", "cusparse", "cusparselt")},
    **{name: name for name in ("nccl", "nvjitlink", "nvjpeg", "nvshmem")},
    "cublaslt": "cublas",
    "cudart": "cuda-runtime",
    "cupti": "cuda-cupti",
    "nvrtc": "cuda-nvrtc",
}

# Projects that bring back a module that Python removed. Those of 3.13 are `standard-NAME` unless they are here.
BACKPORTS: dict[str, str | None] = {
    "distutils": "setuptools",
    "asyncore": "pyasyncore",
    "asynchat": "pyasynchat",
    "cgi": "legacy-cgi",
    "cgitb": "legacy-cgi",
    "audioop": "audioop-lts",
    "crypt": "crypt-r",
    **dict.fromkeys(["imp", "lib2to3", "msilib", "nis", "ossaudiodev", "spwd"]),
}

# Names in the standard library, to the minor version that first lacks them. Source: "What's New in Python".
REMOVED_NAMES = {
    r"time\.clock|platform\.(linux_distribution|dist)|cgi\.(escape|parse_qsl?)": 8,
    r"fractions\.gcd|base64\.(en|de)codestring": 9,
    r"collections\.(Mutable\w+|Mapping|Callable|Itera\w+|Sequence|Set|Sized|Container|Hashable|\w+View)": 10,
    r"inspect\.(getargspec|formatargspec|ArgSpec)|asyncio\.coroutine": 11,
    r"pkgutil\.Imp\w+|configparser\.SafeConfigParser|ssl\.(wrap_socket|match_hostname)": 12,
    r"ast\.(Num|Str|Bytes|NameConstant|Ellipsis)|pkgutil\.(find|get)_loader": 14,
}


class Break(NamedTuple):
    """A release that broke many, where the error alone does not lead to the bound."""

    sign: str
    project: str
    bound: str
    change: str


BREAKS = [
    Break(r"Descriptors can ?not (not )?be created directly", "protobuf", "<3.21", "refuses code from an older protoc"),
    Break(r"No module named '?pkg_resources'?(?![.\w])", "setuptools", "<82", "removed pkg_resources"),
    Break(r"name 'packaging' from 'pkg_resources'", "setuptools", "<70", "removed pkg_resources.packaging"),
    Break(r"'numpy' has no attribute '(float|int|bool|object|str|complex)'", "numpy", "<1.24", "removed that alias"),
    Break(r"was removed in the NumPy 2\.0 release", "numpy", "<2", "removed that name"),
    Break(r"has been moved to the `pydantic-settings`|errors\.pydantic\.dev/2", "pydantic", "<2", "changed its API"),
]

# The same for the tools of a build, which are always the newest unless they are constrained.
BUILD_BREAKS = [
    Break(r"No module named '?pkg_resources'?(?![.\w])", "setuptools", "<82", "removed pkg_resources"),
    Break(r"use_2to3 is invalid", "setuptools", "<58", "removed use_2to3"),
    Break(r"'(extras|install|tests)_requires?' must be a", "setuptools", "<66", "refuses malformed requirements"),
    Break(r"InvalidVersion: Invalid version", "setuptools", "<66", "refuses malformed versions"),
    Break(r"name 'Feature' from 'setuptools'", "setuptools", "<46", "removed Feature"),
    Break(r"No module named 'distutils\.msvccompiler'", "setuptools", "<65", "removed distutils.msvccompiler"),
    Break(r"canonicalize_version\(\) got an unexpected", "setuptools", "<71", "needs a newer packaging"),
    Break(r"AttributeError: .{0,60}cython_sources", "cython", "<3", "removed cython_sources"),
    Break(
        r"Cython\.Compiler\.Errors\.CompileError|Error compiling Cython file", "cython", "<3", "changed the language"
    ),
]
