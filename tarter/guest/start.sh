#!/bin/sh
# Says that the guest is up, serves requests on stdin until the JIT config comes, starts the runner
# and follows it. One connection does it all, because several in quick succession can crash
# `tart run`.
#
# Arguments: the runner's name, the two for supervise.sh, and the text of follow.pl, version.sh,
# install.sh, network.sh, prepare.sh and clock.sh.
set -eu
name=$1 linger=$2 hold=$3 follow=$4 version=$5 install=$6 network=$7 prepare=$8 clock=$9
folder=$HOME/.tartfleet/$name

echo "tartfleet ready"
while :; do
    # A config that was cut short has no newline, so the script ends here.
    read -r request argument rest
    case $request in
        ping) echo "tartfleet ready" ;;
        network) sh -c "$network" network "$argument" </dev/null ;;
        prepare) sh -c "$prepare" prepare "$argument" "$rest" </dev/null ;;
        clock) sh -c "$clock" clock "$argument" </dev/null ;;
        version) sh -c "$version" version "$argument" ;;
        install) sh -c "$install" install "$argument" ;;
        file)
            # `printf` is built in, so the contents are in no process's arguments.
            mkdir -p "$folder"
            (umask 077 && printf '%b' "$rest" >"$folder/$argument")
            chmod u+x "$folder/$argument"
            ;;
        bytes)
            # A shell cannot hold every byte, so these come in hexadecimal.
            mkdir -p "$folder"
            (umask 077 && printf '%s' "$rest" | perl -0777 -ne 'print pack "H*", $_' >"$folder/$argument")
            ;;
        smoke-test) sh "$folder/smoke-test.sh" "$folder" </dev/null ;;
        start) break ;;
        *) exit 1 ;;
    esac
done

ACTIONS_RUNNER_INPUT_JITCONFIG=$argument sh "$folder/detach.sh" "$name" "$linger" "$hold" </dev/null
exec perl -e "$follow" "$name" follow
