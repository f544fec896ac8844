# bin/python of an environment that has no Python of its own, and cannot be given a link to the worker's.
# Python takes its environment from the path that it was started by. So it is started by a link that lies here and
# leads to an open descriptor of the real one; _envkit_moved.pth closes that, and corrects sys.executable.
ek_self=$(readlink -f -- "$0")
ek_check_machine
ek_find_python
for ek_fd in 9 8 7 6 5 4 3; do [ -e /proc/self/fd/$ek_fd ] || break; done
eval "exec $ek_fd<\"\$ek_base\""
exec "${ek_self%/*}/.python-$ek_fd" "$@"
