"""A setup.cfg that lies alone. It cannot be built, so what it lists is read here."""

import configparser
import re
from collections.abc import Iterator

from envkit._model.errors import bad_input
from envkit._model.files import read_text
from envkit.formats.commands import shown
from envkit.formats.detection import LARGEST_TEXT
from envkit.formats.folder import Folder
from envkit.formats.requirements_txt import Reader, Source


def adopt_setup_config(folder: Folder, reader: Reader) -> None:
    """Restate its requirements and extras as the [project] of the folder's empty document."""
    path, config = folder.path / "setup.cfg", configparser.RawConfigParser(strict=False)
    try:
        config.read_string(read_text(path, limit=LARGEST_TEXT), shown(path))
    except configparser.Error as error:
        raise bad_input(shown(path), str(error).partition("\n")[0]) from None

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
        "dependencies": [*lines(config.get("options", "install_requires", fallback=""))],
        "optional-dependencies": {name: [*lines(value)] for name, value in extras},
    }
