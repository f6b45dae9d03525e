//! Stories that a guest tells, second by second, and when and why its VM is stopped.

#![allow(clippy::panic)]

use std::{ops::Range, time::Duration};

use Happening::*;
use tartfleet_model::base::Time;
use tartfleet_model::runner::{FailureCause, Outcome, Reason::*};
use tartfleet_watch::{Presence::*, Sign::*, *};

#[derive(Clone)]
enum Happening {
    Hear(Sign),
    Break,
    Retire,
}

/// Each thing happens in every second of its range.
type RunnerLog = Vec<(Range<u64>, Happening)>;

const LIMITS: Limits =
    Limits { job: Duration::from_secs(1000), retire_grace: Duration::from_secs(10) };
const END: u64 = 2000;
const IDLE: Option<Processes> = Some(Processes::IDLE);
const BUSY: Option<Processes> = Some(Processes::BUSY);
const NONE: Option<Processes> = Some(Processes::NONE);
const ORPHAN: Option<Processes> = Some(Processes { runner: Gone, job: Live });
const FROZEN: Option<Processes> = Some(Processes { runner: Stopped, job: Stopped });

fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

fn once(second: u64, happening: Happening) -> (Range<u64>, Happening) {
    (second..second + 1, happening)
}

fn say(second: u64, sign: Sign) -> (Range<u64>, Happening) {
    once(second, Hear(sign))
}

fn shows(seconds: Range<u64>, processes: Option<Processes>) -> (Range<u64>, Happening) {
    (seconds, Hear(Pulse(processes)))
}

/// It listens at 2, and is idle until 50.
fn idle(rest: RunnerLog) -> RunnerLog {
    [vec![say(2, Listening), shows(1..50, IDLE)], rest].concat()
}

/// Its job starts at 50, and is live until 100.
fn busy(rest: RunnerLog) -> RunnerLog {
    idle([vec![say(50, JobStarted), shows(50..100, BUSY)], rest].concat())
}

fn play(watch: &mut Watch, log: &RunnerLog, until: u64) -> Option<(u64, Outcome)> {
    (0..until).find_map(|second| {
        for (_, happening) in log.iter().filter(|(when, _)| when.contains(&second)) {
            match happening.clone() {
                Hear(sign) => watch.observe(sign, at(second)),
                Break => watch.lose_contact(at(second)),
                Retire => watch.retire(at(second)),
            }
        }
        match watch.evaluate(at(second)) {
            Verdict::Stop(outcome) => Some((second, outcome)),
            Verdict::WaitUntil(due) if due > at(second) => None,
            Verdict::WaitUntil(_) => panic!("it would spin at {second}"),
        }
    })
}

fn stop(log: &RunnerLog) -> Option<(u64, Outcome)> {
    play(&mut Watch::new(LIMITS, at(0)), log, END)
}

#[test]
fn a_job_that_may_be_live_is_stopped_only_by_its_timeout() {
    let live = || shows(100..END, BUSY);
    for (why, rest) in [
        ("a replay does not reset it", vec![say(200, JobStarted), live()]),
        ("GitHub is not believed", vec![once(45, Retire), live()]),
        ("nor a missing file", vec![say(100, Absent), live()]),
        ("nor the log", vec![say(99, Sign::JobEnded { failed: true }), say(99, Exited(0)), live()]),
        ("a job outlives its listener", vec![say(100, Exited(0)), shows(100..END, ORPHAN)]),
        ("silence alone proves nothing", vec![once(100, Break)]),
        ("nor does a broken probe", vec![say(100, Absent), shows(100..END, None)]),
        ("even after an exit with no result", vec![say(100, Exited(0)), shows(100..END, None)]),
        ("a stopped job could go on", vec![shows(100..END, FROZEN)]),
        ("a moment's gap is no end", vec![shows(100..102, NONE), shows(102..END, BUSY)]),
    ] {
        assert_eq!(stop(&busy(rest)), Some((1050, JobTimeout.into())), "{why}");
    }
    let unlogged = idle(vec![once(45, Retire), say(50, Absent), shows(50..END, BUSY)]);
    assert_eq!(stop(&unlogged), Some((1050, JobTimeout.into())));
}

#[test]
fn an_idle_runner_is_left_to_the_controller() {
    assert_eq!(stop(&idle(vec![say(50, Absent), shows(50..END, IDLE)])), None);
    assert_eq!(stop(&vec![shows(1..END, IDLE)]), None, "or a mute one");
}

#[test]
fn a_vm_is_stopped_at_its_moment_and_for_its_reason() {
    use tartfleet_model::runner::Reason::JobEnded as Ended;
    let gone = || shows(100..END, NONE);
    let exit = |status| say(100, Exited(status));
    let fatal = |line: &str| say(5, Fatal(line.into()));
    let said = |line: &str| say(5, Said(line.into()));
    let retire = |second| once(second, Retire);
    let result = || say(99, Sign::JobEnded { failed: false });
    let killed = || say(100, Fatal("Exiting with unknown error code: 137".into()));
    let outdated = format!("Runner version v2.300.0 {OUTDATED}.");
    for (log, second, reason, evidence) in [
        (busy(vec![exit(0), gone()]), 100, Ended, ""),
        (busy(vec![exit(7), gone()]), 100, Ended, "status 7"),
        (busy(vec![gone()]), 103, Ended, "killed or vanished"),
        (busy(vec![exit(143), gone()]), 100, Ended, "was killed"),
        (
            busy(vec![killed(), exit(0), shows(100..200, ORPHAN), shows(200..END, NONE)]),
            200,
            Ended,
            "was killed",
        ),
        (busy(vec![result(), exit(0), shows(100..END, None)]), 100, Ended, ""),
        (busy(vec![retire(200), shows(100..END, FROZEN)]), 210, Ended, "hung or was stopped"),
        (busy(vec![retire(60), shows(100..END, IDLE)]), 110, Ended, "did not exit"),
        (busy(vec![retire(200)]), 539, VmLost, "could not be heard for 7m"),
        (busy(vec![retire(200), shows(100..END, None)]), 539, VmLost, "could not be heard"),
        (busy(vec![once(100, Break), retire(900)]), 910, VmLost, "could not be heard"),
        (idle(vec![retire(20), retire(25)]), 30, Unwanted, ""),
        (idle(vec![retire(45)]), 489, Unwanted, "could not be heard"),
        (idle(vec![retire(45), shows(300..END, IDLE)]), 300, Unwanted, ""),
        (vec![], 1000, JobTimeout, "could not be heard"),
        (idle(vec![shows(50..1500, IDLE), once(1500, Break)]), 1510, JobTimeout, "not be heard"),
        (idle(vec![exit(0), gone()]), 100, ExitedIdle, ""),
        (idle(vec![say(4, Removed), fatal("x"), exit(0), gone()]), 100, ExitedIdle, ""),
        (idle(vec![say(100, Absent), gone()]), 103, Ended, "vanished with its log"),
        (idle(vec![fatal("old"), fatal("bye"), exit(0), gone()]), 100, StartFailed, "old"),
        (idle(vec![fatal(&outdated), exit(0), gone()]), 100, StartFailed, "refuses 2.300.0"),
        (
            vec![said("Current runner version: '2.334.0'"), exit(7), gone()],
            100,
            StartFailed,
            "refuses 2.334.0",
        ),
        (vec![exit(0), gone()], 100, StartFailed, "gave up"),
        (vec![said("no such file"), exit(127), gone()], 100, StartFailed, "127: no such file"),
        (vec![say(100, Absent), gone()], 103, StartFailed, "hand-over"),
        (vec![retire(4), fatal("x"), exit(0), gone()], 100, Unwanted, "never listened: x"),
        (
            vec![said("retrying"), retire(60), shows(1..END, IDLE)],
            70,
            Unwanted,
            "never listened: retrying",
        ),
    ] {
        let Some((stopped, outcome)) = stop(&log) else { panic!("{evidence}: it goes on") };
        assert_eq!((stopped, outcome.reason), (second, reason), "{outcome}");
        assert!(outcome.detail.contains(evidence), "{outcome}");
        assert_eq!(outcome.detail.is_empty(), evidence.is_empty(), "{outcome}");
    }
}

#[test]
fn a_job_is_gone_only_while_the_guest_is_heard_to_show_none() {
    let log = busy(vec![shows(100..110, FROZEN), shows(110..120, BUSY), shows(120..130, IDLE)]);
    for (second, heard, gone) in [
        (0, false, false),
        (49, true, false),
        (101, true, false),
        (105, true, true),
        (110, true, false),
        (148, true, true),
        (149, false, false),
    ] {
        let mut watch = Watch::new(LIMITS, at(0));
        play(&mut watch, &log, second + 1);
        assert_eq!((watch.is_heard(), watch.is_job_gone()), (heard, gone), "at {second}");
    }
}

#[test]
fn a_guests_words_never_blame_its_node() {
    for (words, blame) in [
        ("Failed to create a session.", Some(FailureCause::Source)),
        ("there is no runner program in ~/actions-runner", Some(FailureCause::Image)),
        ("No space left on device", None),
    ] {
        let log = vec![say(1, Said(words.into())), say(1, Exited(1)), shows(1..2, NONE)];
        assert_eq!(stop(&log).map(|(_, outcome)| outcome.blame), Some(blame), "{words}");
    }
}

#[test]
fn a_vm_that_goes_off_is_lost_unless_it_lingered_unwatched() {
    let shut_down = "guest has stopped the virtual machine";
    let crash = format!("{shut_down} due to error: internal error");
    for (job_started, last_words, away, reason) in [
        (Some(at(3)), Some(shut_down), true, tartfleet_model::runner::Reason::JobEnded),
        (None, Some(shut_down), true, ExitedIdle),
        (Some(at(3)), Some(shut_down), false, VmLost),
        (Some(at(3)), Some(&crash), true, VmLost),
        (None, None, true, NodeLost),
        (None, None, false, VmLost),
    ] {
        let progress =
            Progress { handed_over: at(0), listened: true, job_started, unheard: Duration::ZERO };
        let mut watch = Watch::adopt(LIMITS, progress, at(5));
        if !away {
            watch.observe(Pulse(IDLE), at(6));
        }
        assert_eq!(watch.power_off(last_words).reason, reason, "{last_words:?}, {away}");
    }
}

#[test]
fn restarts_do_not_put_off_the_end_of_a_retired_guest_that_is_never_heard() {
    let mut watch = Watch::new(LIMITS, at(0));
    let stopped = (0..END).find(|&second| {
        if second % 130 == 129 {
            watch = Watch::adopt(LIMITS, watch.progress(), at(second));
        }
        watch.retire(at(second));
        matches!(watch.evaluate(at(second)), Verdict::Stop(_))
    });
    assert!(matches!(stopped, Some(420..=480)), "{stopped:?}");
}
