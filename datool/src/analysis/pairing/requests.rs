//! Pairs the starts of `--span` with its ends. Here they are called requests, since a span is anything
//! that the pairing yields.
//!
//! A request belongs to no thread and no stack: its start and its end match if they are in one process
//! and have read the same value. A start whose value is in use ends the earlier request as incomplete,
//! since the value may be the address of something that was freed without an end. So does a loss for
//! every open request, as any of them may have ended in it.

use std::collections::BTreeMap;

use crate::{
    analysis::{
        CallInterval, Entry, Interval, Outcome, PackedValue, Reason, Values,
        totals::aggregator::Aggregator,
    },
    event::Value,
};

/// Beyond this many, the oldest is given up.
pub(in crate::analysis) const MAX_OPEN_REQUESTS: usize = 100_000;

/// A process, a span's function, and a value.
type Key = (u32, usize, PackedValue);

#[derive(Default)]
pub(super) struct Requests {
    /// In the order of their starts.
    open: BTreeMap<u64, (Key, Entry, Values)>,
    numbers: BTreeMap<Key, u64>,
    started: u64,
}

/// Two functions may give one value different types.
fn key_of(pid: u32, function: usize, values: &Values) -> Option<Key> {
    let plain = match values.iter().next()?.1 {
        Value::Signed(number) => Value::Unsigned(number.cast_unsigned()),
        Value::Pointer(address) => Value::Unsigned(address),
        Value::Unreadable | Value::Unavailable | Value::Null => return None,
        other => other,
    };
    Some((pid, function, PackedValue::new(plain)))
}

fn is_selected(function: usize, aggregator: &Aggregator) -> bool {
    !aggregator.has_focus || aggregator.functions.totals[function].is_focus
}

impl Requests {
    /// The entry has a stack of its own.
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
        let Some(key) = key_of(pid, entry.function, &values) else {
            return aggregator.functions.totals[entry.function].incomplete(Reason::NoKey, 0);
        };
        if let Some(&earlier) = self.numbers.get(&key) {
            self.close(earlier, Outcome::Incomplete(Reason::NotEnded), entry.start_ns, aggregator);
        }
        if let Some(&oldest) =
            self.open.keys().next().filter(|_| self.open.len() == MAX_OPEN_REQUESTS)
        {
            self.close(
                oldest,
                Outcome::Incomplete(Reason::TooManyOpen),
                entry.start_ns,
                aggregator,
            );
        }
        aggregator.intervals.iter_mut().for_each(|spans| spans.push(Interval::Entry(entry)));
        self.started += 1;
        self.numbers.insert(key.clone(), self.started);
        self.open.insert(self.started, (key, entry, values));
    }

    pub(super) fn end(
        &mut self,
        pid: u32,
        function: usize,
        time_ns: u64,
        values: &Values,
        aggregator: &mut Aggregator,
    ) {
        let reason = match key_of(pid, function, values).map(|key| self.numbers.get(&key).copied())
        {
            _ if !is_selected(function, aggregator) => return,
            Some(Some(number)) => {
                return self.close(number, Outcome::Returned(0), time_ns, aggregator);
            }
            Some(None) => Reason::EntryNotSeen,
            None => Reason::NoKey,
        };
        aggregator.functions.totals[function].incomplete(reason, 0);
    }

    /// Without a time, nothing says how long they lasted.
    pub(super) fn give_up_all(
        &mut self,
        reason: Reason,
        time_ns: Option<u64>,
        aggregator: &mut Aggregator,
    ) {
        while let Some(&number) = self.open.keys().next() {
            self.close(number, Outcome::Incomplete(reason), time_ns.unwrap_or(0), aggregator);
        }
    }

    pub(super) fn give_up_those_of(
        &mut self,
        pid: u32,
        reason: Reason,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let first = (pid, 0, PackedValue::new(Value::Unreadable));
        while let Some((_, &number)) =
            self.numbers.range(&first..).next().filter(|(key, _)| key.0 == pid)
        {
            self.close(number, Outcome::Incomplete(reason), time_ns, aggregator);
        }
    }

    fn close(
        &mut self,
        number: u64,
        mut outcome: Outcome,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let Some((key, entry, values)) = self.open.remove(&number) else { return };
        self.numbers.remove(&key);
        let (totals, duration_ns) = (
            &mut aggregator.functions.totals[entry.function],
            time_ns.saturating_sub(entry.start_ns),
        );
        if matches!(outcome, Outcome::Incomplete(_)) && totals.detached_at_ns.is_some() {
            outcome = Outcome::Incomplete(Reason::Detached);
        }
        match outcome {
            Outcome::Incomplete(reason) => totals.incomplete(reason, duration_ns),
            _ => totals.complete(duration_ns, Some(0)),
        }
        if let Some(spans) = &mut aggregator.intervals {
            let (end_ns, cpu, values) =
                (entry.start_ns + duration_ns, aggregator.cpu, Some(values));
            spans.push(Interval::Call(CallInterval {
                entry,
                was_entered: true,
                end_ns,
                duration_ns,
                self_ns: 0,
                unknown_ns: 0,
                off_cpu_ns: 0,
                outcome,
                cpu,
                values,
            }));
        }
    }
}
