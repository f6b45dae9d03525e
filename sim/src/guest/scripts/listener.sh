#!/bin/sh
# A guest's bin/Runner.Listener. The folder that it is called in says which release it is.
# Its own name stays among the arguments, for `ps` to show.

read -r version <"${0%/*}/version"
exec STAND_IN runner --root "${0%/*}/.." --release "$version" -- "$0" "$@"
