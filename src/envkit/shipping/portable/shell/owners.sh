# There is no flock among coreutils, so locks and leases bear the name of a process: HOST+SPACE+PID+START.
# Processes with one SPACE see each other's ids, and START tells a process from a later one with its id.

# ek_process PID|self: sets ek_pid and ek_started, or fails if it has ended.
ek_process() {
    { read -r ek_stat <"/proc/$1/stat"; } 2>/dev/null || return
    ek_pid=${ek_stat%% *}
    set -- ${ek_stat##*) }
    ek_started=${20}
    [ "$1" != Z ]
}

ek_identify() {
    if ek_process self && { read -r ek_boot </proc/sys/kernel/random/boot_id; } 2>/dev/null; then
        read -r ek_host </proc/sys/kernel/hostname
        ek_space=${ek_boot%%-*}-$(stat -Lc %i /proc/self/ns/pid 2>/dev/null)
    else
        ek_host=$(uname -n) ek_space='' ek_pid=$$ ek_started=$(date +%s)
    fi
    case $ek_host in *[!A-Za-z0-9._-]*) ek_host=host ;; esac
    ek_me=$ek_host+$ek_space+$ek_pid+$ek_started
}

# ek_state OWNER: 0 if it runs, 1 if it has ended, 2 if that cannot be told from here.
ek_state() {
    [ -n "$ek_space" ] || return 2
    case $1 in *+"$ek_space"+*+*) ;; *) return 2 ;; esac
    set -- "${1#*+*+}"
    ek_process "${1%+*}" && [ "$ek_started" = "${1#*+}" ] || return 1
}

# ek_hold LAYER_FOLDER. A store that cannot be written is used with no lease.
ek_hold() {
    [ -d "$1.use" ] || mkdir -p "$1.use"
    true >"$1.use/$ek_me"
    ek_use=$1.use
    set --
    for ek_other in "$ek_use"/*; do
        ek_state "${ek_other##*/}"
        [ $? != 1 ] || set -- "$@" "$ek_other"
    done
    [ $# -lt 16 ] || rm -f "$@"
} 2>/dev/null
