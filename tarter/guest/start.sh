#!/bin/sh
# Says that the guest is up, waits for the JIT config on stdin, starts the runner and follows it.
# One connection does all four, because several in quick succession can crash `tart run`.
#
# Arguments: the runner's name, the seconds to linger, the text of supervise.sh and of follow.sh.
set -eu
name=$1 linger=$2 supervise=$3 follow=$4

echo "tartfleet ready"
# A config that was cut short has no newline, so the script ends here.
IFS= read -r config

# The runner needs a session of its own to outlive this connection, and macOS has no setsid program.
# `cat` ends once supervise.sh has made its claim and let go of its output.
detach='exit if fork // die "fork: $!"; POSIX::setsid(); exec @ARGV or die "exec: $!"'
ACTIONS_RUNNER_INPUT_JITCONFIG=$config \
    perl -MPOSIX -e "$detach" sh -c "$supervise" supervise "$name" "$linger" </dev/null 2>&1 |
    cat >&2

exec sh -c "$follow" follow "$name"
