//! Which turns of a connection are requests, and how long those take.

use super::*;
use crate::analysis::{Apart, Reason, pairing::requests::MAX_OPEN_TURNS};

/// The number of requests, and the longest's duration.
fn figures(row: &Function) -> (u64, u64) {
    (row.calls(), row.all.map_or(0, |all| all.max_ns / US))
}

fn apart(row: &Function) -> Vec<(Apart, u64)> {
    row.apart.clone().into_iter().collect()
}

#[test]
fn a_request_lasts_from_its_arrival_to_the_last_write() {
    let mut script = Script::default();
    script
        .read(10, 1, [100, 400])
        .read(10, 1, [450, 500])
        .write(10, 1, 600)
        .write(10, 1, 3_000_100);
    let row = script.read(10, 1, [9_000_000, 9_000_010]).write(10, 1, 9_000_050).row();
    assert_eq!(figures(&row), (2, 3_000_000));
    assert_eq!(row.queue.map(|queue| (queue.min_ns / US, queue.max_ns / US)), Some((10, 300)));
}

#[test]
fn overlapping_turns_are_counted_apart() {
    let mut script = Script::default();
    script
        .read(10, 1, [0, 10])
        .write(10, 1, 30)
        .read(10, 1, [20, 40])
        .flag(Transfer::WROTE_SINCE)
        .write(10, 1, 50);
    script.read(10, 1, [60, 70]).write(10, 1, 80);
    script.read(10, 2, [100, 110]).opening(Opening::Batch, 100).write(10, 2, 120);
    // Once a connection has shown HTTP/2, all its turns are that.
    script.read(10, 3, [200, 210]).opening(Opening::Multiplexed, 100).write(10, 3, 220);
    let row = script.read(10, 3, [230, 240]).write(10, 3, 250).row();
    assert_eq!((figures(&row), apart(&row)), ((1, 20), vec![(Apart::Overlapping, 5)]));
}

#[test]
fn a_greeting_a_stream_and_a_goodbye_are_no_requests() {
    let mut script = Script::default();
    script.write(10, 1, 5).read(10, 1, [10, 20]).write(10, 1, 30);
    script.read(10, 1, [40, 50]).opening(Opening::OneWay, 5);
    script.read(10, 1, [900_000, 900_010]).write(10, 1, 900_040);
    script.read(10, 2, [100, 110]);
    for tick in 1..5 {
        script.write(10, 2, tick * 100_000);
    }
    let row = script.row();
    assert_eq!(figures(&row), (2, 40));
    assert_eq!(apart(&row), [(Apart::Stream, 1), (Apart::Unasked, 1), (Apart::OneWay, 1)]);
}

#[test]
fn a_handshake_belongs_to_the_request_that_follows_at_once() {
    for (request_at_us, longest_us, handshakes) in [(3100, 4000, 1), (900_000, 900, 2)] {
        let mut script = Script::default();
        script.read(10, 1, [0, 1000]).opening(Opening::TlsHandshake, 500).write(10, 1, 2000);
        script.read(10, 1, [2900, 3000]).opening(Opening::TlsData, 80).write(10, 1, 3050);
        script.read(10, 1, [request_at_us, request_at_us + 10]).opening(Opening::TlsData, 120);
        script.write(10, 1, request_at_us + 900);
        // Both sides say goodbye, much later.
        script.write(10, 1, 5_000_000).with(|close| close.bytes = 24);
        let row = script.read(10, 1, [5_000_100, 5_000_200]).opening(Opening::TlsAlert, 24).row();
        assert_eq!(
            (figures(&row), apart(&row)),
            ((1, longest_us), vec![(Apart::Handshake, handshakes)])
        );
    }
}

#[test]
fn a_client_that_has_shut_its_side_down_still_waits() {
    let mut script = Script::default();
    script.read(10, 1, [0, 10]).transfer(10, 20, 1, SocketStep::EndOfData).write(10, 1, 30);
    let row = script.transfer(10, 40, 1, SocketStep::EndOfData).write(10, 1, 500).row();
    assert_eq!(figures(&row), (1, 500));
}

#[test]
fn a_request_without_both_ends_is_in_no_percentile() {
    let mut script = Script::default();
    script
        .read(10, 1, [0, 10])
        .with(|read| read.waited_ns = Transfer::UNKNOWN_WAIT)
        .write(10, 1, 30);
    script.transfer(10, 35, 1, SocketStep::Close);
    script.read(10, 2, [40, 50]).add(10, 60, EventKind::Loss { count: 1 });
    script.read(10, 3, [100, 110]).transfer(10, 700, 3, SocketStep::Close);
    let row = script.read(10, 4, [800, 810]).run(10, [810, 5001], "crunch").row();
    let reasons = [Reason::EntryNotSeen, Reason::StillRunning, Reason::EventsLost, Reason::NoReply];
    assert_eq!((row.calls(), row.incomplete), (0, reasons.map(|reason| (reason, 1)).into()));
    assert_eq!(
        [Reason::NoReply, Reason::StillRunning].map(|it| row.at_least_ns[&it] / US),
        [600, 4200]
    );
}

#[test]
fn a_full_table_loses_no_answered_request_and_counts_the_others() {
    let sockets = 2 * MAX_OPEN_TURNS as u64;
    for is_answered in [true, false] {
        let mut script = Script::default();
        for socket in 0..sockets {
            script.read(10, socket as u32, [2 * socket, 2 * socket]);
            if is_answered {
                script.write(10, socket as u32, 2 * socket + 1);
            }
        }
        let row = script.row();
        assert_eq!(row.calls() + row.incomplete_calls(), sockets);
        let given_up = row.incomplete.get(&Reason::TooManyOpen).copied().unwrap_or(0);
        assert_eq!((given_up >= sockets / 2, row.calls() == sockets), (!is_answered, is_answered));
    }
}

#[test]
fn a_known_request_without_a_reply_has_failed() {
    let mut script = Script::default();
    script.read(10, 1, [0, 10]).opening(Opening::Request, 100);
    let row = script.transfer(10, 700, 1, SocketStep::Close).row();
    assert_eq!((figures(&row), row.failed.map(|failed| failed.calls)), ((1, 700), Some(1)));
}

#[test]
fn only_the_last_write_can_be_held_back() {
    let mut script = Script::default();
    script.read(10, 1, [0, 0]).write(10, 1, 10).transfer(10, 900, 1, SocketStep::Unsent);
    script.write(10, 1, 1000).transfer(10, 41_000, 1, SocketStep::Unsent).flag(Transfer::NAGLE);
    assert_eq!(script.path(0), [(Stage::Running, 10, 1000), (Stage::Nagle, 10, 40_000)]);
}

#[test]
fn a_long_poll_is_no_request_however_often_it_is_answered() {
    let mut script = Script::default();
    script.read(10, 1, [0, 10]).opening(Opening::LongPoll, 100);
    for tick in 1..9 {
        script.write(10, 1, tick * 100_000);
    }
    assert_eq!(apart(&script.row()), [(Apart::LongPoll, 1)]);
}

#[test]
fn after_two_overlaps_a_connection_counts_as_shared_for_a_while() {
    for (overlaps, requests) in [(&[10][..], 298), (&[10, 20], 197)] {
        let mut script = Script::default();
        for turn in 0..300 {
            script.read(10, 1, [100 * turn, 100 * turn]);
            if overlaps.contains(&turn) {
                script.flag(Transfer::WROTE_SINCE);
            }
            script.write(10, 1, 100 * turn + 50);
        }
        assert_eq!(script.row().calls(), requests);
    }
}

#[test]
fn a_goodbye_under_tls_is_no_request() {
    for (header, body_bytes, reason) in
        [(Opening::TlsAlert, 19, Apart::Handshake), (Opening::TlsData, 22, Apart::OneWay)]
    {
        let mut script = Script::default();
        script.read(10, 1, [0, 10]).opening(Opening::TlsData, 120).write(10, 1, 50);
        script.read(10, 1, [100, 110]).opening(header, 5);
        script.read(10, 1, [100, 120]).opening(Opening::Unknown, body_bytes);
        let row = script.write(10, 1, 130).with(|close| close.bytes = 24).row();
        assert_eq!((figures(&row), apart(&row)), ((1, 50), vec![(reason, 1)]));
    }
}

#[test]
fn a_request_goes_on_after_100_continue() {
    let mut script = Script::default();
    script.read(10, 1, [0, 10]).opening(Opening::Request, 120);
    script.write(10, 1, 20).with(|interim| interim.bytes = 25);
    script.read(10, 1, [100, 110]).write(10, 1, 900);
    let row = script.read(10, 1, [1000, 1010]).write(10, 1, 1020).row();
    assert_eq!(figures(&row), (2, 900));
}

#[test]
fn a_request_ends_when_its_client_is_gone() {
    let mut script = Script::default();
    script.read(10, 1, [0, 10]).transfer(10, 500, 1, SocketStep::EndOfData);
    let row = script.run(10, [500, 900_000], "crunch").row();
    assert_eq!(row.at_least_ns, [(Reason::NoReply, 500 * US)].into());
}
