#!/bin/sh
# Becomes the runner, with the pool's variables and its script for the start of the job.
#
# Argument: the folder with the hand-over's files. It stays in $1, which no variable can overwrite.
if [ ! -x "$HOME/actions-runner/run.sh" ]; then
    echo "there is no runner program in ~/actions-runner"
    exit 127
fi
cd "$HOME/actions-runner" || exit

if [ -f "$1/env" ]; then
    # The runner puts its .env over its environment, so the names that we set must leave that file.
    if [ -f .env ]; then
        set -- "$1" "$(sed -n 's/^ACTIONS_RUNNER_HOOK_JOB_STARTED=//p' .env | tail -n 1)"
        [ -z "$2" ] || export ACTIONS_RUNNER_HOOK_JOB_STARTED="$2"
        grep -v -f "$1/names" .env >"$1/dotenv"
        mv -f "$1/dotenv" .env
    fi
    # shellcheck source=/dev/null
    . "$1/env"
    # Otherwise the runner could take a job only to fail it.
    if ! command -v bash >/dev/null; then
        echo "the pool's env sets a PATH that has no bash"
        exit 127
    fi
fi

if [ -f "$1/before-job" ]; then
    printf '%s\n' "${ACTIONS_RUNNER_HOOK_JOB_STARTED-}" >"$1/earlier-hook"
    export ACTIONS_RUNNER_HOOK_JOB_STARTED="$1/job-started.sh"
fi
exec ./run.sh
