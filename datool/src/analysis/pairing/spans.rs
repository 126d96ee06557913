//! Pairs the starts of `--span` with its ends.
//!
//! An instance of a span belongs to no thread and no stack. Its start and its end match if they are in
//! one process and have read the same value.
//!
//! An open span is given up as incomplete whenever its end may have gone unseen:
//!
//! - Another start reads the same value. That may be the address of something freed without an end.
//! - Events are lost. Any open span may have ended among them, so all are given up.

use std::collections::BTreeMap;

use crate::{
    analysis::{
        CallInterval, Entry, Interval, Outcome, PackedValue, Reason, Values,
        totals::aggregator::Aggregator,
    },
    event::Value,
};

/// The most span instances that can be open at once. To make room for another, the oldest is given up.
pub(in crate::analysis) const MAX_OPEN_SPANS: usize = 100_000;

/// What a start and its end have in common. Keys sort by process first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    pid: u32,
    /// The function under which the span is reported.
    function: usize,
    value: PackedValue,
}

impl Key {
    /// Makes the key of a start or an end from its first value. `None` if that could not be read.
    fn new(pid: u32, function: usize, values: &Values) -> Option<Self> {
        // The start and the end may give one value different types.
        let untyped = match values.iter().next()?.1 {
            Value::Signed(number) => Value::Unsigned(number.cast_unsigned()),
            Value::Pointer(address) => Value::Unsigned(address),
            Value::Unreadable | Value::Unavailable | Value::Null => return None,
            other => other,
        };
        Some(Self { pid, function, value: PackedValue::new(untyped) })
    }
}

/// An instance of a span that has started and has not ended yet.
struct OpenSpan {
    key: Key,
    entry: Entry,
    /// The values that were read at the start.
    values: Values,
}

/// The open spans of all processes.
#[derive(Default)]
pub(super) struct OpenSpans {
    /// The open spans by their serial numbers, and so in the order of their starts.
    by_number: BTreeMap<u64, OpenSpan>,
    number_by_key: BTreeMap<Key, u64>,
    /// How many instances have started, which is the latest serial number.
    started: u64,
}

/// Whether `--under` lets this span count.
fn is_selected(function: usize, aggregator: &Aggregator) -> bool {
    !aggregator.has_focus || aggregator.functions.totals[function].is_focus
}

impl OpenSpans {
    /// Takes the start of a span instance. `entry` must have a stack id of its own.
    pub(super) fn start(
        &mut self,
        pid: u32,
        entry: Entry,
        values: Values,
        aggregator: &mut Aggregator,
    ) {
        if !is_selected(entry.function, aggregator) {
            return;
        }
        let Some(key) = Key::new(pid, entry.function, &values) else {
            aggregator.functions.totals[entry.function].incomplete(Reason::NoKey, 0);
            return;
        };
        let time_ns = entry.start_ns;
        if let Some(&earlier) = self.number_by_key.get(&key) {
            self.close(earlier, Outcome::Incomplete(Reason::NotEnded), time_ns, aggregator);
        }
        if self.by_number.len() == MAX_OPEN_SPANS
            && let Some(oldest) = self.oldest()
        {
            self.close(oldest, Outcome::Incomplete(Reason::TooManyOpen), time_ns, aggregator);
        }
        if let Some(intervals) = &mut aggregator.intervals {
            intervals.push(Interval::Entry(entry));
        }
        self.started += 1;
        self.number_by_key.insert(key.clone(), self.started);
        self.by_number.insert(self.started, OpenSpan { key, entry, values });
    }

    /// Takes the end of a span instance. An end that matches no start counts as incomplete.
    pub(super) fn end(
        &mut self,
        pid: u32,
        function: usize,
        time_ns: u64,
        values: &Values,
        aggregator: &mut Aggregator,
    ) {
        if !is_selected(function, aggregator) {
            return;
        }
        let Some(key) = Key::new(pid, function, values) else {
            aggregator.functions.totals[function].incomplete(Reason::NoKey, 0);
            return;
        };
        match self.number_by_key.get(&key) {
            Some(&number) => self.close(number, Outcome::Returned(0), time_ns, aggregator),
            None => aggregator.functions.totals[function].incomplete(Reason::EntryNotSeen, 0),
        }
    }

    /// Ends all open spans as incomplete. They are known to have lasted until `time_ns`; without
    /// that, nothing says how long they lasted.
    pub(super) fn give_up_all(
        &mut self,
        reason: Reason,
        time_ns: Option<u64>,
        aggregator: &mut Aggregator,
    ) {
        while let Some(number) = self.oldest() {
            self.close(number, Outcome::Incomplete(reason), time_ns.unwrap_or(0), aggregator);
        }
    }

    /// Ends the open spans of one process as incomplete.
    pub(super) fn give_up_in_process(
        &mut self,
        pid: u32,
        reason: Reason,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let lowest_key = Key { pid, function: 0, value: PackedValue::new(Value::Unreadable) };
        while let Some((key, &number)) = self.number_by_key.range(&lowest_key..).next()
            && key.pid == pid
        {
            self.close(number, Outcome::Incomplete(reason), time_ns, aggregator);
        }
    }

    /// The serial number of the span that has been open longest.
    fn oldest(&self) -> Option<u64> {
        self.by_number.keys().next().copied()
    }

    /// Ends an open span, adds it to its function's figures and yields its interval.
    fn close(
        &mut self,
        number: u64,
        mut outcome: Outcome,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let Some(OpenSpan { key, entry, values }) = self.by_number.remove(&number) else { return };
        self.number_by_key.remove(&key);
        let duration_ns = time_ns.saturating_sub(entry.start_ns);
        let totals = &mut aggregator.functions.totals[entry.function];
        if matches!(outcome, Outcome::Incomplete(_)) && totals.detached_at_ns.is_some() {
            outcome = Outcome::Incomplete(Reason::Detached);
        }
        match outcome {
            Outcome::Incomplete(reason) => totals.incomplete(reason, duration_ns),
            _ => totals.complete(duration_ns, Some(0)),
        }
        if let Some(intervals) = &mut aggregator.intervals {
            intervals.push(Interval::Call(CallInterval {
                entry,
                was_entered: true,
                end_ns: entry.start_ns + duration_ns,
                duration_ns,
                self_ns: 0,
                unknown_ns: 0,
                off_cpu_ns: 0,
                outcome,
                cpu: aggregator.cpu,
                values: Some(values),
                request: None,
            }));
        }
    }
}
