#!/bin/sh
# A guest's sysctl. It knows only the id of the guest's present boot.

[ "$*" = '-n kern.bootsessionuuid' ] || { echo "sysctl: unknown oid '$*'" >&2 && exit 1; }
exec cat "${SIMULATED_BOOT:?not in a simulated guest}/session"
