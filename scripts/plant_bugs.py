#!/usr/bin/env python3
"""Shows that the simulation can fail: plants bugs, and runs CI's seeds against each in turn.

All the bugs go into one copy of the source under target/, each behind a switch, so one build
serves them all. Arguments name the bugs to try. It fails if a bug is missed. With --check,
it only makes sure that each bug still fits the source.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "planted"
CARGO_TEST = ["cargo", "test", "--workspace", "--all-features", "--lib"]


class Bug(NamedTuple):
    """Replaces `old` with `new`, in which BUG is true while this bug is switched on."""

    name: str
    path: str
    old: str
    new: str


BUGS = [
    Bug(
        "lease-counted-from-reply",
        "src/state/answers.rs",
        "&acquire.spec.options, request.sent,",
        "&acquire.spec.options, if BUG { cx.now } else { request.sent },",
    ),
    Bug(
        "renewal-counted-from-reply",
        "src/state/answers.rs",
        "prolonged(request.sent,",
        "prolonged(if BUG { cx.now } else { request.sent },",
    ),
    Bug(
        "no-margin-for-clock-rate",
        "src/state/lease.rs",
        "(lease - lease / 100)",
        "(if BUG { lease } else { lease - lease / 100 })",
    ),
    Bug(
        "old-hand-over-trusted",
        "src/state/acquire.rs",
        "let asked = self.newest(request)?",
        "let asked = (if BUG { self.sent } else { self.newest(request) })?",
    ),
    Bug(
        "recall-ignored",
        "src/state/answers.rs",
        "(News::Recalled, None) =>",
        "(News::Recalled, None) if !BUG =>",
    ),
    Bug(
        "fence-reused-in-turn",
        "src/state/hold.rs",
        "+= u16::from(mode == Mode::Write)",
        "+= u16::from(mode == Mode::Write && !BUG)",
    ),
    Bug(
        "short-wait-called-outage",
        "src/state/wait_queue.rs",
        "after(wait.max(LEAST_FOR_SERVER))",
        "after(if BUG { wait } else { wait.max(LEAST_FOR_SERVER) })",
    ),
    Bug(
        "minority-taken-for-quorum",
        "src/backend/quorum/tally.rs",
        "servers / 2 + 1",
        "servers / 2 + usize::from(!BUG)",
    ),
    Bug(
        "release-without-token-check",
        "lua/release_fast.lua",
        "string.sub(values[i], token_at) == argv[i]",
        "(BUG or string.sub(values[i], token_at) == argv[i])",
    ),
    Bug(
        "renewal-without-token-check",
        "lua/renew.lua",
        "holds(hold, token, grant_fence)",
        "(BUG or holds(hold, token, grant_fence))",
    ),
    Bug(
        "fence-not-written-back",
        "lua/raise_fence.lua",
        "call('SET', counter, agreed)",
        "if not BUG then call('SET', counter, agreed) end",
    ),
    Bug(
        "fence-from-clock-alone",
        "lua/lib/fence.lua",
        "if last and last >= fence",
        "if not BUG and last and last >= fence",
    ),
    Bug(
        "release-without-hand-over",
        "lua/lib/leave.lua",
        "if marked or not held",
        "if marked and not BUG or not held",
    ),
    Bug(
        "key-ends-with-first-reader",
        "lua/lib/hold.lua",
        "shares, -1, -1, 'WITHSCORES'",
        "shares, BUG and 0 or -1, -1, 'WITHSCORES'",
    ),
    Bug(
        "upgrade-beside-reader",
        "lua/convert.lua",
        "':readers') > 1",
        "':readers') > (BUG and 2 or 1)",
    ),
    Bug(
        "permit-weight-ignored",
        "lua/lib/grant.lua",
        "hold.weight + weight <= limit",
        "hold.weight + (BUG and 1 or weight) <= limit",
    ),
    Bug(
        "record-not-kept",
        "lua/lib/record.lua",
        "'PX', digits(life)",
        "'PX', digits(BUG and 1 or life)",
    ),
    Bug(
        "reader-passes-waiting-writer",
        "lua/acquire.lua",
        "and not (hold and hold.marked) then",
        "and (BUG or not (hold and hold.marked)) then",
    ),
    Bug(
        "last-in-queue-served-first",
        "lua/lib/queue.lua",
        "call('ZRANGE', queue, 0, 0)[1]",
        "call('ZRANGE', queue, BUG and -1 or 0, BUG and -1 or 0)[1]",
    ),
    Bug(
        "place-lost-at-refresh",
        "lua/lib/queue.lua",
        "if place == 0 then",
        "if BUG then place = 0 call('ZREM', queue, token) end if place == 0 then",
    ),
    Bug(
        "readers-handed-over-singly",
        "lua/lib/grant.lua",
        "while not hold or hold.mode == share_mode do",
        "while not hold or hold.mode == share_mode and not (BUG and granted[1]) do",
    ),
    Bug(
        "readers-admitted-singly",
        "src/state/wait_queue.rs",
        "let joins = ",
        "let joins = !BUG && ",
    ),
    Bug(
        "reader-passes-earlier-task",
        "src/state/wait_queue.rs",
        "self.iter().take_while(move |waiter| Some(waiter.spec.hold.mode) == mode)",
        "self.iter().take_while(move |it| BUG && mode == Some(Mode::Read)"
        " || Some(it.spec.hold.mode) == mode)",
    ),
    Bug(
        "turn-never-ends",
        "src/state/hold.rs",
        "let is_in_turn = ",
        "let is_in_turn = BUG || ",
    ),
    Bug(
        "latecomer-joins-long-turn",
        "src/state/turn.rs",
        "if rank < self.first_late_rank",
        "if BUG || rank < self.first_late_rank",
    ),
    Bug(
        "hurry-ignored",
        "src/state/turn.rs",
        "None if demand == Demand::Hurried",
        "None if !BUG && demand == Demand::Hurried",
    ),
    Bug(
        "cancelled-wait-stays-queued",
        "src/state/acquires.rs",
        "if acquire.may_be_on_server()",
        "if !BUG && acquire.may_be_on_server()",
    ),
    Bug(
        "busy-at-limit-called-outage",
        "src/state/timeout.rs",
        "true if was_busy",
        "true if !BUG && was_busy",
    ),
    Bug(
        "late-grant-not-undone",
        "src/backend/quorum/vote.rs",
        "took_effect(it)",
        "!BUG && took_effect(it)",
    ),
    Bug(
        "late-resume-not-undone",
        "src/protocol/request.rs",
        "purpose: Transfer::Resume, .. } => Some(token)",
        "purpose: Transfer::Resume, .. } if !BUG || self.kind() != Kind::Transfer => Some(token)",
    ),
    Bug(
        "record-not-read-again",
        "src/once.rs",
        "left()).await?;\n            if record.is_some_and(",
        "left()).await?;\n            if !BUG && record.is_some_and(",
    ),
    Bug(
        "later-lock-held-through-wait",
        "src/multi.rs",
        "members[busy..].fill_with(|| None);",
        "if !BUG { members[busy..].fill_with(|| None); }",
    ),
    Bug(
        "reclaim-after-grace",
        "lua/lib/recovery.lua",
        "return grace_left() and (grace_length",
        "return (grace_left() or BUG) and (grace_length",
    ),
    Bug(
        "reclaim-past-later-grant",
        "lua/lib/recovery.lua",
        "(last_grant() <= tonumber(confirmed)",
        "(BUG or last_grant() <= tonumber(confirmed)",
    ),
    Bug(
        "hand-over-in-grace",
        "lua/lib/grant.lua",
        "elseif grace_left() then",
        "elseif not BUG and grace_left() then",
    ),
    Bug(
        "free-lock-granted-in-grace",
        "lua/acquire_fast.lua",
        "if is_open and stored[1]",
        "if (is_open or BUG) and stored[1]",
    ),
    Bug(
        "restart-begins-no-grace",
        "lua/look.lua",
        "local is_other_run = ",
        "local is_other_run = not BUG and ",
    ),
    Bug(
        "record-lacks-identity",
        "lua/lib/grace.lua",
        "local run, history = identify()",
        "local run, history = identify() if BUG then run, history = '', '' end",
    ),
    Bug(
        "clock-step-begins-no-grace",
        "src/backend/grace_watch.rs",
        "if stake >= Stake::Holds &&",
        "if !BUG && stake >= Stake::Holds &&",
    ),
    Bug(
        "reclaim-awaits-renewal",
        "src/state/recovery.rs",
        "find(|hold| !hold.holders.is_empty())",
        "find(|hold| !BUG && !hold.holders.is_empty())",
    ),
    Bug(
        "renewal-gives-up-in-grace",
        "src/state/answers.rs",
        "&& cx.config.reclaims",
        "&& cx.config.reclaims && !BUG",
    ),
    Bug(
        "completion-not-repeated",
        "src/state/recent.rs",
        "Op::Complete { .. } => {",
        "Op::Complete { .. } if !BUG => {",
    ),
    Bug(
        "old-server-trusted",
        "src/state/context.rs",
        "Some(sent) < self.recovery.changed_at",
        "!BUG && Some(sent) < self.recovery.changed_at",
    ),
    Bug(
        "commands-without-hold",
        "lua/execute.lua",
        "if not (hold and hold.mode == 'w'",
        "if not BUG and not (hold and hold.mode == 'w'",
    ),
    Bug(
        "commands-repeated",
        "src/state/writes.rs",
        "Err(Failure { error, may_have_run: false }) if error.is_worth_repeating()",
        "Err(Failure { error, may_have_run }) if (BUG || !may_have_run) && error.is_unavailable()",
    ),
]


def read_with(path: Path, old: str) -> str:
    text = path.read_text()
    if text.count(old) != 1:
        sys.exit(f"plant_bugs: {path} must have `{old}` exactly once. Update this script.")
    return text


def replace(path: str, old: str, new: str) -> None:
    (COPY / path).write_text(read_with(COPY / path, old).replace(old, new))


def build() -> Path:
    """Builds the simulation with every bug in it, and returns the program."""
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".*"))
    for bug in BUGS:
        planted = "PLANTED" if bug.path.endswith(".lua") else "*crate::PLANTED"
        replace(bug.path, bug.old, bug.new.replace("BUG", f'({planted} == "{bug.name}")'))
    replace(
        "src/backend/scripted/interpreter.rs",
        "lua.load(source)",
        'lua.load(source.replace("PLANTED", &format!("{:?}", *crate::PLANTED)))',
    )
    with (COPY / "src/lib.rs").open("a") as root_file:
        root_file.write(
            "static PLANTED: std::sync::LazyLock<String> ="
            ' std::sync::LazyLock::new(|| std::env::var("PLANTED").unwrap());'
        )
    # Under another name, the library does not take the place of the real one in target/.
    with (COPY / "Cargo.toml").open("a") as manifest:
        manifest.write('\n[lib]\nname = "planted"\n')

    command = [*CARGO_TEST, "--no-run", "--target-dir", str(ROOT / "target")]
    result = subprocess.run(command, cwd=COPY, capture_output=True, text=True, check=False)
    program = re.search(r"Executable .* \((.*planted-.*)\)", result.stderr)
    if not program:
        sys.exit(result.stderr)
    return COPY / program[1]


def run(program: Path, *arguments: str, **settings: str) -> subprocess.CompletedProcess[str]:
    command = [str(program), "--include-ignored", "--nocapture", *arguments]
    environment = {**os.environ, "RUST_BACKTRACE": "0", **settings}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def first_failure(program: Path, bug_name: str) -> str | None:
    """Runs CI's seeds until one fails, and says which and why."""
    result = run(program, "fixed_seeds", PLANTED=bug_name)
    if result.returncode == 0:
        return None
    seed = re.search(r"seed (\d+) failed", result.stderr)
    cause = re.search(r"panicked at .*\n([^:\n]*)", result.stderr)
    if not (seed and cause):
        sys.exit(f"plant_bugs: no invariant was broken, but the run failed:\n{result.stderr}")
    if run(program, "traced_run", PLANTED="none", SIMULATION_SEED=seed[1]).returncode != 0:
        sys.exit(f"plant_bugs: seed {seed[1]} fails with no bug planted")
    return f"seed {seed[1]}, {cause[1]}"


def main() -> int:
    if sys.argv[1:] == ["--check"]:
        for bug in BUGS:
            read_with(ROOT / bug.path, bug.old)
        return 0
    known = [bug.name for bug in BUGS]
    names = sys.argv[1:] or known
    if not set(names) <= set(known):
        sys.exit(f"usage: plant_bugs.py [--check | BUG…], where the bugs are {', '.join(known)}")
    program = build()
    missed = 0
    for name in names:
        start = time.monotonic()
        failure = first_failure(program, name)
        missed += failure is None
        print(f"{name:30} {time.monotonic() - start:5.1f} s  {failure or 'MISSED'}", flush=True)
    print(f"{len(names) - missed} of {len(names)} bugs were caught")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
