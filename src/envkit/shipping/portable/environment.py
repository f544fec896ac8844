"""A whole environment that can be moved: as layers for a worker's store, or flat for any folder."""

import functools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envkit._model.errors import bad_input
from envkit._model.layout import BASE_PTH
from envkit._model.text import join_words
from envkit._store.inventory import FOLDER
from envkit.environments.env import Env
from envkit.environments.pythons import FETCHED
from envkit.shipping.portable import commands
from envkit.shipping.portable.code import take_local_code
from envkit.shipping.portable.layers import ABOUT, Layer, about, add_folders, with_links
from envkit.shipping.portable.needs import Needs, oldest_system
from envkit.shipping.portable.records import CondaRecords, amend_wheel_records
from envkit.shipping.portable.tree import Member, Tree, add_bytecode
from envkit.shipping.portable.worker import assignments, worker_shell

logger = logging.getLogger(__name__)

_OWN_PYTHON = ".python"
# These name their folder only for what the pack makes good, or for data that the system has too.
_KNOWN_TO_MOVE = re.compile("(lib)?python|openssl|ncurses|readline|tk|libuuid|libxcrypt|xz.*|bzip2|icu|ld_impl.*")


class Portable:
    """An environment, ready to be written or sent. It reads the files where they lie, so they must stay there.

    Args:
        tree: The environment's files, which are changed to name no folder.
        needs: What a worker must have. Unless `declared`, its libc is lowered to what the packages allow.
        spec: What it was made from, for people to read.
        head: The environment on this machine, if there is one.
        interpreter: A conda prefix with just a Python, to take the place of this machine's.
        bytecode: Take the packages' .pyc files along.
    """

    def __init__(
        self,
        tree: Tree,
        needs: Needs,
        spec: str,
        *,
        head: Env | None,
        interpreter: Tree | None,
        bytecode: bool,
        declared: bool = False,
    ) -> None:
        self.head, self.python, self.brings_python = head, str(needs.python), bool(interpreter or tree.is_conda)
        self._tree, self._interpreter, self._spec, self._site = tree, interpreter, spec, tree.site
        settings = tree["pyvenv.cfg"].read() if "pyvenv.cfg" in tree else b""
        self._system_site = bool(re.search(rb"(?mi)^include-system-site-packages *= *true", settings))
        if self._system_site or f"{self._site}/{BASE_PTH}" in tree:
            if interpreter:
                problem = "it stands on the packages of its Python, which a fetched one would not have"
                raise bad_input(spec, problem, "leave out --fetch-python")
            logger.warning("The packages that the environment stands on cannot be moved: workers must have them")

        commands.remove_scaffold(tree)
        take_local_code(tree)
        self._conda: CondaRecords | None = None
        for part in filter(None, (interpreter, tree)):
            commands.move_commands(part)
            amend_wheel_records(part)
            if part.is_conda:
                self._conda = CondaRecords(part)
                self._conda.amend()
            add_bytecode(part, packages=bytecode and part is tree)

        depends = self._conda.depends if self._conda else None
        levels = (re.match(r"_x86_64-microarch-level *>?=* *(\d)", line) for line in depends or ())
        self._needs = needs._replace(
            system=needs.system if declared else oldest_system(tree, needs.system, depends),
            cpu_level=max((int(level[1]) for level in levels if level), default=0),
        )
        variables = self._conda.variables if self._conda and tree.is_conda else {}
        self._activation = commands.activation(variables, tree.roots[0], conda=tree.is_conda)
        version = self.python.removeprefix("pypy").removesuffix("t")
        self._venv = commands.venv_files(tree, version, needs.command, system_site=self._system_site)

    @property
    def id(self) -> str:
        return self.layers[-1].id

    @functools.cached_property
    def layers(self) -> Sequence[Layer]:
        """The lowest first. A layer has each part that changes on its own: the Python, packages, and local code."""
        layers, tree, python = list[Layer](), self._tree, self.python
        lowest = self._relocation() if tree.is_conda else dict(self._venv)
        if self._interpreter:
            layers.append(Layer(self._interpreter | self._relocation(), [], python, [("spec", FETCHED)]))
            lowest["bin/python"] = Member("link", f"../../{layers[0].id}/bin/python")
        # Whichever Python the worker chooses, the layer is for those that this pattern allows.
        lowest[".envkit/python"] = Member.of(self._needs.pattern)
        shown: dict[str, Member] = {}
        for level in sorted({member.level for member in tree.values()}):
            own = {path: member for path, member in tree.items() if member.level == level}
            own |= {**self._activation, self._site: Member(FOLDER), **(self._venv if shown else lowest)}
            members = with_links(own, shown, layers[-1].id) if shown else own
            shown |= own
            shown.setdefault("bin/python", Member("program"))  # which the worker makes
            add_folders(shown)
            facts = [("spec", self._spec), *(("package", name) for name in _packages(shown, self._site))]
            layers.append(Layer(members, [*layers], python, facts, ["bin", self._site]))
        return layers

    def shell(self) -> str:
        """Shell code that defines the worker's functions, and the variables that describe this environment."""
        variables = self._needs.variables(brings_python=self.brings_python)
        return worker_shell() + assignments({**variables, "layers": " ".join(layer.id for layer in self.layers)})

    def flat(self) -> Iterator[tuple[str, Member]]:
        """All in one folder that works wherever it lies, each member after its parent."""
        members = {**self._tree, **self._activation, **({} if self._tree.is_conda else self._venv)}
        if self._interpreter:
            members |= {f"{_OWN_PYTHON}/{path}": member for path, member in self._interpreter.items()}
            members["bin/python"] = Member("link", f"../{_OWN_PYTHON}/bin/python")
        if self.brings_python:
            members |= commands.certificates(self._site)
        else:
            members |= commands.launcher(self._site, self._needs.variables(brings_python=False))
        owners = self._conda.owners if self._conda and self._tree.is_conda else ()
        if bound := sorted(name for name in owners if not _KNOWN_TO_MOVE.fullmatch(name)):
            logger.warning(
                "Programs of %s name the folder that they were installed in, and may miss their data or plug-ins in"
                " another. Only a .sh pack can correct that",
                join_words(bound),
            )
        packages = (("package", name) for name in _packages(members, self._site))
        members[ABOUT] = about([("python", self.python), ("spec", self._spec), *packages])
        add_folders(members)
        for path in sorted(members):
            yield path, members[path]

    def _relocation(self) -> dict[str, Member]:
        assert self._conda
        told = json.dumps({"prefix": self._conda.prefix, "files": self._conda.bound}, sort_keys=True)
        script = Path(__file__).with_name("relocate.py").read_bytes()
        return {".envkit/prefix.json": Member.of(told), ".envkit/relocate.py": Member.of(script)}


def _packages(members: dict[str, Member], site: str) -> list[str]:
    wheels = (path.split("/") for path in members if path.endswith(".dist-info/METADATA") and path.startswith(site))
    conda = (path[11:-5].rsplit("-", 2) for path in members if re.fullmatch(r"conda-meta/.*-.*-.*\.json", path))
    pins = {re.sub(r"[_.]", "-", name).lower(): version for name, version, _ in conda}
    for name, _, version in (parts[3].removesuffix(".dist-info").partition("-") for parts in wheels if len(parts) == 5):
        pins[re.sub(r"[_.]", "-", name).lower()] = version
    return [f"{name}=={version}" for name, version in sorted(pins.items())]
