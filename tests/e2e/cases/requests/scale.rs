//! datool's counts under very many connections. `cargo xtask bench connections` opens more, and checks its memory too.

use super::{assert_counts, run};
use crate::harness::*;

cases! {
    idle_connections_take_flat_memory: HOST,
    new_connections_take_flat_memory: HOST,
}

/// `measure` prints the kB that datool has in memory.
const MEASURE: &str = "measure() { awk '/^VmRSS/ { print $2 }' /proc/$TRACER/status; }";

/// The last quarter of a run may take this much more memory than any moment before it.
const MAX_GROWTH_PERCENT: u64 = 10;

fn is_long_form() -> bool {
    std::env::var_os("DATOOL_CONNECTIONS").is_some()
}

/// How many connections each of ten steps opens.
fn step_size(in_long_form: u64) -> u64 {
    if is_long_form() { in_long_form } else { in_long_form / 20 }
}

/// The short form fills none of the bounded tables, so only the long one can be flat.
#[track_caller]
fn assert_flat(readings: &str) {
    let sizes_kb = Vec::from_iter(readings.lines().map(|line| line.parse::<u64>().unwrap()));
    println!("\nkB in memory: {sizes_kb:?}");
    let (first, second) = sizes_kb.split_at(sizes_kb.len() * 3 / 4);
    let [first_kb, second_kb] = [first, second].map(|part| *part.iter().max().unwrap());
    assert!(second_kb * 100 <= first_kb * (100 + MAX_GROWTH_PERCENT), "{sizes_kb:?}");
}

/// Ten servers and ten clients share the connections, to stay within a process's limit on open files.
fn idle_connections_take_flat_memory(machine: &Machine) {
    let each = step_size(10_000);
    let [readings, report] = run(
        machine,
        &format!(
            "{MEASURE}; ulimit -n 10100; TARGETS=
             for port in $(seq 8000 8009); do spawn_ready known_server loop 127.0.0.1:$port; TARGETS=\"$TARGETS $PID\"; done
             attach -p $TARGETS --requests --no-record; measure
             for port in $(seq 8000 8009); do
                 spawn_ready many_connections keep 127.0.0.1:$port {each} 5000; measure
             done
             next; finish"
        ),
    );
    if is_long_form() {
        assert_flat(&readings);
    }
    let addresses = Vec::from_iter((8000..8010).map(|port| format!("127.0.0.1:{port}")));
    let expected = Vec::from_iter(addresses.iter().map(|address| (address.as_str(), each)));
    assert_counts(&Report::parse(&report), &expected);
}

fn new_connections_take_flat_memory(machine: &Machine) {
    let each = step_size(20_000);
    let [readings, report] = run(
        machine,
        &format!(
            "{MEASURE}; spawn_ready known_server loop 127.0.0.1:8000
             attach -p $PID --requests --no-record; measure
             for round in $(seq 10); do many_connections close 127.0.0.1:8000 {each} 10000; measure; done
             next; finish"
        ),
    );
    if is_long_form() {
        assert_flat(&readings);
    }
    assert_counts(&Report::parse(&report), &[("127.0.0.1:8000", 10 * each)]);
}
