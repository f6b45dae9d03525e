#!/bin/sh
# Prints one line with the version of the image's runner program, or "none" or "slow".
#
# Argument: the seconds to wait for it.
set -u
listener=$HOME/actions-runner/bin/Runner.Listener
answer=$HOME/.tartfleet/version.$$
mkdir -p "$HOME/.tartfleet"

# macOS has no timeout program. A file, unlike a pipe, is not held open by a child that hangs.
perl -e 'alarm shift; exec {$ARGV[0]} @ARGV or exit 1' "$1" "$listener" --version \
    </dev/null >"$answer" 2>/dev/null
case $? in
    0) echo "tartfleet version $(head -c 4096 "$answer" | tail -n 1)" ;;
    142) echo "tartfleet version slow" ;;
    *) echo "tartfleet version none" ;;
esac
rm -f "$answer"
