#!/bin/sh
# Prints one line that says whether the guest has an address and a default route.
#
# Argument: a host name that it must also resolve, or nothing.
set -u
# The guest agent's PATH may lack it.
PATH=$PATH:/sbin

# macOS gives itself an address in 169.254/16 when it gets no lease.
if ! ifconfig | grep -E '^[[:space:]]*inet ' | grep -q -v -E 'inet (127|169\.254)\.'; then
    echo "tartfleet network no-address"
# `route` can exit with 0 when it finds nothing.
elif ! route -n get default 2>/dev/null | grep -q 'gateway:'; then
    echo "tartfleet network no-route"
elif [ -n "$1" ] && ! dscacheutil -q host -a name "$1" | grep -q '_address:'; then
    echo "tartfleet network no-dns"
else
    echo "tartfleet network up"
fi
