# `. bin/activate` makes this environment the active one, wherever it lies.
if [ -n "${ek_env-}" ]; then
    _envkit_env=$ek_env
else
    _envkit_env=${BASH_SOURCE:-${ZSH_VERSION:+$0}}
    # Other shells do not say which file they read, but they have it open.
    [ -n "$_envkit_env" ] || for _envkit_file in /proc/$$/fd/*; do
        case $(readlink "$_envkit_file") in */bin/activate) _envkit_env=$_envkit_file ;; esac
    done
    _envkit_env=$(readlink -f -- "$_envkit_env")
    _envkit_env=${_envkit_env%/bin/activate}
fi
export PATH="$_envkit_env/bin:${PATH:-/bin:/usr/bin}"
unset VIRTUAL_ENV
