#!/bin/bash
# After a reboot, has `tarter verify` boot $TRIAL_IMAGE as a node would, and then puts all back.
set -euo pipefail
export PATH=/opt/homebrew/bin:/usr/local/bin:$PATH

# within MINUTES COMPLAINT COMMAND...
within() {
    for ((waited = 0; waited <= $1 * 60; waited += 5)); do
        if "${@:3}" >/dev/null 2>&1; then return; fi
        sleep 5
    done
    echo "After $1 minutes, $2" >&2
    return 1
}

within 15 "ec2-user has not logged in. Look at the screen: Setup Assistant may be waiting." \
    launchctl print "gui/$(id -u)"

home=~/.tart
if [ -z "${IMAGES:-}" ]; then
    home=~/.tart-trial
    TART_HOME=$home tart pull "$TRIAL_IMAGE"
fi

# This isolates guests, which `verify` tries. Its agent has no cluster, and so starts no VM.
tarter install --yes --tart-home "$home"
within 2 "the packet filter has not been loaded." test -s /var/run/tartfleet-block.proof

# In the desktop session, where a node's tarter runs. An SSH session has a locked keychain.
sudo launchctl asuser "$(id -u)" sudo -Hu ec2-user env "PATH=$PATH" \
    tarter verify --tart-home "$home" --image "$TRIAL_IMAGE"

# Each instance installs again, with its stack's flags, once it has joined.
tarter uninstall --yes
rm -rf ~/.tartfleet ~/.tart-trial
