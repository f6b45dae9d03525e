#!/bin/sh
# Starts supervise.sh so that it outlives this connection, and returns once that has made its claim.
#
# Arguments: those of supervise.sh.
set -u
folder=$HOME/.tartfleet/$1
sh=$(command -v sh)

# supervise.sh reads and deletes this. It holds the JIT config, which must stay out of the plist.
(umask 077 && export -p >"$folder/environment") || exit

# launchd limits the CPU and disk of the guest agent and all its children, unless the image marks
# the agent as Interactive. Only a launchd job of our own escapes that.
is_throttled() {
    [ "$(ps -o pri= -p $$ | tr -d ' ')" -lt 31 ] 2>/dev/null
}

start_by_launchd() {
    {
        echo '<?xml version="1.0" encoding="UTF-8"?><plist version="1.0"><dict>'
        echo "<key>Label</key><string>dev.tartfleet.$1</string>"
        echo '<key>ProcessType</key><string>Interactive</string>'
        echo '<key>RunAtLoad</key><true/><key>ProgramArguments</key><array>'
        printf '%s\n' "$sh" "$folder/supervise.sh" "$@" |
            sed 's/&/\&amp;/g; s/</\&lt;/g; s|.*|<string>&</string>|'
        echo '</array></dict></plist>'
    } >"$folder/runner.plist"
    launchctl bootstrap "gui/$(id -u)" "$folder/runner.plist" 2>&1 || return
    tries=1000
    until [ -L "$folder/claim" ]; do
        [ $((tries -= 1)) -gt 0 ] || { echo "its job did not start" && return 1; }
        sleep 0.01
    done
}

if [ ! -e "$folder/under-agent" ] && is_throttled; then
    complaint=$(start_by_launchd "$@") && exit
    printf 'tartfleet warning jobs are throttled, as launchd would not run the runner: %s\n' "$complaint"
fi

# macOS has no setsid program. `cat` ends once supervise.sh has made its claim and let go of its
# output. If launchd starts it after all, only one of the two gets the claim.
detach='exit if fork // die "fork: $!"; POSIX::setsid(); exec @ARGV or die "exec: $!"'
perl -MPOSIX -e "$detach" "$sh" "$folder/supervise.sh" "$@" 2>&1 | cat >&2
