"""Names that people write in place of a project's own. Model-compiled, December 2026; all are normalised."""

import re

# What conda calls a project, to what pip does.
CONDA_NAMES = {
    "brotli-python": "brotli",
    "dask-core": "dask",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "pyqt": "pyqt5",
    "pytables": "tables",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "ruamel-yaml-conda": "ruamel-yaml",
    "seaborn-base": "seaborn",
    "tensorflow-base": "tensorflow",
}

_POPULAR = (
    "accelerate aiohttp boto3 clearml click cryptography dask datasets distributed django fastapi flask h5py jax "
    "jupyter keras lightgbm lxml numba onnxruntime open3d openpyxl pandas plotly polars psutil psycopg2 pyarrow "
    "pydantic pytest requests scipy setuptools sqlalchemy tensorboard torchaudio torchvision tqdm transformers urllib3"
)
# Besides the projects above, what a misspelt name is compared with.
POPULAR = tuple(_POPULAR.split())

# Where conda, Apple and Poetry build packages; `pip freeze` then names the folder in place of the version.
BUILD_FOLDER = re.compile(r"/work(/dist/|#|$)|conda|/croot|/tmp/build/|/ci(_\d+)?/|/b/abs_|/AppleInternal/|/pypoetry/")

# Names that are on the index, as a source archive that refuses to build.
PLACEHOLDERS = frozenset({"pytorch", "skimage", "sklearn"})

_CONDA = (
    "anaconda-anon-usage anaconda-client anaconda-navigator anaconda-project blas ca-certificates clyent conda "
    "conda-build conda-content-trust conda-libmamba-solver conda-package-handling conda-repo-cli conda-token "
    "conda-verify cpuonly cudatoolkit cudnn libffi libgcc-ng libmambapy libstdcxx-ng menuinst mkl-fft mkl-random "
    "mkl-service navigator-updater ncurses python python-abi pytorch-cuda pytorch-mutex"
)
_DEBIAN = (
    "apt-clone apturl brlapi cloud-init command-not-found cupshelpers defer distro-info language-selector louis "
    "pkg-resources python-apt python-debian screen-resolution-extra systemd-python ubuntu-advantage-tools "
    "ubuntu-drivers-common ubuntu-pro-client ufw unattended-upgrades usb-creator xkit"
)
# What `pip freeze` or `conda list` shows although another installer put it there, to that installer.
FOREIGN_PACKAGES = {**dict.fromkeys(_CONDA.split(), "conda"), **dict.fromkeys(_DEBIAN.split(), "Debian or Ubuntu")}
