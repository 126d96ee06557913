//! Finds the values that many of a function's slow calls have, and far fewer of its typical ones.
//!
//! Each call's values are spooled as it ends. There can be too many different ones to count, so the
//! spool is read twice. The first reading finds the values that may be frequent among the slow
//! calls, with a fixed number of counters (the algorithm of Misra and Gries). The second counts
//! those exactly.
//!
//! A value is handled as a *pair*: its packed expression, followed by the packed value itself.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{CallInterval, PackedValue, Profile},
    event::Value,
    recording::{Spool, varint},
};

/// The most pairs that the first reading counts at a time.
const MAX_COUNTERS: usize = 512;

/// A value is shared only if at least one slow call in this many has it.
const NOTABLE_PART: u64 = 5;

/// A value is shared only if it is at least this many times as common in slow calls as in typical ones.
const NOTABLE_FACTOR: u128 = 3;

/// The slow calls of a function, or its typical ones.
#[derive(Clone, Copy)]
pub(super) struct ClassSize {
    /// The least duration of a slow call, or the greatest of a typical one.
    pub(super) bound_ns: u64,
    pub(super) calls: u64,
}

#[derive(Debug)]
pub(crate) struct SharedValue {
    pub(crate) expression: String,
    pub(crate) value: PackedValue,
    /// How many slow calls have the value.
    pub(crate) slow_calls: u64,
    /// How many typical calls have the value.
    pub(crate) typical_calls: u64,
}

/// Spools a complete call: its function, its duration, the length of its pairs, and the pairs.
pub(super) fn spool(spool: &mut Spool, call: &CallInterval) {
    let Some(values) = &call.values else { return };
    let mut packed = Vec::new();
    for (name, value) in values.iter().filter(|(_, value)| value.is_known()) {
        Value::Text { bytes: name.expression.as_bytes(), is_cut: false }.pack(&mut packed);
        value.pack(&mut packed);
    }
    let record = spool.record();
    for number in [call.entry.function as u64, call.duration_ns, packed.len() as u64] {
        varint::put(record, number);
    }
    record.extend(packed);
}

/// Visits each pair of the function's calls, with the duration of its call.
fn read(profile: &Profile, function: usize, mut visit: impl FnMut(&[u8], u64)) -> io::Result<()> {
    for part in &profile.single_calls {
        part.values.read(|record| {
            let called = record.number()? as usize;
            let duration_ns = record.number()?;
            let length = record.number()? as usize;
            let mut rest = record.bytes(length)?;
            while !rest.is_empty() && profile.rerun.function_indexes[called] == function {
                let pair = rest;
                let _expression = Value::unpack(&mut rest)?;
                let _value = Value::unpack(&mut rest)?;
                visit(&pair[..pair.len() - rest.len()], duration_ns);
            }
            Some(())
        })?;
    }
    Ok(())
}

/// The pairs that may be frequent among the calls that took at least `slow_ns`.
fn candidates(profile: &Profile, function: usize, slow_ns: u64) -> io::Result<Vec<Vec<u8>>> {
    let mut counters: BTreeMap<Vec<u8>, u64> = BTreeMap::new();
    read(profile, function, |pair, duration_ns| {
        if duration_ns >= slow_ns {
            *counters.entry(pair.into()).or_default() += 1;
        }
        if counters.len() > MAX_COUNTERS {
            for count in counters.values_mut() {
                *count -= 1;
            }
            counters.retain(|_, count| *count > 0);
        }
    })?;
    Ok(counters.into_keys().collect())
}

fn unpack_pair(mut pair: &[u8]) -> Option<(String, PackedValue)> {
    let Value::Text { bytes, .. } = Value::unpack(&mut pair)? else { return None };
    let value = PackedValue::new(Value::unpack(&mut pair)?);
    Some((String::from_utf8_lossy(bytes).into(), value))
}

/// The values that the function's slow calls share, the most frequent first.
pub(super) fn find(
    profile: &Profile,
    function: usize,
    slow: ClassSize,
    typical: ClassSize,
) -> io::Result<Vec<SharedValue>> {
    let candidates = candidates(profile, function, slow.bound_ns)?;
    let mut counts: BTreeMap<Vec<u8>, [u64; 2]> =
        candidates.into_iter().map(|pair| (pair, [0; 2])).collect();
    read(profile, function, |pair, duration_ns| {
        if let Some([slow_calls, typical_calls]) = counts.get_mut(pair) {
            *slow_calls += u64::from(duration_ns >= slow.bound_ns);
            *typical_calls += u64::from(duration_ns <= typical.bound_ns);
        }
    })?;

    let mut found = Vec::new();
    for (pair, [slow_calls, typical_calls]) in counts {
        // Sharing takes two calls, unless there is only one slow call.
        let is_frequent =
            slow_calls * NOTABLE_PART >= slow.calls && slow_calls >= slow.calls.min(2);
        let stands_out = u128::from(slow_calls) * u128::from(typical.calls)
            >= NOTABLE_FACTOR * u128::from(typical_calls) * u128::from(slow.calls);
        if is_frequent
            && stands_out
            && let Some((expression, value)) = unpack_pair(&pair)
        {
            found.push(SharedValue { expression, value, slow_calls, typical_calls });
        }
    }
    found.sort_by_key(|shared| (Reverse(shared.slow_calls), shared.typical_calls));
    Ok(found)
}
