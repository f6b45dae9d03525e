#!/bin/sh
# A guest's ps. launchd throttles the guest agent's children to priority 20, and leaves an
# Interactive job's at 31. Any other question is passed to the machine's own ps.

case $* in
    '-o pri= -p '*) echo " ${SIMULATED_PRIORITY:-20}" ;;
    *) exec /bin/ps "$@" ;;
esac
