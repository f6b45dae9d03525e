#!/bin/bash
# Has ec2-user log in at boot, as Tart needs a desktop session and an unlocked login keychain.
set -euo pipefail

# Or else, after an `ec2-macos-init clean`, each instance would try to change the password that is set
# here. That either breaks the login, or fails and keeps the user data from running.
settings=/usr/local/aws/ec2-macos-init/init.toml
sudo perl -pi -e 's/^(\s*RandomizePassword\s*=\s*)true/${1}false/' $settings
grep -q 'RandomizePassword *= *false' $settings || { echo "Cannot turn RandomizePassword off in $settings." >&2; exit 1; }

# Nobody needs to know it: SSH takes only keys, and sudo does not ask.
password=$(openssl rand -hex 16)
sudo dscl . -passwd /Users/ec2-user "$password"

rm -f ~/Library/Keychains/login.keychain-db
security create-keychain -p "$password" login.keychain
security unlock-keychain -p "$password" login.keychain
security login-keychain -s login.keychain
# With no flags, it stays unlocked however long it is idle.
security set-keychain-settings login.keychain

# `sysadminctl -autologin` fails over SSH, so its file is written here. It holds the password, padded
# with zeros to a multiple of 12 bytes, under a mask that is the same on every Mac.
mask=(125 137 82 35 210 188 221 234 163 185 31)
sudo install -o root -g wheel -m 600 /dev/null /etc/kcpassword
for ((at = 0; at < (${#password} / 12 + 1) * 12; at++)); do
    byte=0
    if ((at < ${#password})); then byte=$(printf %d "'${password:at:1}"); fi
    printf %02x $((byte ^ mask[at % ${#mask[@]}]))
done | xxd -r -p | sudo tee /etc/kcpassword >/dev/null
sudo defaults write /Library/Preferences/com.apple.loginwindow autoLoginUser ec2-user

# `tarter install` sets these too, but they take effect only at a boot, and a node has just the one.
for medium in Ethernet WiFi; do
    sudo defaults write com.apple.network.local-network "Allowed${medium}LocalNetworkAddresses" \
        -array 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16
done
