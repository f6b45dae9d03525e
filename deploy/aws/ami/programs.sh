#!/bin/bash
# Installs Tart, tarter and what the first boot needs, and pulls $IMAGES. Runs as ec2-user.
set -euo pipefail
export PATH=/opt/homebrew/bin:/usr/local/bin:$PATH

# Homebrew trusts only the formulas that are named, and Tart needs Softnet.
brew install openai/tools/softnet openai/tools/tart
tart --version

# The stack's user data sends its log with these two.
command -v aws || brew install awscli
command -v jq || brew install jq

# The helper logs in with the instance's role, so the AMI holds no login.
brew install docker-credential-helper-ecr
mkdir -p ~/.docker
echo '{"credHelpers": {"[0-9]+[.]dkr[.]ecr[.][a-z0-9-]+[.]amazonaws[.]com": "ecr-login"}}' >~/.docker/config.json

sudo mkdir -p /usr/local/bin
sudo install -o root -g wheel -m 755 /tmp/tarter /usr/local/bin/tarter
tarter --version

for image in ${IMAGES:-}; do
    # Or else Tart would make room for one image by deleting another.
    TART_NO_AUTO_PRUNE=1 tart pull "$image"
    # This downloads nothing. It makes Tart keep the image even if its tag is pulled after a move.
    TART_NO_AUTO_PRUNE=1 tart pull "$(tart fqn "$image")"
done
