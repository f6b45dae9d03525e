#!/bin/sh
# A guest's date. Setting it moves the guest's own offset, and never the machine's clock.

offset=${SIMULATED_BOOT:?not in a simulated guest}/clock-offset
case $* in
    '-u -f %s '*)
        [ -n "${SIMULATED_SUDO-}" ] || { echo "date: clock_settime: Operation not permitted" >&2 && exit 1; }
        echo $(($4 - $(/bin/date +%s))) >"$offset"
        ;;
    +%s)
        read -r seconds <"$offset"
        echo $(($(/bin/date +%s) + seconds))
        ;;
    *)
        for argument; do
            case $argument in
                -u | +*) ;;
                *) echo "the stand-in does not know \`date $*\`" >&2 && exit 1 ;;
            esac
        done
        exec /bin/date "$@"
        ;;
esac
