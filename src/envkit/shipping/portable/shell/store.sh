# Unpacking layers into the worker's store. docs/formats.md has the layout, and the stream that a layer comes in.

# ek_private FOLDER: make it, and see that nobody else could have, and that programs may run from it.
ek_private() {
    [ -d "$1" ] || mkdir -m 700 "$1"
    [ -O "$1" ] && [ ! -L "$1" ] || return
    case $(stat -c %A "$1") in ?????w* | ????????w*) return 1 ;; esac
    [ -x "$1/.runs" ] || { true >"$1/.runs" && chmod 700 "$1/.runs" && [ -x "$1/.runs" ]; }
} 2>/dev/null

# ek_open_store local|home [look]: with `look`, a named store is not made.
ek_open_store() {
    ek_identify
    ek_store=$ENVKIT_STORE
    case $ek_store in '~' | '~/'*) ek_store=${HOME:-/nonexistent}${ek_store#?} ;; esac
    if [ -z "$ek_store" ] && [ "$1" = home ] && [ -n "$XDG_CACHE_HOME$HOME" ]; then
        ek_store=${XDG_CACHE_HOME:-$HOME/.cache}/envkit
        mkdir -p "$ek_store/packs-1" 2>/dev/null && [ -w "$ek_store/packs-1" ] || ek_store=''
    fi
    [ -n "$ek_store" ] || for ek_folder in "${TMPDIR:-/tmp}" /tmp /var/tmp; do
        ek_store=$ek_folder/envkit-user-$(id -u)
        ek_private "$ek_store" && break
        ek_store=''
    done
    [ -n "$ek_store" ] || ek_unwritable 'no temporary folder can be written and lets programs run'
    case $ek_store in /*) ;; *) ek_store=$PWD/$ek_store ;; esac
    case $ek_store in *:* | *"$ek_newline"*) ek_unwritable "PATH cannot hold $ek_store" ;; esac
    ek_root=${ek_store%/}/packs-1
    [ -d "$ek_root" ] || [ -n "$2" ] || ek_said=$(LC_ALL=C mkdir -p "$ek_root" 2>&1) || ek_trouble "$ek_said"
    ek_env=$ek_root/${ek_layers##* }
}

ek_unwritable() {
    ek_fail store-unwritable "$1" 'name a folder of your own in ENVKIT_STORE'
}

# ek_trouble TEXT: refuse, for the cause that the tools' messages show.
ek_trouble() {
    case $1 in
    *'No space left'* | *'quota exceeded'* | *'Wrote only'* | *'File too large'* | *'File size limit'*)
        ek_fail disk-full "the disk is full: cannot unpack into $ek_root" \
            'free some space' 'or name a folder on another disk in ENVKIT_STORE' ;;
    *'@altered'*) ek_fail hash-mismatch "$ek_source was altered or damaged" 'copy it again' ;;
    *'@short'*) ek_fail download-incomplete "$ek_source was cut off" 'copy it again' ;;
    *'Permission denied'* | *'Read-only'* | *'Not a directory'* | mkdir:* | ln:*)
        ek_unwritable "cannot use the store at $ek_store: ${1%%"$ek_newline"*}" ;;
    esac
    ek_fail install-failed "cannot unpack into $ek_root: ${1%%"$ek_newline"*}"
}

ek_lease() {
    for ek_id in $ek_layers; do ek_hold "$ek_root/$ek_id"; done
}

# A sum of the size, date and mode of each file in the layer at $1, and of its Python.
ek_stamp() (
    cd "$1" && export LC_ALL=C && { . ./.envkit/stat; stat -Lc '%s %Y' bin/python; } | cksum
) 2>/dev/null

ek_sound() {
    { read -r ek_stamped <"$ek_root/$1/.envkit/stamp"; } 2>/dev/null && [ "$(ek_stamp "$ek_root/$1")" = "$ek_stamped" ]
}

ek_missing() {
    ek_lacking=''
    for ek_id in $ek_layers; do ek_sound "$ek_id" || ek_lacking=${ek_lacking:+$ek_lacking }$ek_id; done
    [ -z "$ek_lacking" ] || [ -z "$ek_python_like" ] || ek_find_python
}

ek_python_of() {
    ek_found=$("$ek_env/bin/python" -ISc "$ek_ask" 2>&1 </dev/null) ||
        ek_fail install-failed "the environment's Python does not start: $ek_found"
    ek_found=${ek_found%%"$ek_newline"*}
}

# ek_sweep [ID]: remove what ended processes left, but for the locks of ID. From elsewhere, an hour of silence tells.
ek_sweep() {
    for ek_left in "$ek_root"/*.work.* "$ek_root"/*.lock.*; do
        case ${ek_left##*/} in
        '*'* | "$1".lock.*) continue ;;
        *.work.*) ek_owner=${ek_left##*/} ek_owner=${ek_owner#*.work.} ;;
        *) ek_owner=$(readlink "$ek_left") ;;
        esac
        ek_state "$ek_owner"
        case $? in
        0) continue ;;
        2) ek_said=$(stat -c %Y "$ek_left") && [ $(($(date +%s) - ek_said)) -gt 3600 ] || continue ;;
        esac
        rm -rf "$ek_left"
    done
    return 0
} 2>/dev/null

# ek_outlast LOCK: wait, and succeed if the lock was given up or fail if its holder is gone.
ek_outlast() {
    ek_owner=$(readlink "$1") ek_quiet=0 ek_beat=''
    while [ -L "$1" ]; do
        ek_state "$ek_owner"
        case $? in
        0) ek_quiet=$(((ek_quiet + 1) % 25))
            [ $ek_quiet != 0 ] || [ "$(readlink "$1")" = "$ek_owner" ] || return 0 ;;
        1) [ "$(readlink "$1")" != "$ek_owner" ]; return ;;
        2) ek_said=$(stat -c %Y "$1" 2>/dev/null)
            if [ "$ek_said" = "$ek_beat" ]; then ek_quiet=$((ek_quiet + 1)); else ek_quiet=0 ek_beat=$ek_said; fi
            [ $ek_quiet -lt 50 ] || return 1 ;;
        esac
        sleep 0.2
    done
}

# ek_lock ID: fails if the layer has come meanwhile. A dead holder's lock is not removed, which two could do at once:
# the next number takes its place. Locks only save work, since each process unpacks into a folder of its own.
ek_lock() {
    ek_turn=0
    until ek_held=$ek_root/$1.lock.$ek_turn; ek_said=$(LC_ALL=C ln -sT "$ek_me" "$ek_held" 2>&1); do
        case $ek_said in *'File exists'*) ;; *) ek_trouble "$ek_said" ;; esac
        if ek_outlast "$ek_held"; then
            ek_sound "$1" && return 1
            ek_turn=0
        else
            ek_turn=$((ek_turn + 1))
        fi
    done
    ek_sound "$1" || return 0
    rm -f "$ek_root/$1".lock.*
    return 1
}

# Reads a stream's next line. Succeeds with ek_size and ek_sum for a part, fails at the end, and exits on all else.
ek_next_part() {
    read -r ek_word ek_size ek_sum || { echo @short; exit 1; }
    case $ek_word:$ek_size in end:) return 1 ;; part: | part:*[!0-9]*) ;; part:*) return 0 ;; esac
    echo @altered
    exit 1
}

ek_copy_part() {
    dd bs=1M count="$ek_size" iflag=count_bytes,fullblock status=none
}

# Unpacks standard input into the working folder, several parts at a time. tar sees a part only once it is checked.
ek_unpack() {
    ek_lanes=$(($(nproc 2>/dev/null || echo 1) + 1)) ek_number=0
    [ $ek_lanes -le 8 ] || ek_lanes=8
    set --
    while ek_next_part; do
        ek_number=$((ek_number + 1)) ek_part=.part-$ek_number
        ek_copy_part >$ek_part && kill -0 $$ || exit
        [ "$(stat -c %s $ek_part)" -eq "$ek_size" ] || { echo @short; exit 1; }
        if [ $# -ge $ek_lanes ]; then wait "$1" || exit; shift; fi
        {
            [ "$(sha256sum <$ek_part)" = "$ek_sum  -" ] || { echo @altered; exit 1; }
            tar -xzof $ek_part && rm $ek_part
        } &
        set -- "$@" $!
    done
    for ek_job; do wait "$ek_job" || exit; done
}

# ek_settle FINAL_FOLDER: write what only the worker knows.
ek_settle() {
    [ -L bin/python ] || [ -e bin/python ] || ln -s "$ek_base" bin/python || exit
    for ek_file in bin/python bin/envkit-run; do
        [ ! -e $ek_file ] || [ -x $ek_file ] || { echo 'programs may not run there (Permission denied)'; exit 1; }
    done
    if [ -e pyvenv.cfg ]; then
        ek_said=$(readlink -f bin/python) && env printf 'home = %s\n' "${ek_said%/*}" >>pyvenv.cfg || exit
    fi
    [ ! -e .envkit/relocate.py ] || bin/python -ISB .envkit/relocate.py "$1" || exit
    env printf '%s\n' "$(ek_stamp .)" >.envkit/stamp
}

# ek_install ID [FEED...]: unpack the stream that FEED prints, or else standard input. Sets ek_fed if it did.
ek_install() {
    ek_fed='' ek_id=$1 ek_work=$ek_root/$1.work.$ek_me
    shift
    ek_lock "$ek_id" || return 0
    ek_sweep "$ek_id"
    [ ! -e "$ek_root/$ek_id" ] || echo "warning: $ek_root/$ek_id has changed, and is unpacked again" >&2
    # The sign of life for those who cannot see this process.
    while ek_state "$ek_me"; [ $? != 1 ] && kill -0 $$; do
        touch -ch "$ek_held" "$ek_work"
        sleep 1
    done </dev/null >/dev/null 2>&1 &
    ek_heart=$! ek_fed=1
    if [ $# = 0 ]; then ek_said=$(ek_fill 2>&1); else ek_said=$("$@" | ek_fill 2>&1); fi
    ek_status=$?
    if [ $ek_status = 0 ] && ! ek_sound "$ek_id"; then
        [ ! -e "$ek_root/$ek_id" ] || mv -T "$ek_root/$ek_id" "$ek_root/old.work.$ek_me"
        ek_said=$(LC_ALL=C mv -T "$ek_work" "$ek_root/$ek_id" 2>&1) || ek_sound "$ek_id" || ek_status=1
    fi
    { kill $ek_heart; wait $ek_heart; } 2>/dev/null
    rm -rf "$ek_work" "$ek_root/old.work.$ek_me" "$ek_root/$ek_id".lock.*
    [ $ek_status = 0 ] || ek_trouble "$ek_said"
}

ek_fill() {
    unset TAR_OPTIONS GZIP
    export LC_ALL=C
    mkdir "$ek_work" && cd "$ek_work" && ek_unpack && ek_settle "$ek_root/$ek_id"
}

ek_receive() {
    ek_install "$1"
    [ -n "$ek_fed" ] || ek_said=$(while ek_next_part; do ek_copy_part >/dev/null; done) || ek_trouble "$ek_said"
}

ek_run() {
    exec /bin/sh "$ek_env/bin/envkit-run" "$@"
}

ek_source='the environment on its way here'
