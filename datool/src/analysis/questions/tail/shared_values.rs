//! The values that many of a function's slow calls have, and far fewer of its typical ones.
//!
//! Each call's values are spooled as it ends. A first reading finds those that can be frequent among the
//! slow calls, with a fixed number of counters (Misra and Gries), and a second counts those exactly.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{CallInterval, PackedValue, Profile},
    event::Value,
    recording::{Spool, varint},
};

const MAX_COUNTERS: usize = 512;

/// A value is shared if one slow call in this many has it.
const NOTABLE_PART: u64 = 5;

#[derive(Debug)]
pub(crate) struct SharedValue {
    pub(crate) expression: String,
    pub(crate) value: PackedValue,
    /// How many have it.
    pub(crate) slow_calls: u64,
    pub(crate) typical_calls: u64,
}

/// For a complete call: its function, its duration, and each value as its expression, then itself.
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

/// Visits each value of the function's calls, with its expression's bytes before it, and with its call's duration.
fn read(profile: &Profile, function: usize, mut visit: impl FnMut(&[u8], u64)) -> io::Result<()> {
    profile.single_calls.iter().try_for_each(|part| {
        part.values.read(|record| {
            let (called, duration_ns, length) =
                (record.number()?, record.number()?, record.number()?);
            let mut rest = record.bytes(length as usize)?;
            while !rest.is_empty() && profile.rerun.function_indexes[called as usize] == function {
                let pair = rest;
                Value::unpack(&mut rest).and_then(|_| Value::unpack(&mut rest))?;
                visit(&pair[..pair.len() - rest.len()], duration_ns);
            }
            Some(())
        })
    })
}

/// Each class is given by its bound and its number of calls. The most frequent come first.
pub(super) fn find(
    profile: &Profile,
    function: usize,
    (slow_ns, all_slow): (u64, u64),
    (typical_ns, all_typical): (u64, u64),
) -> io::Result<Vec<SharedValue>> {
    let mut counters: BTreeMap<Vec<u8>, u64> = BTreeMap::new();
    read(profile, function, |pair, duration_ns| {
        if duration_ns >= slow_ns {
            *counters.entry(pair.into()).or_default() += 1;
        }
        if counters.len() > MAX_COUNTERS {
            counters.values_mut().for_each(|count| *count -= 1);
            counters.retain(|_, count| *count > 0);
        }
    })?;
    let mut counts: BTreeMap<Vec<u8>, [u64; 2]> =
        counters.into_keys().map(|pair| (pair, [0; 2])).collect();
    read(profile, function, |pair, duration_ns| {
        if let Some([slow, typical]) = counts.get_mut(pair) {
            *slow += u64::from(duration_ns >= slow_ns);
            *typical += u64::from(duration_ns <= typical_ns);
        }
    })?;
    let shared = |(pair, [slow_calls, typical_calls]): (Vec<u8>, [u64; 2])| {
        let is_frequent = slow_calls * NOTABLE_PART >= all_slow && slow_calls >= all_slow.min(2);
        let stands_out = u128::from(slow_calls) * u128::from(all_typical)
            >= 3 * u128::from(typical_calls) * u128::from(all_slow);
        let mut rest = &pair[..];
        let Value::Text { bytes, .. } =
            Value::unpack(&mut rest).filter(|_| is_frequent && stands_out)?
        else {
            return None;
        };
        let (expression, value) =
            (String::from_utf8_lossy(bytes).into(), PackedValue::new(Value::unpack(&mut rest)?));
        Some(SharedValue { expression, value, slow_calls, typical_calls })
    };
    let mut found = Vec::from_iter(counts.into_iter().filter_map(shared));
    found.sort_by_key(|it| (Reverse(it.slow_calls), it.typical_calls));
    Ok(found)
}
