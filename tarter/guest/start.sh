#!/bin/sh
# Says that the guest is up, serves requests on stdin until the JIT config comes, starts the runner
# and follows it. One connection does it all, because several in quick succession can crash
# `tart run`.
#
# Arguments: the runner's name, the two for supervise.sh, and the text of supervise.sh, follow.sh,
# version.sh, install.sh and network.sh.
set -eu
name=$1 linger=$2 hold=$3 supervise=$4 follow=$5 version=$6 install=$7 network=$8

echo "tartfleet ready"
while :; do
    # A config that was cut short has no newline, so the script ends here.
    read -r request argument
    case $request in
        ping) echo "tartfleet ready" ;;
        network) sh -c "$network" network </dev/null ;;
        version) sh -c "$version" version "$argument" ;;
        install) sh -c "$install" install "$argument" ;;
        file)
            # `printf` is built in, so the contents are in no process's arguments.
            mkdir -p "$HOME/.tartfleet/$name"
            file=$HOME/.tartfleet/$name/${argument%% *}
            (umask 077 && printf '%b' "${argument#* }" >"$file")
            chmod u+x "$file"
            ;;
        start) break ;;
        *) exit 1 ;;
    esac
done

# The runner needs a session of its own to outlive this connection, and macOS has no setsid program.
# `cat` ends once supervise.sh has made its claim and let go of its output.
detach='exit if fork // die "fork: $!"; POSIX::setsid(); exec @ARGV or die "exec: $!"'
ACTIONS_RUNNER_INPUT_JITCONFIG=$argument \
    perl -MPOSIX -e "$detach" sh -c "$supervise" supervise "$name" "$linger" "$hold" \
    </dev/null 2>&1 | cat >&2

exec sh -c "$follow" follow "$name"
