#!/bin/sh
# Sets the guest's clock if it is over 2 s out. It can be minutes behind after a boot, and then
# GitHub refuses the runner's token.
#
# Argument: the host's time, in seconds since 1970.
set -u
now=$(date +%s)
error=$((${now:-0} - $1))
if [ "${error#-}" -gt 2 ] && ! complaint=$(sudo -n date -u -f %s "$1" 2>&1); then
    printf 'tartfleet warning the clock is %s s out, and cannot be set: %s\n' "${error#-}" "$complaint" | head -n 1
fi
