# bin/envkit-run [--inherit NAME]... [--] COMMAND...: become COMMAND, with the environment active.
ek_env=${0%/bin/envkit-run}
case $ek_env in /*) ;; *) ek_env='' ;; esac
[ -e "$ek_env/.envkit/about" ] || { ek_env=$(readlink -f -- "$0"); ek_env=${ek_env%/bin/envkit-run}; }
# conda's activation scripts are written for bash.
if [ -z "$BASH_VERSION" ] && [ -d "$ek_env/etc/conda/activate.d" ] && command -v bash >/dev/null; then
    exec bash "$ek_env/bin/envkit-run" "$@"
fi
ek_leaks=' PYTHONPATH PYTHONHOME PYTHONPLATLIBDIR PYTHONEXECUTABLE __PYVENV_LAUNCHER__ '
while :; do
    case $1 in
    --inherit=*) ek_name=${1#*=}; shift ;;
    --inherit) ek_name=$2; shift; [ $# = 0 ] || shift ;;
    --) shift; break ;;
    -*) ek_fail bad-input "there is no option $1" 'put -- before the command' ;;
    *) break ;;
    esac
    case $ek_leaks in *" $ek_name "*) ek_leaks="${ek_leaks%% "$ek_name" *} ${ek_leaks#* "$ek_name" }" ;; esac
done
[ $# != 0 ] || ek_fail bad-input 'no command was given'
if [ -d "$ek_env.use" ]; then
    ek_identify
    ek_hold "$ek_env"
fi
unset $ek_leaks
ek_activate() { . "$ek_env/bin/activate"; }
ek_activate >/dev/null </dev/null
case $1 in *.py | *.pyw) [ ! -f "$1" ] || set -- "$ek_env/bin/python" "$@" ;; esac
case $1 in
*/*) [ -f "$1" ] && [ -x "$1" ] || ek_fail command-not-found "cannot start '$1': there is no such program" ;;
*) command -v -- "$1" >/dev/null || ek_fail command-not-found "cannot start '$1': it is not on the PATH" ;;
esac
# The system may still refuse: a shell's own command, or a script whose interpreter is missing.
ek_name=$1
trap 'ek_fail command-not-found "cannot start $ek_name"' 0
[ -z "$BASH_VERSION" ] || shopt -s execfail
exec "$@"
exit
