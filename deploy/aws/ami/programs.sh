#!/bin/bash
# Installs Tart and tarter, and pulls $IMAGES. Runs as ec2-user.
set -euo pipefail
export PATH=/opt/homebrew/bin:/usr/local/bin:$PATH

# Homebrew trusts only the formulas that are named, and Tart needs Softnet.
brew install openai/tools/softnet openai/tools/tart
tart --version

sudo mkdir -p /usr/local/bin
sudo install -o root -g wheel -m 755 /tmp/tarter /usr/local/bin/tarter
tarter --version

for image in ${IMAGES:-}; do
    # Or else Tart would make room for one image by deleting another.
    TART_NO_AUTO_PRUNE=1 tart pull "$image"
    # This downloads nothing. It makes Tart keep the image even if its tag is pulled after a move.
    TART_NO_AUTO_PRUNE=1 tart pull "$(tart fqn "$image")"
done
