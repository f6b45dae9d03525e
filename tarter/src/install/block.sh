#!/bin/sh
# Keeps guests from EC2's metadata service. launchd runs it as root in /var/run, at boot and then
# every minute, so that it also mends a packet filter that something else has reset.
#
# Only root can ask the packet filter, so this leaves the boot's id in a file for tarter to see.
anchor=$1 proof=$2 token=$3

enabled() { pfctl -s info | grep -q '^Status: Enabled'; }

in_force() {
    # Guests' packets come in on an interface, and the host's own do not.
    printf 'block drop in quick from any to %s\n' 169.254.169.254 fd00:ec2::254 |
        pfctl -a "$anchor" -f - || return
    # The filter stays on while anyone holds a token, so ours is taken even if it is on already.
    if [ ! -s "$token" ] || ! enabled; then
        pfctl -E 2>&1 | sed -n 's/^Token : //p' >"$token"
    fi
    # The stock rules consult every anchor under com.apple. Someone's own may not.
    enabled && pfctl -s rules | grep -q '^anchor "com.apple/\*"'
}

umask 022
if in_force; then
    sysctl -n kern.bootsessionuuid >"$proof.new" && mv "$proof.new" "$proof"
else
    rm -f "$proof"
    exit 1
fi
