"""Which project, or which Python, provides a module. Model-compiled, December 2026; all names are normalised."""

# What is imported, to what is installed.
IMPORT_NAMES = {
    "absl": "absl-py",
    "attr": "attrs",
    "bio": "biopython",
    "bs4": "beautifulsoup4",
    "cairo": "pycairo",
    "crypto": "pycryptodome",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "gi": "pygobject",
    "git": "gitpython",
    "google-protobuf": "protobuf",
    "googleapiclient": "google-api-python-client",
    "grpc": "grpcio",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "jwt": "pyjwt",
    "ldap": "python-ldap",
    "magic": "python-magic",
    "mpl-toolkits": "matplotlib",
    "mysqldb": "mysqlclient",
    "opengl": "pyopengl",
    "openssl": "pyopenssl",
    "osgeo": "gdal",
    "pil": "pillow",
    "pptx": "python-pptx",
    "pythoncom": "pywin32",
    "pywt": "pywavelets",
    "rest-framework": "djangorestframework",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "skopt": "scikit-optimize",
    "speech-recognition": "speechrecognition",
    "usb": "pyusb",
    "win32api": "pywin32",
    "win32com": "pywin32",
    "win32con": "pywin32",
    "win32gui": "pywin32",
    "wx": "wxpython",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}

_UNDER_THEIR_OWN_NAME = (
    "accelerate aiohttp appdirs bokeh boto3 certifi cffi chardet clearml click cloudpickle colorama cryptography "
    "cython dask datasets decorator distributed django einops fastapi filelock flask h5py imageio importlib-metadata "
    "jax jinja2 joblib jupyter keras lightgbm lxml markupsafe networkx nltk numba numpy onnxruntime open3d openpyxl "
    "packaging pandas plotly polars psutil psycopg2 pyarrow pydantic pygments pyparsing pytest pytz regex requests "
    "scipy seaborn sentencepiece setuptools six sqlalchemy statsmodels sympy tabulate tensorboard tensorflow "
    "termcolor toml tomli torch torchaudio torchvision tornado tqdm transformers typing-extensions urllib3 werkzeug "
    "xgboost"
)
# The projects that envkit may add for a missing import, and that a misspelt name is compared with.
WELL_KNOWN = (*_UNDER_THEIR_OWN_NAME.split(), *dict.fromkeys(IMPORT_NAMES.values()))

# Modules that are not in every supported Python, to the minor versions that have them. Source: "What's New in Python".
_REMOVED_IN_3_13 = (
    "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev pipes sndhdr spwd "
    "sunau telnetlib uu xdrlib"
)
STDLIB_SPANS = {
    **dict.fromkeys(["contextvars", "dataclasses"], range(7, 100)),
    **dict.fromkeys(["graphlib", "zoneinfo"], range(9, 100)),
    "tomllib": range(11, 100),
    **dict.fromkeys(["annotationlib", "compression"], range(14, 100)),
    **dict.fromkeys(["asynchat", "asyncore", "distutils", "imp", "smtpd"], range(12)),
    **dict.fromkeys(_REMOVED_IN_3_13.split(), range(13)),
}
