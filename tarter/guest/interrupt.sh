#!/bin/sh
# Signals the runner, which cancels its job and tells GitHub, and waits for it to exit. The host
# limits the wait.
listeners() {
    ps -axww -o pid= -o stat= -o args= | while read -r pid state command; do
        case $state in Z*) continue ;; esac
        case $command in
            # This script's own text is among the arguments of its shells.
            *listeners*) ;;
            Runner.Listener\ run* | */Runner.Listener\ run*) echo "$pid" ;;
        esac
    done
}

# A process that was started in the background may ignore SIGINT.
for pid in $(listeners); do kill -TERM "$pid"; done
while [ -n "$(listeners)" ]; do sleep 0.2; done
