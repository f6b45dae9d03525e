#!/bin/sh
# A guest's ifconfig. It lists, and takes an alias without a word.

case $* in
    *alias*) exit ;;
esac
printf 'lo0: flags=8049<UP,LOOPBACK,RUNNING,MULTICAST> mtu 16384\n'
printf '\tinet 127.0.0.1 netmask 0xff000000\n'
printf 'en0: flags=8863<UP,BROADCAST,SMART,RUNNING,SIMPLEX,MULTICAST> mtu 1500\n'
printf '\tinet6 fe80::1c2d:3e4f:5a6b:7c8d%%en0 prefixlen 64 secured scopeid 0x4\n'
printf '\tinet %s netmask 0xffffff00\n' "$(cat "${SIMULATED_BOOT:?not in a simulated guest}/inet")"
