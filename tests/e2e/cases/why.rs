//! The command `why`: its targets, its ends, and its recordings.

use super::{servers::*, targets::CGROUPS};
use crate::harness::*;

cases! {
    a_recording_gives_the_same_answer_and_its_advice_works: HOST => timed,
    a_plain_trace_gives_the_same_answer_in_every_format: HOST => timed,
    ctrl_c_and_a_time_limit_give_the_best_answer_so_far: HOST,
    a_launched_program_is_unharmed: HOST,
    a_wrong_function_or_a_debugger_is_refused: HOST,
    a_callee_is_counted_only_if_it_is_named: HOST => timed,
    the_first_line_says_what_the_probes_add: HOST,
    classic_uprobes_are_enough: &["5.10"] => timed,
    throttling_is_told_from_a_neighbour: &["6.12"] => timed,
    an_occasional_keys_in_redis_is_found: HOST => timed,
    a_saturated_redis_keeps_its_function: HOST => timed,
    a_saturated_redis_with_a_tail_is_never_steady: HOST => timed,
    the_child_of_redis_is_no_cause_of_its_parents_calls: HOST => timed,
    a_row_lock_in_postgresql_is_found_with_its_holder: HOST => timed,
    a_slow_file_in_nginx_is_found: HOST => timed,
    the_query_cache_of_mariadb_is_found: HOST => timed,
}

fn a_recording_gives_the_same_answer_and_its_advice_works(machine: &Machine) {
    let output = machine.stdout(
        r#"start planted-c lock; datool why -p $PID -o why.data >live; datool report why.data >later
        head -n $(wc -l <live) later | diff live - >&2
        advice=$(sed -n 's/^Check it: sudo //p' live); ${advice% -t *} -t 1 >checked; grep -q janitor checked
        cat live; echo ===; datool report why.data --format json"#,
    );
    let (text, json) = output.split_once("===").unwrap();
    let answer = Answer::of(&serde_json::from_str(json).unwrap());
    let lines = include_str!("../../programs/planted/server.c").lines();
    let line = 1 + lines.take_while(|line| !line.contains("the line that waits")).count();
    let source = format!("server.c:{line}");
    assert_eq!(answer.cause("lock", "cache_get").source.as_ref(), Some(&source));
    assert!(answer.overhead_percent <= 5.0, "{answer:#?}");
    for part in [
        "% of the extra time: waiting for a lock\n  in handle_request > cache_get",
        "(janitor), which was in janitor > evict_all > sort_entries",
        &source,
        &answer.command,
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

fn a_plain_trace_gives_the_same_answer_in_every_format(machine: &Machine) {
    let output = machine.stdout(
        "start planted-c lock; datool why -p $PID handle_request --format json; echo ===
         datool trace -q -p $PID -u handle_request --waits --sample 499 -t 4
         datool report --explain handle_request --format json; echo ===
         datool report --explain handle_request; echo ===
         datool report -o report.html; HOME=$PWD python3 $TOOLS/read_page.py report.html outline",
    );
    let [of_why, of_trace, text, page] = output.split("===").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let [of_why, of_trace, page] = [of_why, of_trace, page]
        .map(|json| serde_json::from_str::<serde_json::Value>(json).unwrap());
    let fields = |report: &serde_json::Value| {
        Vec::from_iter(report["why"].as_object().unwrap().keys().cloned())
    };
    assert_eq!(fields(&of_why), fields(&of_trace));
    let answers = [&of_why, &of_trace].map(Answer::of);
    let causes =
        answers.each_ref().map(|answer| answer.cause("lock", "handle_request > cache_get"));
    assert_eq!(causes[0].source, causes[1].source);
    assert!(causes[1].waited_for.as_ref().unwrap().doing.has("sort_entries"), "{:#?}", answers[1]);
    let title = format!("{:.0}% of the extra time: waiting for a lock", causes[1].share * 100.0);
    for words in [text, page["first_section"].as_str().unwrap()] {
        assert!(words.contains(&title) && words.contains("handle_request > cache_get"), "{words}");
    }
}

fn ctrl_c_and_a_time_limit_give_the_best_answer_so_far(machine: &Machine) {
    let idle = machine.json("start threads 1; datool why -p $PID -t 0.5 --format json");
    let answer = Answer::of(&idle);
    assert!(answer.verdict == "unsure" && answer.function.is_none(), "{answer:#?}");
    // So short a search proves nothing, and the advice is a whole one.
    assert!(
        answer.command.contains("datool why -p") && !answer.command.contains(" -t "),
        "{answer:#?}"
    );
    let interrupted = machine.json(
        "start threads 1; : >log; datool why -p $PID nap -t 1h --format json >report 2>log & TRACER=$!
         await is_tracing; kill -INT $TRACER; collect; datool doctor -p $PID >&2",
    );
    let answer = Answer::of(&interrupted);
    assert!(answer.verdict == "unsure" && answer.command.contains(" nap -t "), "{answer:#?}");
}

/// These throw, unwind or move their stacks, which a return probe would not survive.
fn a_launched_program_is_unharmed(machine: &Machine) {
    for program in ["throw", "goroutines", "fibers"] {
        let report = machine.json(&format!(
            "{program} >plain || echo $? >>plain
             datool why --format json --report report -- {program} >traced || echo $? >>traced
             cmp plain traced >&2; cat report"
        ));
        assert!(report["why"]["verdict"].is_string(), "{report}");
    }
    // Probes come and go here while exceptions fly.
    let output = machine.stdout(
        "start planted-c++ throw; datool why -p $PID -t 3 --format json; kill -0 $PID; datool doctor -p $PID >&2",
    );
    assert!(Answer::of(&serde_json::from_str(&output).unwrap()).function.is_some(), "{output}");
}

fn a_wrong_function_or_a_debugger_is_refused(machine: &Machine) {
    for (words, status, cause) in [
        ("handle_requets", 1, "handle_request"),
        ("'level*'", 2, "names several functions"),
        ("parse render", 2, "one function"),
    ] {
        machine.refuses(
            &format!("start planted-c steady; datool why -p $PID {words}"),
            status,
            cause,
        );
    }
    let debugged = "start planted-c steady; strace -qq -o /dev/null -p $PID & await grep -q '^TracerPid:.[1-9]' /proc/$PID/status";
    machine.refuses(&format!("{debugged}; datool why -p $PID"), 1, "is attached to process");
}

fn a_callee_is_counted_only_if_it_is_named(machine: &Machine) {
    for (flags, pattern, to_count) in [
        ("", "slower", "probe_bucket"),
        ("-u find_item --max-overhead 50%", "more_calls", "find_item"),
    ] {
        let answer = Answer::of(&machine.json(&format!(
            "start planted-c more_calls; datool why -p $PID handle_request {flags} --format json"
        )));
        assert_eq!(answer.cause("code", "load_items > find_item").pattern, pattern);
        assert!(answer.command.contains(&format!("-u handle_request,{to_count}")), "{answer:#?}");
    }
}

fn the_first_line_says_what_the_probes_add(machine: &Machine) {
    let text = machine.stdout("start mishaps; datool why -p $PID read_id -t 1");
    assert!(text.lines().next().unwrap().contains("the probes themselves add about"), "{text}");
}

/// An emulated kernel is so slow that stacks alone would use up the usual budget.
pub(super) const IN_A_GUEST: &str = "--sample 99 --waits=4ms --max-overhead 50% --format json";

fn classic_uprobes_are_enough(machine: &Machine) {
    let report = machine.json(&format!(
        "start planted-c lock; datool why -p $PID {IN_A_GUEST}; datool doctor -p $PID >&2; kill $PID"
    ));
    Answer::of(&report).cause("lock", "handle_request > cache_get");
}

/// datool shares the target's CPU, and so has it whenever the target is held back.
fn throttling_is_told_from_a_neighbour(machine: &Machine) {
    let report = machine.json(&format!(
        "{CGROUPS}; echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; limited=/sys/fs/cgroup/limited
         mkdir $limited; echo '30000 200000' >$limited/cpu.max
         start planted-c throttled; echo $PID >$limited/cgroup.procs; taskset -p 1 $PID >/dev/null
         taskset 1 datool why -p $PID handle_request {IN_A_GUEST}
         kill $PID; wait $PID || true; rmdir $limited"
    ));
    Answer::of(&report).cause("throttling", "handle_request");
}

/// Sets up a server and its clients, and asks with the server's pid alone.
fn answer_for(machine: &Machine, setup: &str) -> Answer {
    Answer::of(&machine.json(&format!("{setup}\ndatool why -p $SERVER --format json")))
}

fn an_occasional_keys_in_redis_is_found(machine: &Machine) {
    let setup = format!(
        "{REDIS}; redis-cli -s socket debug populate 200000 >/dev/null
         redis-cli -s socket -r -1 -i 0.001 get key:1 >/dev/null &
         redis-cli -s socket -r -1 -i 0.4 keys 'none*' >/dev/null &"
    );
    // Each `KEYS` holds up one `GET` for about as long as it runs, so either of the two may lead.
    let answer = answer_for(machine, &setup);
    let leading = Vec::from_iter(answer.own_causes().into_iter().take(2));
    let is_keys = |cause: &Cause| cause.kind == "code" && cause.path.has("keysCommand");
    let is_behind_keys = |cause: &Cause| {
        cause.kind == "queue"
            && cause.waited_for.as_ref().is_some_and(|busy| busy.doing.has("keysCommand"))
    };
    assert!(leading.iter().any(|cause| is_keys(cause)), "{answer:#?}");
    assert!(is_keys(leading[0]) || is_behind_keys(leading[0]), "{answer:#?}");
}

/// A saturated Redis serves hundreds of quick requests without a wait, which must not pass for a tight loop. They
/// come in batches here, so that the search needs a function.
fn a_saturated_redis_keeps_its_function(machine: &Machine) {
    let rounds = machine.stdout(&format!(
        r#"{REDIS}; redis-benchmark -s socket -q -l -t get -P 2 >/dev/null &
        datool why -v -p $SERVER -t 10 2>&1 | grep ': probe \['"#
    ));
    let has_it = |round: &&str| round.contains("readQueryFromClient");
    let mut from_its_first = rounds.lines().skip_while(|round| !has_it(round));
    assert!(from_its_first.next().is_some(), "{rounds}");
    // On a slow machine, the pause after that round can last until the end.
    assert!(from_its_first.next().is_none_or(|round| has_it(&round)), "{rounds}");
}

/// The probes can stay for only a small part of the time, and so may miss every `KEYS`.
fn a_saturated_redis_with_a_tail_is_never_steady(machine: &Machine) {
    let answer = Answer::of(&machine.json(&format!(
        "{REDIS}; redis-cli -s socket debug populate 200000 >/dev/null
         redis-benchmark -s socket -q -l -t get >/dev/null &
         redis-cli -s socket -r -1 -i 1 keys 'none*' >/dev/null &
         datool why -p $SERVER readQueryFromClient -t 6 --format json"
    )));
    assert!(answer.verdict != "steady" && answer.observed_percent < 80.0, "{answer:#?}");
}

/// The child writes and syncs the snapshot on a copy of the stack of the call that forked it.
fn the_child_of_redis_is_no_cause_of_its_parents_calls(machine: &Machine) {
    let answer = Answer::of(&machine.json(&format!(
        "{REDIS}; redis-cli -s socket debug populate 500000 >/dev/null
         redis-cli -s socket -r -1 -i 0.002 get key:1 >/dev/null &
         redis-cli -s socket -r -1 -i 0.5 bgsave >/dev/null 2>&1 &
         datool why -p $SERVER --tree readQueryFromClient --format json"
    )));
    assert!(answer.causes.iter().any(|cause| cause.path.has("bgsaveCommand")), "{answer:#?}");
    assert!(!answer.causes.iter().any(|cause| cause.path.has("rdbSave")), "{answer:#?}");
}

fn a_row_lock_in_postgresql_is_found_with_its_holder(machine: &Machine) {
    let setup = format!(
        "{POSTGRESQL}
         psql -qc 'create table t (n int); insert into t values (1)'
         echo 'update t set n = n + 1' >update; pgbench -n -f update -R 200 -T 100 >/dev/null 2>&1 &
         yes 'begin; update t set n = 0; select pg_sleep(0.05); commit; \\! sleep 0.4' | session holder 2>/dev/null &
         await test -s holder; cat holder"
    );
    let output = machine.stdout(&format!("{setup}\ndatool why -p $SERVER --format json"));
    let (holder, json) = output.split_once('\n').unwrap();
    let answer = Answer::of(&serde_json::from_str(json).unwrap());
    // The holder's own query is slow too, by about as much.
    let [lock, nap] =
        [("lock", "XactLockTableWait"), ("timeout", "pg_sleep")].map(|(kind, path)| {
            let found = answer.causes.iter().find(|it| it.kind == kind && it.path.has(path));
            found.unwrap_or_else(|| panic!("no {kind}: {answer:#?}"))
        });
    let waker = lock.waited_for.as_ref().unwrap();
    assert!(lock.share + nap.share > 0.8, "{answer:#?}");
    assert!(waker.pid.to_string() == holder && waker.doing.has("pg_sleep"), "{answer:#?}");
}

/// It is slow because it is large, and is compressed for each client.
fn a_slow_file_in_nginx_is_found(machine: &Machine) {
    let setup = format!(
        "echo small >fast; head -c 600000 /dev/urandom | base64 >slow
         {}; python3 $TOOLS/web.py browser socket &",
        nginx("root $PWD; gzip on; gzip_types *; gzip_http_version 1.0;")
    );
    answer_for(machine, &setup).cause("code", "deflate");
}

/// Every query needs the lock of the query cache. The test first fills the cache with 60,000 different queries, so that
/// `flush query cache`, which defragments it, holds that lock for milliseconds.
///
/// The load is light, so that waits for a CPU do not make a tail of their own. For the same reason Python paces the
/// clients: a shell would start a `sleep` process for each query.
fn the_query_cache_of_mariadb_is_found(machine: &Machine) {
    let setup = format!(
        "{MARIADB}
         seq 60000 | sed 's/.*/select n from t where n < &;/' | mariadb $client mysqlslap >/dev/null
         repeat() {{
             python3 -uc \"import time\nwhile True: print('$1'); time.sleep($2)\" 2>/dev/null |
                 mariadb $client mysqlslap >/dev/null 2>&1
         }}
         for reader in 1 2 3 4 5 6; do repeat 'select n from t;' 0.002 & done
         repeat 'flush query cache;' 0.1 &"
    );
    let answer = answer_for(machine, &setup);
    let holder = answer.cause("lock", "Query_cache::try_lock").waited_for.as_ref().unwrap();
    assert!(holder.doing.has("Query_cache::pack"), "{answer:#?}");
}
