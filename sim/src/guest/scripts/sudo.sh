#!/bin/sh
# A guest's sudo. It grants nothing, and runs only the guest's own programs.

if [ -e "${SIMULATED_BOOT-}/fault-no-sudo" ]; then
    echo "sudo: a password is required" >&2
    exit 1
fi
export SIMULATED_SUDO=1
action='exec'
while :; do
    case ${1-} in
        -l) action='echo' && shift ;;
        -u | -g) shift 2 ;;
        -*) shift ;;
        *=*) export "${1?}" && shift ;;
        '') exit 0 ;;
        *) break ;;
    esac
done

# A path outside the home folder means the guest's program of that name, never the host's.
program=${0%/*}/${1##*/}
case $1 in
    *..*) ;;
    "$HOME"/*) program=$1 ;;
    ./*) case $PWD/ in "$HOME"/*) program=$1 ;; esac ;;
esac
if [ ! -x "$program" ]; then
    echo "sudo: $1: command not found" >&2
    exit 1
fi
shift
$action "$program" "$@"
