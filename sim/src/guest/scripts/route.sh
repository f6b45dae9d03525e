#!/bin/sh
# A guest's route. It notes a route to one host, and otherwise shows the default route.

gateway=${SIMULATED_BOOT:?not in a simulated guest}/gateway
if [ "${2-} ${3-}" = 'add -host' ]; then
    : >"$SIMULATED_BOOT/route-$4"
elif [ -f "$gateway" ]; then
    printf '   route to: default\n    gateway: %s\n  interface: en0\n' "$(cat "$gateway")"
else
    echo "route: writing to routing socket: not in table" >&2
fi
