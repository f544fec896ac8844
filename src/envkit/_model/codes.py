"""Every finding code, and those that decide an exit status other than 1. docs/findings.md describes each."""

REFUSED = 78  # EX_CONFIG: the status where the command that envkit was given never started

BAD_INPUT = frozenset({"bad-input"})

UNDETERMINED = frozenset(
    {
        "cancelled",
        "download-incomplete",
        "index-error",
        "index-forbidden",
        "index-timeout",
        "index-unreachable",
        "offline",
        "probe-failed",
        "timed-out",
        "tls-failure",
        "undetermined",
        "worker-unreachable",
    }
)

# What another version, another line or another Python may cure.
REPAIRABLE = frozenset(
    {
        *("glibc-too-old", "macos-too-old", "python-too-new", "python-too-old", "wrong-arch", "wrong-os"),
        *("no-such-version", "local-version", "wrong-name", "stdlib-module", "freeze-artifact", "conflict"),
        *("abi-mismatch", "package-clash", "import-failed", "dependency-unmet", "library-missing", "library-too-old"),
        *("build-failed", "smoke-failed"),
    }
)

CODES = (
    # No file fits
    *("pip-too-old", "pip-too-new", "glibc-too-old", "macos-too-old", "python-too-new", "python-too-old"),
    *("wrong-interpreter", "wrong-libc", "wrong-arch", "wrong-os"),
    # No such thing
    *("no-such-version", "no-such-project", "no-such-file", "local-version", "wrong-name", "stdlib-module"),
    *("freeze-artifact", "conflict"),
    # Installs, but
    *("driver-too-old", "gpu-unsupported", "gpu-unknown", "cpu-only-build", "yanked", "source-build"),
    *("dependencies-unknown", "held-back", "setting-ignored", "pre-release", "unknown-extra", "cuda-mixed"),
    *("abi-mismatch", "package-clash"),
    # Installed, but does not run
    *("import-failed", "dependency-unmet", "library-shadowed", "cpu-unsupported"),
    # Repairing
    *("not-repaired", "file-changed"),
    # Locks
    *(
        "lock-stale",
        "lock-ignored",
        "lock-differs",
        "lock-uncovered",
        "version-split",
        "secret-omitted",
        "not-reproducible",
    ),
    # Building an environment
    *("python-not-found", "prebuilt-unfit", "no-environment", "hash-mismatch", "hash-missing"),
    *("broken-package", "build-failed", "install-failed", "disk-full", "store-unwritable", "cannot-lock"),
    *("conda-missing", "extra-missing", "extra-too-old", "envkit-missing"),
    # Head against worker, errors
    *("python-version", "python-patch", "platform", "package-missing", "package-extra", "package-version"),
    *("package-content", "package-shadowed", "package-duplicate", "editable-source", "stray-file"),
    *("library-missing", "library-too-old"),
    # Head against worker, warnings
    *("ca-bundle", "locale", "env-var", "libc", "cpu-level", "gpu", "command-not-on-path", "installer-version"),
    # In a job
    *("gpu-not-visible", "gpu-not-confined", "gpu-misnamed", "smoke-failed", "command-not-found"),
    *sorted(BAD_INPUT | UNDETERMINED),
)
