use Event::*;
use Reason::*;

use super::*;

#[derive(Clone)]
enum Happening {
    Hear(Event),
    Silence,
    Retire,
}
use Happening::*;

fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

fn greeting() -> Happening {
    Hear(Following { mark: String::new() })
}

/// Handed over at 0, with 1000 s for a job and a grace of 10 s.
fn watch(story: &[(u64, Happening)]) -> Watch {
    let [job, retire_grace] = [1000, 10].map(Duration::from_secs);
    let mut watch = Watch::new(Limits { job, retire_grace }, at(0), None, at(0));
    for (seconds, happening) in story {
        match happening.clone() {
            Hear(event) => watch.hear(event, at(*seconds)),
            Silence => watch.lose_contact(at(*seconds)),
            Retire => watch.retire(at(*seconds)),
        }
    }
    watch
}

fn after_listening(story: &[(u64, Happening)]) -> Watch {
    watch(&[&[(1, greeting()), (2, Hear(Listening))], story].concat())
}

#[test]
fn a_vm_is_stopped_at_its_deadline_and_no_sooner() {
    let job = |seconds| (seconds, Hear(JobStarted));
    for (why, watch, due, reason) in [
        ("a job's time runs from its start", after_listening(&[job(50)]), 1050, JobTimeout),
        ("a replay does not reset it", after_listening(&[job(50), job(70)]), 1050, JobTimeout),
        (
            "silence does not shorten it",
            after_listening(&[job(50), (60, Silence)]),
            1050,
            JobTimeout,
        ),
        ("nor does retirement", after_listening(&[(45, Retire), job(50)]), 1050, JobTimeout),
        ("nor a lost log", after_listening(&[job(50), (60, Hear(Absent))]), 1050, JobTimeout),
        ("an unheard guest may have had a job all along", watch(&[]), 1000, JobTimeout),
        ("even if it is retired", after_listening(&[(5, Retire), (6, Silence)]), 1000, JobTimeout),
        (
            "a blip is waited out",
            after_listening(&[(5000, Silence), (5005, Silence)]),
            5010,
            JobTimeout,
        ),
    ] {
        assert_eq!(watch.verdict(at(due - 1)), Verdict::WaitUntil(at(due)), "{why}");
        let verdict = watch.verdict(at(due));
        assert!(matches!(&verdict, Verdict::Stop(o) if o.reason == reason), "{why}: {verdict:?}");
    }
}

#[test]
fn only_a_pulse_after_the_grace_stops_a_retired_runner() {
    let pulse = |seconds| (seconds, Hear(Pulse));
    for (why, watch, stops) in [
        ("from the first order", after_listening(&[(20, Retire), (25, Retire), pulse(30)]), true),
        ("the stream may have stalled", after_listening(&[(20, Retire), pulse(29)]), false),
        ("from being heard", watch(&[(20, Retire), (500, greeting()), pulse(509)]), false),
        ("it is not retired", after_listening(&[pulse(900)]), false),
    ] {
        let want = if stops { Verdict::Stop(Unwanted.into()) } else { Verdict::Wait };
        assert_eq!(watch.verdict(at(900)), want, "{why}");
    }
}

#[test]
fn an_idle_runner_is_left_to_the_controller() {
    assert_eq!(after_listening(&[]).verdict(at(1_000_000)), Verdict::Wait);
    assert_eq!(watch(&[(1, greeting())]).verdict(at(1_000_000)), Verdict::Wait, "or a mute one");
}

#[test]
fn an_exit_is_judged_by_what_came_before_it() {
    let exit = |status| (9, Hear(Exited(Some(status))));
    let fatal = |line: &str| (5, Hear(Fatal(line.into())));
    let job = (3, Hear(JobStarted));
    for (why, watch, reason, evidence) in [
        ("a job ended", after_listening(&[job.clone(), exit(0)]), JobEnded, ""),
        ("a job cannot blame the node", after_listening(&[job, fatal("x"), exit(7)]), JobEnded, ""),
        ("no job came", after_listening(&[exit(0)]), ExitedIdle, ""),
        (
            "it was removed",
            after_listening(&[(4, Hear(Removed)), fatal("x"), exit(0)]),
            ExitedIdle,
            "",
        ),
        ("it was retired early", watch(&[(4, Retire), fatal("x"), exit(0)]), Unwanted, ""),
        (
            "0 hides a failure",
            after_listening(&[fatal("old"), fatal("bye"), exit(0)]),
            StartFailed,
            "old",
        ),
        (
            "an old release tells only in words that it is outdated",
            after_listening(&[fatal(&format!("Runner version v2.300.0 {OUTDATED}.")), exit(0)]),
            StartFailed,
            "GitHub refuses 2.300.0 as outdated",
        ),
        (
            "a later one has a status for it",
            watch(&[(1, Hear(Said("Current runner version: '2.334.0'".into()))), exit(7)]),
            StartFailed,
            "GitHub refuses 2.334.0 as outdated",
        ),
        ("it never listened", watch(&[exit(0)]), StartFailed, "gave up"),
        (
            "there is no runner",
            watch(&[(1, Hear(Said("no such file".into()))), exit(127)]),
            StartFailed,
            "127: no such file",
        ),
        ("the config was lost", watch(&[(1, Hear(Absent))]), StartFailed, "hand-over"),
    ] {
        let Verdict::Stop(outcome) = watch.verdict(at(9)) else { panic!("{why}: it goes on") };
        assert_eq!(outcome.reason, reason, "{why}");
        assert!(outcome.detail.contains(evidence), "{why}: {outcome}");
    }
}

#[test]
fn a_vm_that_goes_off_is_lost_unless_it_lingered_unwatched() {
    let (idle, busy) = (after_listening(&[]), after_listening(&[(3, Hear(JobStarted))]));
    let crash = format!("{SHUT_DOWN} due to error: internal error");
    for (watch, last_words, away, reason) in [
        (&busy, Some(SHUT_DOWN), true, JobEnded),
        (&idle, Some(SHUT_DOWN), true, ExitedIdle),
        (&busy, Some(SHUT_DOWN), false, VmLost),
        (&busy, Some(&crash), true, VmLost),
        (&idle, None, true, NodeLost),
        (&idle, None, false, VmLost),
    ] {
        let outcome = watch.power_off(last_words.map(Into::into), away);
        assert_eq!(outcome.reason, reason, "{last_words:?}, {away}");
    }
}
