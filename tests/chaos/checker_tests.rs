//! The checker on small histories whose verdict is known. Times are in milliseconds.

use std::time::Duration;

use crate::checker::{Checker, Rules, Violation};
use crate::excuse::Excuse;
use crate::history::Cause::{
    self, ClockStepped, Emptied, Evicted, RecordEvicted, RolledBack, TwoPrimaries,
};
use crate::history::Mode::{Permit, Read, Write};
use crate::history::{
    Absence, Completion, Count, Event, History, Mode, Removal, Sighting, Span, Time, Update,
};

const RULES: Rules = Rules {
    workers: 2,
    workers_with_grace: 2,
    grace: Duration::from_millis(50),
    locks: 1,
    shared_segments: 0,
    lease: Duration::from_millis(100),
    recovery: Duration::from_millis(500),
};

fn ms(millis: u64) -> Time {
    Time(millis * 1_000_000)
}

/// A hold of lock 0. Odd owners are on one worker, and even ones on the other.
fn hold(owner: u64, mode: Mode, fence: i64, from: u64, until: u64) -> Span {
    Span {
        id: owner * 10_000 + from,
        worker: owner as usize % 2,
        owner,
        fresh: true,
        lock: 0,
        mode,
        fence,
        share: None,
        confirmed: ms(from),
        from: ms(from),
        until: ms(until),
    }
}

fn span(owner: u64, mode: Mode, fence: i64, from: u64, until: u64) -> Event {
    Event::Span(hold(owner, mode, fence, from, until))
}

fn permit(owner: u64, weight: u32, limit: u32, from: u64, until: u64) -> Event {
    Event::Span(Span { share: Some((weight, limit)), ..hold(owner, Permit, 0, from, until) })
}

/// Takes the keys of `lock` from 100 to 200, so its holders have until 300 to find out.
fn removal_from(lock: usize, cause: Cause) -> Event {
    Event::Removal(Removal { locks: vec![lock], from: ms(100), until: ms(200), cause })
}

fn removal(cause: Cause) -> Event {
    removal_from(0, cause)
}

fn update(fence: i64, value: u64, at: u64) -> Event {
    Event::Update(Update { lock: 0, fence, value, at: ms(at) })
}

/// The worker of the odd owners is away for all of the removal and its grace.
fn absence() -> Event {
    Event::Absence(Absence { worker: 1, from: ms(90), until: ms(260) })
}

fn history(events: impl IntoIterator<Item = Event>) -> History {
    let mut history = History::default();
    events.into_iter().for_each(|event| history.add(event));
    history
}

/// The kinds of violation found, in order.
fn verdict(events: impl IntoIterator<Item = Event>) -> String {
    let checker = Checker { history: &history(events), rules: RULES };
    let kind = |violation: &Violation<'_>| match violation {
        Violation::Overlap(..) => "overlap",
        Violation::FenceOrder(..) => "order",
        Violation::FenceReused(..) => "reuse",
        Violation::LostUpdate(..) => "lost",
        Violation::Miscount(_) => "miscount",
        Violation::LimitExceeded(_) => "limit",
        Violation::FalseLeader(..) => "leader",
        Violation::JobRepeated(..) => "repeated",
        Violation::Stalled(..) => "stalled",
        Violation::Uncovered(_) => "uncovered",
        Violation::Broke(_) => "broke",
        Violation::Leftover(_) => "leftover",
        Violation::Orphan(..) => "orphan",
    };
    let kinds: Vec<_> = checker.violations().iter().map(kind).collect();
    kinds.join(" ")
}

#[test]
fn no_fault_excuses_a_miscount_or_a_refused_commit_that_ran() {
    let read = |count, commits| Event::Count(Count { count, commits, writer: 7, at: ms(210) });
    let refused = |writer| Event::CommitRefused { writer };
    assert_eq!(verdict([read(3, 3), refused(8)]), "");
    assert_eq!(verdict([read(3, 3), refused(7)]), "miscount");
    assert_eq!(verdict([removal(RolledBack), absence(), read(3, 4)]), "miscount");
}

#[test]
fn shared_reads_and_nested_holds_pass() {
    let history = [
        span(1, Write, 5, 0, 20),
        span(1, Write, 5, 5, 10),
        span(2, Read, 6, 21, 40),
        span(3, Read, 5, 25, 35),
        span(4, Write, 7, 41, 50),
    ];
    assert_eq!(verdict(history), "");
}

#[test]
fn a_writer_overlaps_nobody() {
    for (first, second) in [(Write, Write), (Write, Read), (Read, Write)] {
        let history = [span(2, second, 2, 9, 9), span(1, first, 1, 0, 10)];
        assert_eq!(verdict(history), "overlap");
    }
}

#[test]
fn a_short_reader_does_not_hide_a_long_one() {
    let readers = [span(1, Read, 1, 0, 50), span(2, Read, 1, 1, 2)];
    let writer = span(3, Write, 2, 40, 41);
    assert_eq!(verdict(readers.into_iter().chain([writer])), "overlap");
}

#[test]
fn a_killed_holders_span_lasts_its_lease_and_a_live_ones_does_not() {
    let (open, next) = (|| span(1, Write, 1, 0, 99), || span(2, Write, 2, 50, 60));
    assert_eq!(verdict([open(), next()]), "overlap");
    assert_eq!(verdict([open(), next(), span(1, Write, 1, 0, 40)]), "");
}

#[test]
fn a_removal_excuses_only_overlaps_within_it_and_one_lease_more() {
    let overlap = |from, until| {
        verdict([removal(Evicted), span(1, Write, 1, 0, 999), span(2, Write, 2, from, until)])
    };
    assert_eq!(overlap(100, 300), "");
    assert_eq!(overlap(99, 150), "overlap");
    assert_eq!(overlap(150, 301), "overlap");
}

#[test]
fn a_removal_excuses_neither_other_locks_nor_later_holds() {
    for cause in [Evicted, ClockStepped, Emptied, RolledBack, TwoPrimaries] {
        let overlap = |lock, first| {
            let holds = [span(1, Write, 1, first, 260), span(2, Write, 2, 250, 260)];
            verdict(holds.into_iter().chain([removal_from(lock, cause), absence()]))
        };
        assert_eq!(overlap(0, 200), "");
        assert_eq!(overlap(1, 200), "overlap");
        assert_eq!(overlap(0, 201), "overlap");
    }
}

#[test]
fn a_restart_or_a_failover_alone_excuses_nothing() {
    for cause in [Emptied, RolledBack, TwoPrimaries] {
        let after = |events: Vec<Event>| verdict(events.into_iter().chain([removal(cause)]));
        assert_eq!(after(vec![span(1, Write, 1, 0, 260), span(2, Write, 2, 250, 260)]), "overlap");
        assert_eq!(after(vec![permit(1, 2, 2, 0, 260), permit(2, 1, 2, 250, 260)]), "limit");
        assert_eq!(after(vec![span(1, Write, 9, 150, 151), span(2, Write, 1, 160, 161)]), "order");
        let done =
            Completion { worker: 1, lock: 0, fence: 1, from: ms(50), remembered_until: ms(900) };
        assert_eq!(after(vec![Event::Completion(done), span(2, Write, 2, 500, 501)]), "repeated");
    }
}

#[test]
fn an_absent_holder_is_excused_only_once_the_grace_is_over() {
    let overlap = |holder, from| {
        let holds = [span(holder, Write, 1, 0, 260), span(4, Write, 2, from, 260)];
        verdict(holds.into_iter().chain([removal(Emptied), absence()]))
    };
    assert_eq!(overlap(1, 150), "");
    assert_eq!(overlap(1, 149), "overlap");
}

#[test]
fn each_excuse_is_named() {
    let excuses = |cause, workers_with_grace, holder, absence: Option<Event>| {
        let events = [removal(cause), span(holder, Write, 1, 0, 260), span(4, Write, 2, 250, 260)];
        let history = &history(events.into_iter().chain(absence));
        Checker { history, rules: Rules { workers_with_grace, ..RULES } }.excused_overlaps()
    };
    assert_eq!(excuses(Evicted, 2, 1, None), [Excuse::Evicted]);
    assert_eq!(excuses(ClockStepped, 2, 1, None), [Excuse::ClockStepped]);
    assert_eq!(excuses(Emptied, 1, 1, None), [Excuse::NoGrace]);
    assert_eq!(excuses(Emptied, 1, 2, None), [], "the released worker had no part in it");
    assert_eq!(excuses(Emptied, 2, 1, Some(absence())), [Excuse::MissedGrace]);
    assert_eq!(excuses(Emptied, 2, 2, Some(absence())), [], "another worker was away");
}

#[test]
fn a_lingering_hold_gives_out_old_fences_only_if_it_was_removed() {
    let reused = |confirmed| {
        let guard = Span { confirmed: ms(confirmed), ..hold(2, Write, 1, 250, 251) };
        verdict([removal(Evicted), span(1, Write, 9, 210, 211), Event::Span(guard)])
    };
    assert_eq!(reused(90), "");
    assert_eq!(reused(220), "order");
}

#[test]
fn a_new_reader_has_an_old_fence_only_after_a_failover() {
    let read = |cause| {
        verdict([
            removal(cause),
            absence(),
            span(1, Write, 9, 150, 151),
            span(2, Read, 1, 250, 251),
        ])
    };
    assert_eq!(read(RolledBack), "");
    assert_eq!(read(Evicted), "order");
}

#[test]
fn permits_stay_within_the_largest_limit_among_them() {
    let third = |weight, limit, from| {
        verdict([
            permit(1, 2, 4, 0, 50),
            permit(2, 1, 4, 5, 20),
            permit(3, weight, limit, from, 60),
        ])
    };
    assert_eq!(third(1, 4, 10), "");
    assert_eq!(third(2, 4, 10), "limit");
    assert_eq!(third(2, 5, 10), "");
    assert_eq!(third(2, 4, 21), "");
    assert_eq!(verdict([permit(1, 1, 4, 0, 50), span(2, Write, 1, 10, 20)]), "overlap");
}

#[test]
fn only_removed_permits_go_uncounted() {
    let beside =
        |from| verdict([removal(Evicted), permit(1, 2, 2, from, 260), permit(2, 1, 2, 250, 260)]);
    assert_eq!(beside(50), "");
    assert_eq!(beside(210), "limit");
}

#[test]
fn a_reported_leader_won_that_term_and_was_not_yet_replaced() {
    let reported = |owner, term, asked| {
        let campaigns = [1, 2, 3].map(|owner| Event::Campaign { owner, from: ms(5) });
        let seen =
            Sighting { lock: 0, owner: Some(owner), term, asked: ms(asked), at: ms(asked + 1) };
        let leaders = [span(1, Write, 5, 10, 20), span(2, Write, 7, 30, 40)];
        verdict(campaigns.into_iter().chain(leaders).chain([Event::Sighting(seen)]))
    };
    assert_eq!(reported(1, 5, 15), "");
    assert_eq!(reported(3, 6, 25), "", "a winner that was killed at once");
    assert_eq!(reported(4, 6, 25), "leader", "no candidate");
    assert_eq!(reported(1, 5, 0), "leader", "before its campaign");
    assert_eq!(reported(2, 5, 15), "leader", "another's term");
    assert_eq!(reported(2, 7, 15), "leader", "still waiting");
    assert_eq!(reported(1, 5, 35), "leader", "replaced");
}

#[test]
fn a_job_is_not_due_while_its_completion_is_remembered() {
    let due = |completed, from, lock_struck| {
        let done = Completion {
            worker: 1,
            lock: 0,
            fence: 1,
            from: ms(completed),
            remembered_until: ms(900),
        };
        let attempts = [span(1, Write, 1, completed - 5, completed), span(2, Write, 2, from, from)];
        verdict(
            attempts
                .into_iter()
                .chain([Event::Completion(done), removal_from(lock_struck, Evicted)]),
        )
    };
    assert_eq!(due(50, 899, 1), "repeated");
    assert_eq!(due(50, 900, 1), "");
    assert_eq!(due(50, 500, 0), "", "the record was removed");
    assert_eq!(due(50, 90, 0), "repeated", "before the removal");
    assert_eq!(due(210, 250, 0), "repeated", "written after the removal");
}

#[test]
fn a_lost_record_excuses_a_repeated_job_but_no_overlap() {
    let next = |from| {
        let done =
            Completion { worker: 1, lock: 0, fence: 1, from: ms(50), remembered_until: ms(900) };
        let attempts = [span(1, Write, 1, 45, 150), span(2, Write, 2, from, 250)];
        verdict(attempts.into_iter().chain([Event::Completion(done), removal(RecordEvicted)]))
    };
    assert_eq!(next(160), "");
    assert_eq!(next(140), "overlap");
}

#[test]
fn fences_must_rise() {
    for (first, second, fence, expected) in [
        (Write, Write, 4, "order"),
        (Write, Write, 5, "order reuse"),
        (Write, Read, 4, "order"),
        (Read, Write, 5, "order"),
        (Write, Read, 5, ""),
        (Read, Read, 4, ""),
    ] {
        let history = [span(1, first, 5, 0, 1), span(2, second, fence, 2, 3)];
        assert_eq!(verdict(history), expected, "{first:?}, {second:?} {fence}");
    }
}

#[test]
fn fences_must_rise_across_a_removal_but_may_arrive_swapped_within_it() {
    let pair = |first, second| {
        verdict([
            removal(Evicted),
            span(1, Write, 9, first, first),
            span(2, Write, 1, second, second),
        ])
    };
    assert_eq!(pair(50, 150), "order");
    assert_eq!(pair(150, 350), "order");
    assert_eq!(pair(150, 160), "");
}

#[test]
fn only_two_primaries_excuse_a_shared_fence() {
    for (cause, expected) in [(RolledBack, "reuse lost"), (TwoPrimaries, "")] {
        let history = [
            removal(cause),
            absence(),
            span(2, Write, 5, 160, 170),
            span(1, Write, 5, 165, 175),
            update(5, 1, 169),
            update(5, 1, 174),
        ];
        assert_eq!(verdict(history), expected);
    }
}

#[test]
fn only_a_worker_with_no_grace_keeps_an_outranked_grant_after_two_primaries() {
    let mut history = History::default();
    history.spans = vec![
        hold(1, Write, 1024, 110, 111),
        hold(2, Write, 2048, 120, 121),
        hold(3, Write, 1025, 500, 501),
    ];
    let cause = TwoPrimaries;
    history.removals.push(Removal { locks: vec![0], from: ms(100), until: ms(130), cause });
    for (workers_with_grace, expected) in [(1, 0), (2, 1)] {
        let rules = Rules { workers_with_grace, ..RULES };
        let found = Checker { history: &history, rules }.violations();
        let misordered = found.iter().filter(|it| matches!(it, Violation::FenceOrder(..)));
        assert_eq!(misordered.count(), expected);
    }
}

#[test]
fn a_lost_update_is_found_even_in_a_removal() {
    let end = |value| Event::FinalValue { lock: 0, value };
    assert_eq!(verdict([update(1, 1, 0), update(2, 2, 1), end(2)]), "");
    assert_eq!(verdict([update(1, 1, 0), update(2, 2, 1), end(1)]), "lost");
    assert_eq!(verdict([removal(TwoPrimaries), update(1, 1, 150), update(2, 1, 151)]), "lost");
}

#[test]
fn every_worker_must_resume_in_time() {
    let resumed_at =
        |at| verdict([Event::Healed(ms(10)), span(1, Write, 1, 20, 21), span(2, Write, 2, at, at)]);
    assert_eq!(resumed_at(510), "");
    assert_eq!(resumed_at(511), "stalled");
}

#[test]
fn breakages_and_leftovers_fail_a_run() {
    let history = [Event::Broke("panic".into()), Event::Leftover("key".into())];
    assert_eq!(verdict(history), "broke leftover");
    assert_eq!(verdict([Event::Orphan { key: "key".into(), at: ms(0) }]), "orphan");
}

#[test]
fn shared_segments_must_all_have_a_worker_at_once_after_a_healing() {
    let is_covered = |spans: &[(usize, u64, u64)]| {
        let work = |&(segment, from, until)| {
            let lock = crate::locks::SHARED.start + segment;
            Event::Span(Span { lock, ..hold(segment as u64, Write, from as i64, from, until) })
        };
        let history = &history(spans.iter().map(work).chain([Event::Healed(ms(100))]));
        let found = Checker { history, rules: Rules { shared_segments: 2, ..RULES } }.violations();
        !found.iter().any(|it| matches!(it, Violation::Uncovered(_)))
    };
    assert!(is_covered(&[(0, 0, 200), (1, 50, 150)]));
    assert!(is_covered(&[(0, 0, 700), (1, 590, 650)]));
    assert!(!is_covered(&[(0, 0, 700), (1, 610, 650)]), "too late");
    assert!(!is_covered(&[(0, 0, 700), (1, 0, 90)]), "only before the healing");
    assert!(!is_covered(&[(0, 0, 200), (1, 300, 400)]), "one after the other");
}
