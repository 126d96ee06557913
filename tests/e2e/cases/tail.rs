//! The slow calls, and the slow ranks.

use serde_json::{Value, json};

use crate::harness::*;

cases! {
    one_slow_call_in_a_hundred_is_found_and_explained: HOST,
    questions_about_nothing_are_refused: HOST,
    the_slow_mpi_rank_is_named: HOST,
    hosts_are_compared_too: HOST,
}

const RECORD: &str = "datool trace -q -u request,parse,commit -- outlier";

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value}"))
}

fn one_slow_call_in_a_hundred_is_found_and_explained(machine: &Machine) {
    let ask = "datool report --slowest 10 --function request --explain request --histogram request";
    let output = machine.stdout(&format!("{RECORD}; {ask}; echo ===; {ask} --format json"));
    let (text, report) = output.split_once("===").unwrap();
    let report: Value = serde_json::from_str(report).unwrap();

    let slowest = list(&report["slowest"]);
    // A busy machine may hold up another call for as long.
    let known: Vec<_> =
        slowest.iter().filter(|call| call["result"].as_u64().unwrap() % 100 == 42).collect();
    assert!(slowest.len() == 10 && known.len() >= 8, "{text}");
    assert!(slowest.is_sorted_by_key(|call| -call["duration_ns"].as_i64().unwrap()));
    let steps = list(&known[0]["timeline"]);
    assert_eq!(
        steps.iter().filter_map(|step| step["name"].as_str()).collect::<Vec<_>>(),
        ["parse", "commit"]
    );

    let cause = &report["explanations"][0]["causes"][0];
    assert_eq!((&cause["name"], &cause["state"]), (&json!("commit"), &json!("blocked")), "{text}");
    assert!((8..=10).contains(&cause["calls"].as_u64().unwrap()), "{text}");
    assert!(
        text.contains("ms blocked in commit, in ")
            && text.contains("  (blocked, woken by outlier/"),
        "{text}"
    );

    let buckets = list(&report["histograms"][0]["buckets"]);
    let calls_from = |ns| -> u64 {
        let above = buckets.iter().filter(|bucket| bucket["to_ns"].as_u64().unwrap() >= ns);
        above.map(|bucket| bucket["calls"].as_u64().unwrap()).sum()
    };
    assert!(calls_from(0) == 1000 && (10..20).contains(&calls_from(40_000_000)), "{text}");
}

fn questions_about_nothing_are_refused(machine: &Machine) {
    let record = "datool trace -q -- errors";
    machine.refuses(&format!("{record}; datool report --explain mkdri"), 1, "did you mean `mkdir`");
    machine.refuses(
        &format!("{record}; datool report --histogram exit_group"),
        1,
        "no call of `exit_group` is complete",
    );
    machine.refuses(
        &format!("{record}; datool report --slowest 1 --format csv"),
        2,
        "no place for --slowest",
    );
    machine.refuses(&format!("{record}; datool report --module ./app"), 1, "has no samples");
    machine.refuses(&format!("{record}; datool report --format bolt"), 1, "--sample HZ");
    machine.refuses("datool trace -o 'run-%r.data' -- errors", 2, "asks for a rank");
}

fn the_slow_mpi_rank_is_named(machine: &Machine) {
    let output = machine.stdout(
        "HOME=$PWD mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 --mca plm isolated \
            --mca btl self,vader --mca oob_tcp_if_include lo \
            datool trace -q -o 'run-%h-%r.data' -u compute,exchange,MPI_Barrier -- ranks
        ls run-$(uname -n)-0.data run-$(uname -n)-1.data >&2
        datool compare run-*.data; echo ===; datool compare --format json run-*.data",
    );
    let (text, comparison) = output.split_once("===").unwrap();
    let comparison: Value = serde_json::from_str(comparison).unwrap();
    let [straggler] = list(&comparison["stragglers"]) else { panic!("{text}") };
    assert_eq!((&straggler["rank"], &straggler["name"]), (&json!(1), &json!("compute")));
    assert!(
        straggler["ns"].as_u64() >= Some(1_200_000_000) && text.contains("×  rank 1 on "),
        "{text}"
    );
}

fn hosts_are_compared_too(machine: &Machine) {
    let comparison = machine.json(
        r#"for rank in 0 1 2 3; do
            host=$([ $rank -lt 2 ] && echo north || echo south)
            work=$([ $rank -lt 2 ] && echo true || echo sleep 0.4)
            SLURM_PROCID=$rank unshare --uts sh -c "echo $host >/proc/sys/kernel/hostname
                datool trace -q -o '%h-%r-100%%' -- $work"
        done
        datool compare --format json north-0-100% north-1-100% south-2-100% south-3-100%"#,
    );
    let asleep =
        list(&comparison["stragglers"]).iter().filter(|slow| slow["name"] == "clock_nanosleep");
    let mut named: Vec<_> =
        asleep.map(|slow| (slow["host"].as_str().unwrap(), slow["rank"].as_u64())).collect();
    named.sort_unstable();
    assert_eq!(named, [("south", None), ("south", Some(2)), ("south", Some(3))]);
}
