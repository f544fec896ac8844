from pathlib import Path

import pytest

from envkit import InputError
from envkit.formats.reading import load_spec

SHA = "sha256:" + "a" * 64


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def lines(spec, **options):
    return [requirement.located for requirement in load_spec(spec, **options).requirements]


def refusal(spec, **options):
    with pytest.raises(InputError) as raised:
        load_spec(spec, **options)
    return str(raised.value)
