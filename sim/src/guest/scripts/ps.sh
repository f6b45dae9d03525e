#!/bin/sh
# A guest's ps. launchd throttles the guest agent's children to priority 20, and leaves an
# Interactive job's at 31. A listing has only the guest's own processes.

case $* in
    '-o pri= -p '*) echo " ${SIMULATED_PRIORITY:-20}" ;;
    *) exec stand-in guest-tool -- ps "$@" ;;
esac
