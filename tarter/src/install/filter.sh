#!/bin/sh
# Loads tartfleet's rules into the packet filter. launchd runs it as root in /var/run, at boot and
# then every minute. So it also mends a filter that something else has reset, and `self` in the
# rules follows the host's addresses.
#
# Only root can ask the filter, so this leaves a proof in a file for tarter to see: the boot's id,
# and then the summary if the rules for guests are in force too.
metadata_anchor=$1 guest_anchor=$2 proof=$3 token=$4 guest_rules=$5 summary=$6

enabled() { pfctl -s info | grep -q '^Status: Enabled'; }

in_force() {
    # Guests' packets come in on an interface, and the host's own do not.
    printf 'block drop in quick from any to %s\n' 169.254.169.254 fd00:ec2::254 |
        pfctl -a "$metadata_anchor" -f - || return
    # The filter stays on while anyone holds a token, so ours is taken even if it is on already.
    if [ ! -s "$token" ] || ! enabled; then
        pfctl -E 2>&1 | sed -n 's/^Token : //p' >"$token"
    fi
    # The stock rules consult every anchor under com.apple. Someone's own may not.
    enabled && pfctl -s rules | grep -q '^anchor "com.apple/\*"'
}

umask 022
if in_force; then
    printf '%s\n' "$guest_rules" | pfctl -a "$guest_anchor" -f - || summary=
    printf '%s\n%s\n' "$(sysctl -n kern.bootsessionuuid)" "$summary" >"$proof.new" && mv "$proof.new" "$proof"
else
    rm -f "$proof"
    exit 1
fi
