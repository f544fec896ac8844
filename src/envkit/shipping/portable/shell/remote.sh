# What push, list and prune do on a worker. This follows the functions of `worker_shell`, and uses them.

# Answering

# Print standard input as one answer, in the frames that tell it from a login's chatter and from other workers' answers.
ek_answer() {
    base64 -w 440 | {
        frame="@envkit $(od -An -N6 -tx1 /dev/urandom | tr -d ' \n')" length=0
        printf '%s host %s|\n' "$frame" "$(uname -n)"
        while read -r line; do
            printf '%s data %s|\n' "$frame" "$line"
            length=$((length + ${#line}))
        done
        printf '%s end %s|\n' "$frame" "$length"
    }
}

# Run a command. If it fails, its last words are the answer, and the status is 0: a launcher may end all for one.
ek_attempt() {
    { ek_said=$("$@" 2>&1 >&9 9>&-); } 9>&1
    ek_status=$?
    [ "$ek_status" = 0 ] || printf 'failed %s\n%s\n' "$ek_status" "$ek_said" | ek_answer
    # A launcher gives all its workers one input, which must go on flowing for the others.
    [ -z "$ek_shared_input" ] || cat >/dev/null
    exit 0
}

# Layers

# Whether a process holds layer $1; ended leases go. Another host's cannot be checked, and counts for 30 days.
ek_is_held() {
    ek_free=1
    for ek_file in "$ek_root/$1.use"/*; do
        [ -e "$ek_file" ] || continue
        ek_state "${ek_file##*/}"
        ek_holder=$?
        if [ "$ek_holder" = 2 ] && [ $(($(date +%s) - $(stat -c %Y "$ek_file"))) -gt 2592000 ]; then ek_holder=1; fi
        [ "$ek_holder" = 1 ] || { ek_free=0 && continue; }
        # Or hosts that share a disk would each wait for the other's. The folder's date is the last use.
        ek_when=$(stat -c %Y "${ek_file%/*}") && rm -f "$ek_file" && touch -cd "@$ek_when" "${ek_file%/*}"
    done
    return "$ek_free"
}

# Set $ek_running to the layers that this machine's processes were started from, or have active. A lease is one
# process's, and so misses what a command leaves running and a job that started bin/python itself.
ek_find_running() {
    ek_running=$(cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | LC_ALL=C sort -u |
        while IFS= read -r ek_word; do
            case $ek_word in
            VIRTUAL_ENV=/*/packs-1/* | CONDA_PREFIX=/*/packs-1/*) ek_word=${ek_word#*=} ;;
            /*/packs-1/*/bin/*) ek_word=${ek_word%/bin/*} ;;
            *) continue ;;
            esac
            [ ! "${ek_word%/*}" -ef "$ek_root" ] || printf '%s ' "${ek_word##*/}"
        done)
}

ek_is_used() {
    case " $ek_running" in *" $1 "*) ;; *) ek_is_held "$1" ;; esac
}

# Remove layer $1 unless it is used. A job leases first and looks second, so one that comes meanwhile shows here.
ek_remove() {
    ek_aside=$ek_root/$1.work.$ek_me
    ek_is_held "$1" && return 1
    ek_find_running
    ek_is_used "$1" && return 1
    mv -T "$ek_root/$1" "$ek_aside" 2>/dev/null || return 1
    if ek_is_held "$1" && mv -T "$ek_aside" "$ek_root/$1" 2>/dev/null; then return 1; fi
    rm -rf "$ek_aside"
    ek_is_held "$1" || rm -rf "$ek_root/$1.use"
}

# On a shared disk, other hosts could not tell that the leases of a push have ended.
ek_drop_leases() {
    for ek_id in $ek_layers; do
        rm -f "$ek_root/$ek_id.use/$ek_me"
        ek_is_held "$ek_id"
    done
}

# push

# Take the layers in $ek_coming from standard input. Answer with those still lacking, or else with a fingerprint.
ek_push() {
    ek_open_store home
    ek_check_machine
    # A layer with no stamp counts as damaged.
    case " $ek_altered " in *" $(uname -n) "*) for ek_id in $ek_layers; do rm -f "$ek_root/$ek_id/.envkit/stamp"; done ;; esac
    ek_lease
    ek_missing
    ek_origin=reused ek_ready=yes
    for ek_layer in $ek_lacking; do
        ek_origin=built
        case " $ek_coming " in *" $ek_layer "*) ;; *) ek_ready= ;; esac
    done
    if [ -z "$ek_ready" ]; then
        echo lacking $ek_lacking | ek_answer
        ek_drop_leases
        return 0
    fi
    for ek_layer in $ek_coming; do ek_receive "$ek_layer"; done
    printf '%s' "$ek_probe" | ek_run python - "$(printf '%s %s' "$ek_origin" "$ek_env" | base64 -w 0)"
    ek_status=$?
    ek_drop_leases
    return "$ek_status"
}

# list and prune

# Run a command in each store: push has one in the home folder, and job.sh one on the local disk.
ek_in_each_store() {
    ek_open_store home look
    "$@"
    ek_first=$ek_root
    ek_open_store local look
    [ "$ek_root" = "$ek_first" ] || "$@"
}

# Print `LAST-USE ID` for each layer, the least recently used first.
ek_by_use() {
    for ek_about in "$ek_root"/*/.envkit/about; do
        ek_id=${ek_about%/.envkit/about} && ek_id=${ek_id##*/}
        case $ek_id in *[!0-9a-f]*) continue ;; esac
        echo "$(stat -c %Y "$ek_root/$ek_id.use" 2>/dev/null || stat -c %Y "$ek_about") $ek_id"
    done | sort -n
}

# ek_entry LAST-USE ID
ek_entry() {
    printf 'path %s\nused %s\n' "$ek_root/$2" "$1"
    if ek_is_used "$2"; then echo held yes; fi
    cat "$ek_root/$2/.envkit/about"
}

ek_list() {
    ek_find_running
    ek_by_use | while read -r ek_used ek_layer; do ek_entry "$ek_used" "$ek_layer"; done
}

# Set $ek_total, the size of the layers that are not in $ek_gone, and $ek_needed, the layers that those stand on.
ek_take_stock() {
    ek_total=0 ek_needed=
    for ek_layer in $ek_stock; do
        case "$ek_gone " in *" $ek_layer "*) continue ;; esac
        [ -f "$ek_root/$ek_layer/.envkit/about" ] || continue
        while read -r ek_key ek_value; do
            case $ek_key in size) ek_total=$((ek_total + ek_value)) ;; needs) ek_needed="$ek_needed $ek_value" ;; esac
        done <"$ek_root/$ek_layer/.envkit/about"
    done
}

# Remove what was unused for $ek_age seconds, and the least recently used down to $ek_limit bytes. Either may be empty.
ek_prune() {
    [ -n "$ek_dry_run" ] || ek_sweep
    ek_find_running
    ek_stock=$(ek_by_use) ek_gone= ek_before=none ek_now=$(date +%s)
    while [ "$ek_gone" != "$ek_before" ]; do # removing a layer may free the one under it
        ek_before=$ek_gone
        ek_take_stock
        set -- $ek_stock
        while [ $# -gt 0 ]; do
            ek_used=$1 ek_layer=$2 && shift 2
            case "$ek_gone $ek_needed " in *" $ek_layer "*) continue ;; esac
            [ "$ek_age" = 0 ] || { [ -n "$ek_age" ] && [ $((ek_now - ek_used)) -ge "$ek_age" ]; } ||
                { [ -n "$ek_limit" ] && [ "$ek_total" -gt "$ek_limit" ]; } || continue
            ek_text=$(ek_entry "$ek_used" "$ek_layer")
            if [ -n "$ek_dry_run" ]; then ! ek_is_used "$ek_layer"; else ek_remove "$ek_layer"; fi || continue
            printf '%s\n' "$ek_text"
            ek_gone="$ek_gone $ek_layer"
            break
        done
    done
}

# ek_upkeep FUNCTION ARGUMENT...: the arguments ask the worker's own envkit, if it has one, about what it built itself.
ek_upkeep() {
    ek_function=$1 && shift
    ek_entries=$(ek_in_each_store "$ek_function") || return
    ek_own=[]
    if command -v envkit >/dev/null; then ek_own=$(envkit "$@" --json </dev/null) || { echo "$ek_own" >&2 && return 1; }; fi
    printf 'entries\n%s\n\n%s\n' "$ek_entries" "$ek_own" | ek_answer
}
