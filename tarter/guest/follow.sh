#!/bin/sh
# Prints the runner's log from its first line, and then as it grows.
#
# Arguments: the runner's name, and "collect" to stop at the log's end and add that of `_diag`.
set -eu
folder=$HOME/.tartfleet/$1

# Taking the claim keeps "absent" true, even if a hand-over is still on its way.
mkdir -p "$folder"
ln -s nobody "$folder/claim" 2>/dev/null || true
claim=$(readlink "$folder/claim")
if [ "$claim" = nobody ]; then
    echo "tartfleet absent"
    exit
fi

group=${claim%:*} mark=${claim#*:}
# The host learns from these what to keep out of its copy.
cat "$folder/secrets" 2>/dev/null || true
echo "tartfleet following $mark"
if [ "${2-}" = collect ]; then
    # Some guests stall when one command prints more than about 200 KB. So this prints the last
    # lines that fit in so many bytes, after the number of the runner's lines that it left out.
    # shellcheck disable=SC2016 # It is Perl.
    last_lines='my ($room, $mark) = @ARGV; my (@kept, $skipped);
        while (<STDIN>) {
            $_ = substr($_, 0, 4096) . "\n" if length > 4096;
            push @kept, $_;
            $room -= length;
            while ($room < 0) {
                $room += length($_ = shift @kept);
                $skipped++ if /\S/ && index($_, $mark) != 0;
            }
        }
        print "$mark skipped $skipped\n" if $skipped;
        print @kept'
    perl -e "$last_lines" 64000 "$mark" <"$folder/log" || true
    printf '\n%s diagnostics\n' "$mark"
    for program in Runner Worker; do
        # The names sort by time, so the last is the latest.
        for latest in "$HOME/actions-runner/_diag/$program"_*.log; do :; done
        [ -f "$latest" ] || continue
        printf '\n%s:\n' "${latest##*/}"
        tail -n 100 "$latest" | perl -e "$last_lines" 40000 "$mark"
    done
    echo
    exit
fi

# After a reboot, another program can have the runner's process id. A boot that is not known
# proves nothing.
has_rebooted() {
    before=$(cat "$folder/boot") && now=$(sysctl -n kern.bootsessionuuid) &&
        [ -n "$before" ] && [ -n "$now" ] && [ "$before" != "$now" ]
}

if kill -s 0 -- "-$group" 2>/dev/null && ! has_rebooted 2>/dev/null; then
    # Tart does not tell the host when a guest hangs up. The host notices that these stop coming.
    # shellcheck disable=SC2016 # It is Perl.
    perl -e 'while (getppid == $ARGV[0]) { sleep 1; print STDERR "\n" if ++$seconds % 5 == 0 }' $$ >/dev/null &
    exec tail -n +1 -f "$folder/log"
fi
# Nothing is left to mark the end.
cat "$folder/log"
printf '\n%s vanished\n' "$mark"
