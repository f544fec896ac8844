# Whether this machine can run the environment: ek_arch, ek_libc, ek_libc_minor and ek_cpu_flags say what that takes.

# Sets ek_has_libc and ek_has_minor. They stay empty if there is no telling.
ek_find_libc() {
    ek_has_libc='' ek_has_minor=''
    ek_said=$(getconf GNU_LIBC_VERSION 2>/dev/null)
    case $ek_said in glibc\ 2.*) ek_has_libc=glibc ek_has_minor=${ek_said#*2.} ;; esac
    [ -n "$ek_has_libc" ] || for ek_file in /lib/ld-musl-* /lib64/libc.so.6 /lib/*-linux-gnu*/libc.so.6 /lib/libc.so.6; do
        ek_said=$("$ek_file" 2>&1 </dev/null)
        case $ek_said in
        *'release version 2.'*) ek_has_libc=glibc ek_has_minor=${ek_said#*release version 2.}; break ;;
        musl*'Version 1.'*) ek_has_libc=musl ek_has_minor=${ek_said#*Version 1.} ;;
        esac
    done
    ek_has_minor=${ek_has_minor%%[!0-9]*}
}

ek_check_machine() {
    set -- $(uname -sm)
    [ "$1" = Linux ] || ek_fail wrong-os "the environment is for Linux, and this machine runs $1"
    [ "$2" = "$ek_arch" ] || ek_fail wrong-arch "the environment is for $ek_arch, and this machine is $2" \
        "make it again with --platform manylinux_2_28_$2"
    [ -z "$ek_libc" ] || ek_check_libc
    [ -z "$ek_cpu_flags" ] || ek_check_cpu
}

ek_check_libc() {
    ek_find_libc
    case $ek_has_libc in
    glibc) set -- 2 "make it again with --platform manylinux_2_${ek_has_minor}_$ek_arch" glibc-too-old ;;
    musl) set -- 1 "make it again with --platform musllinux_1_${ek_has_minor}_$ek_arch" wrong-libc ;;
    *) return 0 ;;
    esac
    [ "$ek_has_libc" = "$ek_libc" ] ||
        ek_fail wrong-libc "the environment is for $ek_libc, and this machine has $ek_has_libc" "$2"
    [ "$ek_has_minor" -ge "$ek_libc_minor" ] ||
        ek_fail "$3" "the environment needs $ek_libc $1.$ek_libc_minor, and this machine has $1.$ek_has_minor" "$2"
}

ek_check_cpu() {
    ek_said=''
    while read -r ek_name ek_said; do [ "$ek_name" != flags ] || break; done 2>/dev/null </proc/cpuinfo
    [ -z "$ek_said" ] || for ek_flag in $ek_cpu_flags; do
        case "$ek_said " in *" $ek_flag "*) continue ;; esac
        ek_fail cpu-unsupported "the environment's conda packages need $ek_flag, which this processor lacks" \
            'make it again with --target and a fingerprint of this machine'
    done
}
