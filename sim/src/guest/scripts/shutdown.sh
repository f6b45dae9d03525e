#!/bin/sh
# A guest's shutdown and halt. It ends the simulated VM, by asking that VM's `tart run`.

request=${SIMULATED_BOOT:?not in a simulated guest}/shutdown
for argument; do
    case $argument in
        -r) exit 0 ;; # `tart run` outlasts a restart.
        +[0-9]*)
            (sleep $((${argument#+} * 60)) && : >"$request") </dev/null >/dev/null 2>&1 &
            exit 0
            ;;
    esac
done
: >"$request"
