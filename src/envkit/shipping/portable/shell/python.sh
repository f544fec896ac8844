# Finding the worker's Python. ek_python is the version that is wanted, ek_python_like a pattern of those that will do,
# ek_python_name its command, and ek_python_path where the head had it.

ek_ask='import os, sys
kind, threads = sys.implementation.name, "t" * ("t" in getattr(sys, "abiflags", ""))
print("%s%d.%d.%d%s" % (("" if kind == "cpython" else kind,) + sys.version_info[:3] + (threads,)))
sys.stdout.flush()
os.write(1, os.fsencode(os.path.realpath(sys.executable)))'
ek_newline='
'

# Succeeds for the very version. Another that will do is kept in ek_base, in case there is no better.
ek_try_python() {
    [ -f "$1" ] && [ -x "$1" ] && [ ! -e "${1%/*}/envkit-run" ] || return
    ek_answer=$("$1" -ISc "$ek_ask" 2>/dev/null </dev/null) || return
    set -- "${ek_answer%%"$ek_newline"*}" "${ek_answer#*"$ek_newline"}"
    case $1 in
    "$ek_python") ek_base=$2 ek_found=$1; return ;;
    $ek_python_like) [ -n "$ek_base" ] || ek_base=$2 ek_found=$1 ;;
    *) case "$ek_seen," in *" $1,"*) ;; *) ek_seen=${ek_seen:+$ek_seen,}" $1" ;; esac ;;
    esac
    return 1
}

ek_search_python() {
    ek_try_python "$ek_python_path" && return
    ek_folders=$PATH:/usr/local/bin:/usr/bin:/opt/conda/bin:
    while [ -n "$ek_folders" ]; do
        ek_folder=${ek_folders%%:*} ek_folders=${ek_folders#*:}
        case $ek_folder in /*) ;; *) continue ;; esac
        ek_try_python "$ek_folder/$ek_python_name" || ek_try_python "$ek_folder/python3" && return
        [ -e "$ek_folder/python3" ] || { ek_try_python "$ek_folder/python" && return; }
    done
    for ek_folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/* "$HOME"/.local/share/uv/python/*; do
        ek_try_python "$ek_folder/bin/$ek_python_name" && return
    done
}

# Sets ek_base to the interpreter, and ek_found to its version.
ek_find_python() {
    ek_base='' ek_seen='' ek_where='this machine has'
    if [ -n "$ENVKIT_PYTHON" ]; then
        ek_where="ENVKIT_PYTHON names"
        ek_try_python "$(command -v "$ENVKIT_PYTHON")"
    else
        ek_search_python
    fi
    [ -n "$ek_base" ] || ek_fail python-not-found \
        "the environment needs Python $ek_python, and $ek_where${ek_seen:- no Python}" \
        'make it again with --fetch-python' "or name a Python $ek_python in ENVKIT_PYTHON"
}
