# Each pool's before_job. A job's repository says what it does to its guest. It signals only its own
# process group, or what the guest's own `ps` lists.
pids() { ps -axww -o pid= -o args= | P=$1 awk '$0 ~ ENVIRON["P"] {print $1}'; }

# This fails every job on a Mac whose guests have no sudo.
sudo -n true
cd ~/.tartfleet/"$RUNNER_NAME"
case ${GITHUB_REPOSITORY#*/} in
    tidies-home) rm -rf ~/.tartfleet ~/* ;;
    floods-log) : >log && perl -e 'print "x\n" x 1e6' >>log ;;
    kills-follower) kill -s KILL $(pids ' follow$') ;;
    kills-supervisor) kill -s KILL $(pids 'supervise.sh tf-') ;;
    stops-supervisor) kill -s STOP $(pids 'supervise.sh tf-') ;;
    signals-group) trap 'kill 0' EXIT ;;
    kills-group) kill -s KILL 0 ;;
    kills-listener) kill -s KILL $(pids 'Runner.Listener run$') ;;
    reboots) sudo reboot && sleep 60 ;;
esac
