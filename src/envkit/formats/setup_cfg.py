"""setup.cfg. One that lies alone cannot be built, so what it lists is read here."""

import configparser
import re
from collections.abc import Iterator
from pathlib import Path

from envkit._model.errors import bad_input
from envkit._model.files import read_text, syntax_fixes
from envkit.formats.commands import shown
from envkit.formats.detection import LARGEST_TEXT
from envkit.formats.folder import Folder
from envkit.formats.requirements_txt import Reader, Source


def read_setup_config(path: Path) -> configparser.RawConfigParser:
    """Raise an input error if the file cannot be parsed."""
    config, text = configparser.RawConfigParser(strict=False), read_text(path, limit=LARGEST_TEXT)
    try:
        # configparser's time grows with the square of a run of spaces.
        config.read_string(re.sub(r"(?<=\S)[^\S\n]{2,}", " ", text), shown(path))
    except configparser.Error as error:
        raise bad_input(shown(path), str(error).partition("\n")[0], *syntax_fixes(text)) from None
    return config


def setup_option(config: configparser.RawConfigParser, name: str) -> str:
    """A value under [options]. For many years setuptools also read `install-requires` as `install_requires`."""
    return config.get("options", name, fallback="") or config.get("options", name.replace("_", "-"), fallback="")


def adopt_setup_config(folder: Folder, reader: Reader) -> None:
    """Restate its requirements and extras as the [project] of the folder's empty document."""
    path = folder.path / "setup.cfg"
    config = read_setup_config(path)

    def lines(value: str) -> Iterator[str]:
        if value.strip().startswith("file:"):
            files = [folder.path / name.strip() for name in value.strip().removeprefix("file:").split(",")]
            reader.files += files
            value = "".join(f"{read_text(file, limit=LARGEST_TEXT)}\n" for file in files)
        # As in setuptools, a list on one line is parted by semicolons.
        items = value.split("\n" if "\n" in value else ";")
        return filter(None, (re.sub(r"(^|\s)#.*", "", item).strip() for item in items))

    extras = config.items("options.extras_require") if config.has_section("options.extras_require") else []
    folder.document.source = Source(shown(path), folder.document.source.location)
    folder.document.data["project"] = {
        "name": config.get("metadata", "name", fallback=""),
        "requires-python": setup_option(config, "python_requires"),
        "dependencies": [*lines(setup_option(config, "install_requires"))],
        "optional-dependencies": {name: [*lines(value)] for name, value in extras},
    }
