# ek_fail CODE MESSAGE [FIX...]
ek_fail() {
    printf 'error[%s]: %s\n' "$1" "$2" >&2
    shift 2
    for ek_fix; do printf '  fix: %s\n' "$ek_fix" >&2; done
    exit 78
}
