"""A real HTCondor pool of one machine on loopback. Starting it is only for isolated use, where /run is private."""

import os
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

from tests.support.machine import REPOSITORY, require
from tests.support.nodes import Daemons, clean_variables

UNPACKED = REPOSITORY / "build" / "htcondor"


def unpack_htcondor(root=UNPACKED):
    """Debian 12 has no HTCondor. Unpack Debian 13's and its libraries from this machine's mirror. Install nothing."""
    if (root / "ready").exists():
        return root
    require(all(map(shutil.which, ("apt-get", "dpkg", "patchelf"))), "HTCondor is unpacked with apt and patchelf")
    shutil.rmtree(root, ignore_errors=True)
    apt = root / "apt"
    for folder in ("lists/partial", "archives/partial", "none"):
        (apt / folder).mkdir(parents=True)
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    (apt / "sources.list").write_text(f"deb {subprocess.check_output(listing, text=True).split()[0]} trixie main\n")
    (apt / "status").touch()
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State": ".", "State::status": "status"}
    options = [f"-oDir::{name}={apt / place}" for name, place in {**places, "Cache": "."}.items()]
    options += ["-qqy", "--no-install-recommends", "-oAPT::Sandbox::User=root"]
    subprocess.run(["apt-get", *options, "update"], check=True)
    subprocess.run(["apt-get", *options, "--download-only", "install", "condor"], check=True)
    for package in apt.glob("archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, root], check=True)
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    search = f"{libraries}:{libraries}/condor:{root}/usr/lib:{root}/usr/lib/condor"
    loader = next(libraries.glob("ld-linux*"))
    for program in [*root.glob("usr/*bin/condor_*"), *root.glob("usr/libexec/condor/*")]:
        if program.is_file() and not program.is_symlink() and program.read_bytes().startswith(b"\x7fELF"):
            subprocess.run(
                ["patchelf", "--set-interpreter", loader, "--force-rpath", "--set-rpath", search, program],
                capture_output=True,
            )  # two are static
    shutil.rmtree(apt)
    (root / "ready").touch()
    return root


_CONFIG = """\
RELEASE_DIR = {root}/usr
LIBEXEC = {root}/usr/libexec/condor
LOCAL_DIR = {folder}
LOCK = {folder}/log
RUN = {folder}/log
DAEMON_SOCKET_DIR = /run/condor
PROCD_ADDRESS = /run/condor/procd
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
DOCKER =
SINGULARITY =
ENABLE_URL_TRANSFERS = False
JAVA =
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
UPDATE_INTERVAL = 2
RUNBENCHMARKS = False
NUM_CPUS = 2
MACHINE_RESOURCE_GPUs = CUDA0, CUDA1
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES
ENVIRONMENT_VALUE_FOR_UnAssignedGPUs = 10000
"""
# HTCondor takes no job from root. Under this, it is another user, who can still read the tests' own Python.
_AS_A_USER = ["unshare", "--map-user=daemon", "--map-group=daemon"]


class Pool(Daemons):
    """`settings` are added to the machine's configuration. Its two GPUs are only names."""

    def __init__(self, folder, settings="", root=UNPACKED):
        super().__init__(folder)
        for name in ("log", "spool", "execute"):
            (folder / name).mkdir()
        Path("/run/condor").mkdir(exist_ok=True)
        (folder / "condor_config").write_text(_CONFIG.format(root=root, folder=folder) + settings)
        path = os.pathsep.join([f"{root}/usr/bin", f"{root}/usr/sbin", os.defpath])
        self._variables = clean_variables(folder / "home", CONDOR_CONFIG=folder / "condor_config", PATH=path)

    def __enter__(self):
        self.start("master", *_AS_A_USER, "condor_master", "-f", env=self._variables)
        self.wait_for(lambda: self._run("condor_q").returncode == 0 and self.machine("Name"))
        return self

    def __exit__(self, *_):
        master = self._processes["master"]
        master.send_signal(signal.SIGQUIT)  # its daemons are in groups of their own
        master.wait(60)

    def log(self, name):
        return super().log(name) + "".join(path.read_text()[-500:] for path in self.folder.glob("log/*Log*"))

    def _run(self, *command):
        return subprocess.run([*_AS_A_USER, *map(str, command)], env=self._variables, capture_output=True, text=True)

    def submit(self, file, *lines):
        """Return the job's id. `lines` are added to the submit file."""
        result = self._run("condor_submit", "-terse", *(f for line in lines for f in ("-append", line)), file)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()[0]

    def machine(self, attribute):
        return self._run("condor_status", "-limit", "1", "-af", attribute).stdout.strip()

    def job(self, job, *attributes):
        """The job's values, whether it is in the queue or has left it."""
        answers = (self._run(command, job, "-af", *attributes) for command in ("condor_q", "condor_history"))
        return next(filter(None, (answer.stdout.split() for answer in answers)), [])

    def outcome(self, job):
        """Wait until the job is "completed" or "held". Return which, its exit status, and how often it was started."""
        ends = {"4": "completed", "5": "held"}
        self.wait_for(lambda: "".join(self.job(job, "JobStatus")) in ends)
        state, status, starts = self.wait_for(lambda: self.job(job, "JobStatus", "ExitCode", "NumShadowStarts"))
        return ends[state], int(status), int(starts)
