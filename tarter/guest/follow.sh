#!/bin/sh
# Prints the runner's log from its first line, and then as it grows.
#
# Argument: the runner's name.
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
echo "tartfleet following $mark"
if kill -s 0 -- "-$group" 2>/dev/null; then
    exec tail -n +1 -f "$folder/log"
fi
# Nothing is left to mark the end, as after a reboot.
cat "$folder/log"
printf '\n%s vanished\n' "$mark"
