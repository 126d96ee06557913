//! `why` on servers with planted problems. `cargo xtask bench why` runs the long form.

use crate::harness::*;

cases! {
    why_finds_each_problem_and_invents_none: HOST => timed,
}

/// A program, and the function that serves its requests.
type Server = (&'static str, &'static str);

const C: Server = ("planted-c", "handle_request");
const CPP: Server = ("planted-c++", "shop::Server::handle");
const RUST: Server = ("planted-rust", "server::respond");
const WEB: Server = ("planted-web", "main.showCart");
const GO: Server = ("planted-go", "main.serve");

/// Each right cause is its kind and a part of its path, if it has one; then perhaps its pattern, or `for`
/// and a function of the thread that it waits for.
const PROBLEMS: [(Server, &str, &[&str]); 37] = [
    (C, "deep", &["code, level6 > level7 > rebuild_index, only_when_slow"]),
    (C, "inlined", &["code, insert > rehash"]),
    (C, "more_calls", &["code, load_items > find_item"]),
    (C, "slower", &["code, decompress, slower"]),
    (C, "lock", &["lock, cache_get, for sort_entries"]),
    (C, "two", &["lock, cache_get, for sort_entries", "code, rebuild_index"]),
    (C, "reply", &["reply, query_backend, for compose_reply"]),
    (C, "disk", &["disk, flush_journal"]),
    (C, "faults", &["page_faults, grow_buffer"]),
    (C, "sleep", &["sleep, back_off"]),
    (C, "busy_sleep", &["sleep, back_off"]),
    (C, "timeout", &["timeout, await_ack"]),
    (C, "tail_call", &["code, handle_request > route > level2"]),
    (C, "decoys", &["code, rebuild_index"]),
    (C, "neighbour", &["neighbour, handle_request, for mine"]),
    (C, "connections", &["code, rebuild_index"]),
    (C, "pool", &["code, rebuild_index"]),
    (CPP, "virtual", &["code, shop::Auction::price, only_when_slow"]),
    (CPP, "more_calls", &["code, shop::Catalog::fetch_row"]),
    (CPP, "lock", &["lock, shop::Catalog::lookup, for shop::Catalog::reindex"]),
    (CPP, "future", &["thread, shop::await_signature, for shop::sign_receipt"]),
    (RUST, "dynamic", &["code, server::build_dictionary, only_when_slow"]),
    (RUST, "more_calls", &["code, server::validate_field"]),
    (RUST, "lock", &["lock, server::touch_session, for server::expire_sessions"]),
    (RUST, "sleep", &["sleep, server::retry_later"]),
    (GO, "rare", &["code, main.recompile, only_when_slow"]),
    (GO, "lock", &["lock, main.consult, for main.janitor"]),
    (GO, "channel", &["thread, main.askAuditor, for main.auditor"]),
    (GO, "gc", &["garbage_collection, main.reclaim"]),
    (WEB, "sleep", &["sleep, main.backOff"]),
    (WEB, "steady", &[]),
    (C, "steady_varied", &[]),
    (C, "steady_socket", &[]),
    (C, "steady_bystander", &[]),
    (CPP, "steady", &[]),
    (RUST, "steady", &[]),
    (GO, "steady", &[]),
];

const QUICK: [(Server, &str); 8] = [
    (C, "tail_call"),
    (C, "two"),
    (C, "reply"),
    (CPP, "more_calls"),
    (RUST, "lock"),
    (GO, "rare"),
    (WEB, "sleep"),
    (C, "steady_socket"),
];

fn is_described(cause: &Cause, description: &str) -> bool {
    let mut parts = description.split(", ");
    let has_detail = |detail: &str| match detail.strip_prefix("for ") {
        Some(name) => cause.waited_for.iter().any(|it| it.doing.has(name) || it.stack.has(name)),
        None => cause.pattern == detail,
    };
    parts.next() == Some(&cause.kind)
        && parts.next().map_or(cause.path.0.is_empty(), |path| cause.path.has(path))
        && parts.all(has_detail)
}

/// The planted causes must be there, and no other of the program's own with a fifth of the extra time. A
/// program without one must be steady, and have no cause of any kind.
fn is_right(answer: &Answer, planted: &[&str]) -> bool {
    if planted.is_empty() {
        return answer.verdict == "steady"
            && answer.causes.is_empty()
            && !answer.heaviest.is_empty();
    }
    let is_planted = |cause: &Cause| planted.iter().any(|text| is_described(cause, text));
    planted.iter().all(|text| answer.causes.iter().any(|cause| is_described(cause, text)))
        && answer.own_causes().into_iter().all(|cause| is_planted(cause) || cause.share < 0.2)
}

fn why_finds_each_problem_and_invents_none(machine: &Machine) {
    let is_long_form = std::env::var_os("DATOOL_ALL_PROBLEMS").is_some();
    let mut wrong = Vec::new();
    for is_named in [false, true].into_iter().filter(|is_named| is_long_form || !is_named) {
        let (mut times_s, mut found, mut steady) = (Vec::new(), 0, 0);
        for (server @ (program, function), problem, planted) in PROBLEMS {
            if !is_long_form && !QUICK.contains(&(server, problem)) {
                continue;
            }
            let function = if is_named { function } else { "" };
            // From the pid alone, `why` times this server's requests and sets no probe. Only a probe shows
            // where a goroutine sleeps, so the right cause then has no path.
            let has_no_path = (server, problem) == (WEB, "sleep") && !is_named;
            let planted = if has_no_path { &["sleep"] } else { planted };
            let start = std::time::Instant::now();
            let answer = Answer::of(&machine.json(&format!(
                "start {program} {problem}; datool why -p $PID {function} --format json"
            )));
            times_s.push(start.elapsed().as_secs_f64());
            let is_right = is_right(&answer, planted);
            found += usize::from(is_right && !planted.is_empty());
            steady += usize::from(is_right && answer.causes.is_empty());
            if !is_right {
                wrong.push(format!("{program} {problem} {function}: {answer:#?}"));
            }
        }
        if is_long_form {
            times_s.sort_by(f64::total_cmp);
            let sound = PROBLEMS.iter().filter(|(_, _, planted)| planted.is_empty()).count();
            println!(
                "\n`why` {}: {found} of {} problems found, {steady} of {sound} programs without one steady, median {:.1} s",
                if is_named { "with the function" } else { "from the pid alone" },
                PROBLEMS.len() - sound,
                times_s[times_s.len() / 2]
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
