#!/bin/sh
# A guest's run.sh. Like the original, it turns nearly every failure of the listener into exit 0.

case $0 in
    */*) listener=${0%/*}/bin/Runner.Listener ;;
    *) listener=./bin/Runner.Listener ;;
esac

if [ -n "${SIMULATED_ROOT-}" ] && [ -z "${RUNNER_ALLOW_RUNASROOT-}" ]; then
    echo 'Must not run interactively with sudo'
    [ -z "${RUNNER_MANUALLY_TRAP_SIG-}" ]
    exit
fi

unset status
if [ -n "${RUNNER_MANUALLY_TRAP_SIG-}" ]; then
    "$listener" run "$@" &
    pid=$!
    trap 'kill -s TERM "$pid"; wait "$pid"; status=$?' INT TERM
    wait "$pid"
    status=${status-$?}
else
    "$listener" run "$@"
    status=$?
fi

case $status in
    0) echo 'Runner listener exit with 0 return code, stop the service, no retry needed.' ;;
    1) echo 'Runner listener exit with terminated error, stop the service, no retry needed.' ;;
    5) echo 'Runner listener exit with Session Conflict error, stop the service, no retry needed.' ;;
    7) exit 7 ;;
    *) echo "Exiting with unknown error code: $status" ;;
esac
