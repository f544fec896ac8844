# The end of job.sh. ek_offsets has ID:OFFSET for each layer's stream in this file.
ek_source=$0
ek_json=''
case $1 in
-h | --help)
    echo "Usage: sh $0 [--inherit NAME]... [-- COMMAND...]"
    echo "Unpack the environment, once for each machine, and run COMMAND in it. With no command, print its folder."
    echo "  --inherit NAME  Let PYTHONPATH or PYTHONHOME through."
    echo "  --json          With no command, print the folder, the Python and the origin as JSON."
    exit ;;
--json) ek_json=1; shift ;;
esac
ek_check_machine
ek_open_store local
ek_lease
ek_missing
ek_origin=reused
for ek_layer in $ek_offsets; do
    case $ek_lacking in *"${ek_layer%:*}"*) ;; *) continue ;; esac
    { dd bs=1 skip="${ek_layer#*:}" count=0 status=none; ek_install "${ek_layer%:*}"; } <"$0"
    [ -z "$ek_fed" ] || ek_origin=built
done
case $ek_origin:$ek_python in built:*.*.*)
    [ "${ek_found:-$ek_python}" = "$ek_python" ] ||
        echo "warning: this machine has Python $ek_found, and the environment was made with $ek_python" >&2 ;;
esac
case $#:$1 in 0: | 1:--) ;; *) ek_run "$@" ;; esac
[ -z "$ek_json" ] || exec "$ek_env/bin/python" -ISc 'import json, sys
print(json.dumps(dict(zip(["path", "python", "origin"], sys.argv[1:]))))' "$ek_env" "$ek_env/bin/python" $ek_origin
printf '%s\n' "$ek_env"
exit
