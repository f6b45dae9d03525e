#!/bin/sh
# Prints the runner's log from its first line, and then as it grows.
#
# Arguments: the runner's name, and "collect" to stop at the log's end and add that of `_diag`.
set -eu
folder=$HOME/.tartfleet/$1

# Taking the claim keeps "absent" true, even if a hand-over is still on its way.
mkdir -p "$folder"
ln -s nobody "$folder/claim" 2>/dev/null || true
claim=$(readlink "$folder/claim")
if [ "$claim" = nobody ]; then
    echo "tartfleet absent"
    exit
fi

group=${claim%:*} mark=${claim#*:}
# The host learns from these what to keep out of its copy.
cat "$folder/secrets" 2>/dev/null || true
echo "tartfleet following $mark"
if [ "${2-}" = collect ]; then
    cat "$folder/log" || true
    printf '\n%s diagnostics\n' "$mark"
    for program in Runner Worker; do
        # The names sort by time, so the last is the latest.
        for latest in "$HOME/actions-runner/_diag/$program"_*.log; do :; done
        [ ! -f "$latest" ] || { printf '\n%s:\n' "${latest##*/}" && tail -n 100 "$latest"; }
    done
    echo
    exit
fi
if kill -s 0 -- "-$group" 2>/dev/null; then
    exec tail -n +1 -f "$folder/log"
fi
# Nothing is left to mark the end, as after a reboot.
cat "$folder/log"
printf '\n%s vanished\n' "$mark"
