#!/bin/sh
# The runner's job-started hook. It has the pool's secrets masked, attaches the job's cache, runs the
# hook that the image has, if any, and then runs the pool's script.
set -e

[ ! -s "${0%/*}/masks" ] || cat "${0%/*}/masks"

if [ -f "${0%/*}/cache.pl" ] && read -r tartfleet_path <"${0%/*}/path"; then
    PATH=$tartfleet_path perl "${0%/*}/cache.pl" "${0%/*}" attach || true
fi

read -r tartfleet_hook <"${0%/*}/earlier-hook"
case $tartfleet_hook in
    '') ;;
    *.sh) bash -e "$tartfleet_hook" ;;
    *) "$tartfleet_hook" ;;
esac

case $(head -c 2 "${0%/*}/before-job") in
    '#!') exec "${0%/*}/before-job" ;;
    *) exec bash -e "${0%/*}/before-job" ;;
esac
