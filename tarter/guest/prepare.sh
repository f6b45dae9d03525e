#!/bin/sh
# Sets up a guest that has just booted. What cannot be done is a warning, and the guest goes on.
#
# Arguments: the launchd services to turn off, with commas between, or "none". Then nothing, or
# "dns" or "default-dns" and DNS servers. Default ones are not put over any that the image has.
set -u
services=$1 dns=$2

warn() { printf 'tartfleet warning %s\n' "$*" | head -n 1; }

turn_off() {
    sudo -n launchctl disable "system/$1" 2>&1
    sudo -n launchctl bootout "system/$1" 2>&1
    ! launchctl print "system/$1" >/dev/null 2>&1
}

for service in $(echo "${services#none}" | tr , ' '); do
    complaint=$(turn_off "$service") || warn "cannot turn off $service: $complaint"
done

# The first line is a note, and a service that is disabled has a star.
[ -z "$dns" ] || networksetup -listallnetworkservices | sed '1d; /^\*/d' | while read -r service; do
    if [ "${dns%% *}" = default-dns ] && networksetup -getdnsservers "$service" | grep -q '^[0-9a-f]*[.:]'; then
        continue
    fi
    complaint=$(echo "${dns#* }" | xargs sudo -n networksetup -setdnsservers "$service" 2>&1) ||
        warn "cannot set the DNS servers of $service: $complaint"
done
echo "tartfleet prepared"
