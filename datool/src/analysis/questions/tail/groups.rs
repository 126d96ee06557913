//! The latency of a function's calls, for each value of one expression.
//!
//! There can be any number of different values, as with URLs and SQL. So when the table is full,
//! its lighter half is added to a group for "the others". A value that comes back after that starts
//! anew, and its group is marked as partial. Only a short hash of each dropped value is kept, so a
//! group may be marked although it is whole.

use std::{cmp::Reverse, hash::BuildHasher as _};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{
    analysis::{CallInterval, Latency, PackedValue, Profile, totals::series::SmallSeries},
    event::{FunctionKind, Value, ValueName, shape_of},
};

/// The most groups that the table holds, for all functions together.
const MAX_GROUPS: usize = 4000;

/// The length of the hashes by which dropped values are remembered.
const HASH_BITS: u32 = 20;

/// Which of a call's values decides its group.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Grouping {
    /// Each function's first string.
    FirstText,
    Expression(String),
}

impl Grouping {
    const SHAPE: &str = ":shape";

    /// Whether the grouping names this expression. White space and the type after a `:` are
    /// ignored.
    pub(crate) fn names(&self, expression: &str) -> bool {
        let plain =
            |text| str::chars(text).take_while(|c| *c != ':').filter(|c| !c.is_whitespace());
        matches!(self, Self::Expression(own) if plain(own).eq(plain(expression)))
    }

    pub(crate) fn is_by_shape(&self) -> bool {
        matches!(self, Self::Expression(own) if own.trim_end().ends_with(Self::SHAPE))
    }

    /// The value by which to group a call. If the grouping names several, one that is spelt the
    /// same wins.
    fn pick<'a>(&self, call: &'a CallInterval) -> Option<(&'a ValueName, Value<'a>)> {
        let all = || call.values.iter().flat_map(|values| values.iter());
        match self {
            Self::FirstText => all().find(|(name, _)| name.is_text),
            Self::Expression(own) => {
                let is_meant = |name: &ValueName| {
                    name.expression == *own
                        || (name.is_text && self.is_by_shape() && self.names(&name.expression))
                };
                all()
                    .find(|(name, _)| is_meant(name))
                    .or_else(|| all().find(|(name, _)| self.names(&name.expression)))
            }
        }
    }
}

/// The calls of one function that have the same value.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub(crate) function: usize,
    pub(crate) expression: String,
    /// The value, or `None` for "the others": all the groups that had to make room.
    pub(crate) value: Option<PackedValue>,
    /// Whether some calls with this value may have been counted among the others.
    pub(crate) is_partial: bool,
    pub(crate) calls: u64,
    /// The latency of the calls; `None` for an event.
    pub(crate) latency: Option<Latency>,
}

#[derive(Default)]
struct Sum {
    durations: SmallSeries,
    /// The time of the calls, plus one for each call, since the hits of an event take no time.
    weight: u64,
    is_partial: bool,
}

/// A function, and a value.
type Key = (usize, PackedValue);

pub(super) struct Groups {
    grouping: Grouping,
    sums: FxHashMap<Key, Sum>,
    /// For each function: the expression that it is grouped by, and the durations of "the others".
    functions: FxHashMap<usize, (String, SmallSeries)>,
    /// The short hashes of the keys that had to make room.
    dropped: FxHashSet<u32>,
}

fn short_hash(key: &Key) -> u32 {
    FxBuildHasher.hash_one(key) as u32 % (1 << HASH_BITS)
}

impl Groups {
    pub(super) fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            sums: FxHashMap::default(),
            functions: FxHashMap::default(),
            dropped: FxHashSet::default(),
        }
    }

    /// Adds a complete call to its group.
    pub(super) fn add(&mut self, call: &CallInterval) {
        let Some((name, value)) = self.grouping.pick(call) else { return };
        let value = match value {
            Value::Text { bytes, is_cut } if self.grouping.is_by_shape() => {
                PackedValue::new(Value::Text { bytes: &shape_of(bytes), is_cut })
            }
            _ => PackedValue::new(value),
        };
        let key = (call.entry.function, value);
        self.functions
            .entry(key.0)
            .or_insert_with(|| (name.expression.clone(), SmallSeries::default()));
        if self.sums.len() == MAX_GROUPS && !self.sums.contains_key(&key) {
            self.drop_lighter_half();
        }
        let new = |key: &Key| Sum {
            is_partial: self.dropped.contains(&short_hash(key)),
            ..Sum::default()
        };
        let sum = self.sums.entry(key).or_insert_with_key(new);
        sum.durations.record(call.duration_ns);
        sum.weight = sum.weight.saturating_add(call.duration_ns).saturating_add(1);
    }

    fn drop_lighter_half(&mut self) {
        let mut all = Vec::from_iter(self.sums.drain());
        all.sort_by(|(a, a_sum), (b, b_sum)| (b_sum.weight, a).cmp(&(a_sum.weight, b)));
        for (key, sum) in all.split_off(MAX_GROUPS / 2) {
            self.dropped.insert(short_hash(&key));
            let (_, others) = self.functions.entry(key.0).or_default();
            others.absorb(&sum.durations);
            others.spill_if_long();
        }
        self.sums.extend(all);
    }

    pub(super) fn finish(self) -> Vec<Group> {
        let group = |function, value, is_partial, durations: SmallSeries| {
            let expression = self.functions[&function].0.clone();
            let latency = durations.latency()?;
            Some(Group {
                function,
                expression,
                value,
                is_partial,
                calls: latency.calls,
                latency: Some(latency),
            })
        };
        let others = self
            .functions
            .iter()
            .filter_map(|(function, (_, others))| group(*function, None, false, others.clone()));
        let own = self.sums.into_iter().filter_map(|((function, value), sum)| {
            group(function, Some(value), sum.is_partial, sum.durations)
        });
        own.chain(others).collect()
    }
}

/// The groups, sorted by function and then with the most time first; `None` if the profile was not
/// asked for them.
pub(crate) fn groups(profile: &Profile) -> Option<Vec<Group>> {
    profile.options().questions.by.as_ref()?;
    let renumbered = |group: &Group| {
        let function = *profile.rerun.function_indexes.get(group.function)?;
        let has_latency = profile
            .functions
            .get(function)
            .is_some_and(|function| function.kind != FunctionKind::Event);
        let latency = group.latency.filter(|_| has_latency);
        Some(Group { function, latency, ..group.clone() })
    };
    let mut all = Vec::from_iter(
        profile.single_calls.iter().flat_map(|part| &part.groups).filter_map(renumbered),
    );
    all.sort_by_cached_key(|group| {
        let is_the_others = group.value.is_none();
        let weight = (group.latency.map(|latency| latency.sum_ns), group.calls);
        (group.function, is_the_others, Reverse(weight), group.value.clone())
    });
    Some(all)
}
