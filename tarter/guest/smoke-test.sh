#!/bin/sh
# Runs the pool's smoke test as a job would be run, and says how it went.
#
# Argument: the folder with the script, and with the pool's variables if it has any.

# shellcheck disable=SC2016 # The inner shell expands these.
run='[ ! -f "$1/env" ] || . "$1/env"
if [ "$(head -c 2 "$1/smoke-test")" = "#!" ]; then exec "$1/smoke-test"; fi
exec bash -e "$1/smoke-test"'

folder=$1
set -- "$(command -v sh)" -c "$run" sh "$folder"
if command -v zsh >/dev/null; then
    set -- zsh -lc 'exec "$@"' zsh "$@"
fi
cd || exit
# A file, as a simulator that the script leaves running would keep a pipe open.
"$@" </dev/null >"$folder/smoke-test.log" 2>&1
code=$?
tail -n 10 "$folder/smoke-test.log" | tr -d '\000\r' | awk '{ print "tartfleet warning " substr($0, 1, 300) }'
echo "tartfleet tested $code"
