#!/bin/sh
# Replaces the image's runner program with the .tar.gz on stdin, or else leaves it as it was.
#
# Argument: the archive's length. Exactly that much is read, as the JIT config comes after it.
set -u
runner=$HOME/actions-runner
work=$HOME/.tartfleet/install.$$

unpack() {
    mkdir -p "$work/new" && tar -xzf - -C "$work/new" || return
    [ -x "$work/new/run.sh" ] || { echo "the archive has no run.sh" && return 1; }
    old=$work/old
    [ ! -L "$runner" ] || old=$(cd -P "$runner" && pwd) || old=$work/old
    # Deleting thousands of files would only delay the job. They go with the VM.
    if [ -e "$runner" ] || [ -L "$runner" ]; then
        mv "$runner" "$work/old" || return
    fi
    mv "$work/new" "$runner" || { mv "$work/old" "$runner"; return 1; }
    # What is no part of a release is the image's, such as its .env and a tool cache in _work.
    find "$old" -mindepth 1 -maxdepth 1 | while read -r entry; do
        if [ "${entry##*/}" = .env ] || [ ! -e "$runner/${entry##*/}" ]; then
            mv -f "$entry" "$runner/"
        fi
    done
    return 0
}

# Nothing is printed until all has been read, because until then the host is not listening.
head -c "$1" | {
    complaint=$(unpack 2>&1)
    code=$?
    cat >/dev/null
    if [ "$code" = 0 ]; then
        echo "tartfleet installed"
    else
        rm -rf "$work/new"
        printf 'tartfleet not installed: %s\n' "$complaint" | head -n 1
    fi
}
