#!/bin/sh
# A guest's route. It only shows the default route, whatever its arguments.

gateway=${SIMULATED_BOOT:?not in a simulated guest}/gateway
if [ -f "$gateway" ]; then
    printf '   route to: default\n    gateway: %s\n  interface: en0\n' "$(cat "$gateway")"
else
    echo "route: writing to routing socket: not in table" >&2
fi
