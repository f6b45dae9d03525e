#!/bin/sh
# Runs the runner to its end, in a session of its own, and then marks the end in its log.
#
# Arguments: the runner's name, the seconds to linger, and the most for which a VM may be held.
set -eu
folder=$HOME/.tartfleet/$1 linger=$2 hold=$3

# The log also holds the job's name, which its author chose before this mark existed.
mark=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
mkdir -p "$folder"
: >>"$folder/log"
# A link appears whole, and only once: if follow.sh got there first, no runner starts.
ln -s "$$:$mark" "$folder/claim"
exec >>"$folder/log" 2>&1

# A pulse, until a job starts. Coming through the log, it shows the host that no line is held up.
while sleep 1 && kill -s 0 $$ && ! grep -q ': Running job:' "$folder/log"; do
    echo "$mark alive"
done 2>/dev/null &

export ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1
status=0
if command -v zsh >/dev/null; then
    # Images set up Homebrew, Ruby, the locale and the like in ~/.zprofile, and jobs expect them.
    zsh -lc 'exec /bin/sh "$@"' zsh "$folder/launch.sh" "$folder" || status=$?
else
    sh "$folder/launch.sh" "$folder" || status=$?
fi
printf '\n%s exited %s\n' "$mark" "$status" || true

# The host stops the VM as soon as it reads that line. This is for a host that never does.
unset ACTIONS_RUNNER_INPUT_JITCONFIG
! grep -q ' completed with result: Failed' "$folder/log" || linger=$((linger + hold))
sleep "$linger"
PATH=$PATH:/sbin # The guest agent's PATH lacks it.
sudo shutdown -h now
