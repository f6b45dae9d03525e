#!/bin/sh
# A guest's launchctl. Of the system's services it knows the two that the public images leave on.

off=${SIMULATED_BOOT:?not in a simulated guest}/off-${2#system/}
fail() { echo "$1" >&2 && exit 1; }

case $1 in
    bootstrap) exec stand-in guest-tool -- launchctl "$@" ;;
    print) ;;
    bootout | disable) [ -n "${SIMULATED_SUDO-}" ] || fail "Operation not permitted" ;;
    *) fail "the stand-in does not know \`launchctl $*\`" ;;
esac
# Disabling keeps a service from starting again, and does not stop it.
[ "$1" != disable ] || exit 0
case $2 in
    system/com.openssh.sshd | system/com.apple.screensharing) [ ! -e "$off" ] ;;
    *) false ;;
esac || fail "Could not find service \"$2\""
[ "$1" = print ] || : >"$off"
