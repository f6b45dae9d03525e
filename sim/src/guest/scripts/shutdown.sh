#!/bin/sh
# A guest's shutdown, halt and reboot. It asks the simulated VM's `tart run` to do the work.

request=${SIMULATED_BOOT:?not in a simulated guest}/shutdown
[ "${0##*/}" != reboot ] || request=$SIMULATED_BOOT/reboot
for argument; do
    case $argument in
        -r) request=$SIMULATED_BOOT/reboot ;;
        +[0-9]*)
            (sleep $((${argument#+} * 60)) && : >"$request") </dev/null >/dev/null 2>&1 &
            exit 0
            ;;
    esac
done
: >"$request"
