//! The HTML report in Chromium, with real clicks and keys. `tests/tools/read_page.py` has the readers.

use serde_json::{Value, json};

use super::THREADS;
use crate::harness::*;

cases! {
    it_works_by_mouse: HOST,
    it_works_by_keyboard_alone: HOST,
    it_is_legible_on_a_phone: HOST,
    it_leads_with_the_answer_of_why: HOST,
    it_has_one_answer_on_its_first_screen: HOST,
    it_has_the_waits_and_no_empty_section: HOST,
    its_flame_graph_hides_idle_time_and_stays_in_place: HOST,
    its_time_axis_has_ticks_and_a_focus_ring_in_the_dark: HOST,
    long_tables_fill_as_they_are_scrolled: HOST,
}

/// What a reader sees in the `report.html` that the script makes.
pub(super) fn read(machine: &Machine, script: &str, reader: &str) -> Value {
    machine.json(&format!("{script}\n{}", reading(reader)))
}

/// The command that prints what a reader sees in `report.html`.
pub(super) fn reading(reader: &str) -> String {
    format!("HOME=$PWD python3 $TOOLS/read_page.py report.html {reader}")
}

fn of_threads() -> String {
    format!("datool trace {THREADS} --report report.html -- threads >/dev/null || [ $? = 7 ]")
}

/// A trace of Redis, with samples, in which `KEYS` is the slow command.
const OF_REDIS: &str = "datool report $TOOLS/../../examples/why-redis.data -o report.html";

fn it_works_by_mouse(machine: &Machine) {
    let expected = json!({
        "heaviest": "round_trip",
        "by_name": ["check", "descend", "nap", "round_trip"],
        "titles": ["Latency of check", "Slowest calls of check"],
        "own_slowest": ["check", "check", "check", "check", "check"],
        "all_slowest": 25,
        "failed": "12?",
        "tree_rows": [7, 4],
        "zoom": ["Reset zoom Zoomed to worker-* > round_trip > descend.", ""],
        "filtered": [["round_trip"], ["nap"], "No function matches."],
        "filter_agrees_with_its_box": true,
        "threads": 5,
    });
    assert_eq!(read(machine, &of_threads(), "mouse"), expected);
}

fn it_works_by_keyboard_alone(machine: &Machine) {
    let expected = json!({
        "rows_that_are_stops": {"functions": 1, "slowest": 1, "tree": 1, "threads": 1},
        "frames_that_are_stops": {"slowest": 1, "flames": 1},
        "hidden_stops": [],
        "chosen": "Latency of descend",
        "zoom": ["Reset zoom Zoomed to worker-* > round_trip.", ""],
        "folding": [["true", 7], ["false", 1], ["true", 7]],
    });
    assert_eq!(read(machine, &of_threads(), "keyboard"), expected);
}

fn it_is_legible_on_a_phone(machine: &Machine) {
    let expected = json!({
        "width_px": [390, 390], "smallest_text_px": 11, "overlapping_labels": 0, "names_out_of_sight": 0,
    });
    let deep = "datool trace -u direct --report report.html -- deep >/dev/null";
    for script in [OF_REDIS, deep] {
        assert_eq!(read(machine, script, "phone"), expected, "{script}");
    }
}

fn it_leads_with_the_answer_of_why(machine: &Machine) {
    let seen = read(machine, OF_REDIS, "answer");
    for (key, part) in [
        ("first_section", "running code that typical calls do not"),
        ("first_section", "Check it: sudo datool trace -p"),
        ("steps", "keysCommand ≈ "),
        ("found", "% of all the time."),
        ("not_found", "No frame matches."),
    ] {
        assert!(seen[key].as_str().unwrap().contains(part), "{key}: {seen:#}");
    }
    assert_eq!(seen["covered_spikes"], 0);
}

fn of_example(name: &str) -> String {
    format!("datool report $TOOLS/../../examples/{name}.data -o report.html")
}

fn it_has_one_answer_on_its_first_screen(machine: &Machine) {
    for (example, function, cause) in [
        ("why-redis", "readQueryFromClient", "call > keysCommand"),
        ("why-shop", "handle_order", "charge_card (shop.c:30) > usleep"),
        ("shop", "handle_order", "asleep in charge_card"),
    ] {
        let seen = read(machine, &of_example(example), "outline");
        let first = seen["first_section"].as_str().unwrap();
        assert!(first.contains(function) && first.contains(cause), "{example}: {first}");
        assert_eq!(seen["in_sight"], json!([true, true]), "{example}");
        // No section below the answer is about the slow calls of another function.
        let text = seen["text"].as_str().unwrap();
        assert!(text.contains(&format!("Latency of {function}")), "{example}: {text}");
        assert_eq!(text.matches("slow calls ").count(), 1, "{example}: {text}");
    }
}

fn it_has_the_waits_and_no_empty_section(machine: &Machine) {
    let seen = read(machine, &of_example("waits"), "outline");
    assert_eq!(seen["sections"], json!(["waits", "flames", "threads"]));
    for part in ["XactLockTableWait", "woken by postgres/26984", "for 99% of the wait", "pg_sleep"]
    {
        assert!(seen["first_section"].as_str().unwrap().contains(part), "{part}: {seen:#}");
    }
}

fn its_flame_graph_hides_idle_time_and_stays_in_place(machine: &Machine) {
    let expected = json!({
        "idle": [false, true, false],
        "found": ["1 frame found, with 57.7% of all the time.", "No frame matches."],
        "is_zoomed": true,
        "has_moved": false,
    });
    assert_eq!(read(machine, &of_example("waits"), "flames"), expected);
}

fn its_time_axis_has_ticks_and_a_focus_ring_in_the_dark(machine: &Machine) {
    let expected = json!({
        "ticks": ["+0", "+5.00 ms", "+10.0 ms"], "has_start": true, "ring": "rgba(255, 255, 255, 1)",
    });
    assert_eq!(read(machine, &of_example("why-shop"), "time_axis"), expected);
}

fn long_tables_fill_as_they_are_scrolled(machine: &Machine) {
    let script = r#"enter() { echo "app-1 [000] 1.$1: $2: (1)"; }
        leave() { echo "app-1 [000] 1.$1: $2__return: (0 <- 1) arg1=0x0"; }
        {
            for number in $(seq 100 499); do enter ${number}0 f$number; leave ${number}5 f$number; done
            enter 9 last; enter 9 inner; leave 9 inner; leave 9 last
        } >text; datool report text -o report.html"#;
    assert_eq!(
        read(machine, script, "scrolling"),
        json!({"found": [1, 150], "functions": [150, 402], "tree": [150, 402], "unfolded": 403})
    );
}
