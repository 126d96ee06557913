//! Gives the time of stacks that were cut short to the whole ones that they were cut from.
//!
//! A ring that is nearly full takes only a stack's innermost frames. That strikes stacks by chance, so the whole
//! ones that end in the same frames, and wait on the same object, are a fair sample of where the cut ones came from.

use std::collections::BTreeMap;

use super::{tree::Observation, tuning::Tuning};

/// Cut stacks stay as they are if too few whole ones are like them, among the slow calls or among the typical ones.
/// Moving them in only one class would make the same code look like two different paths.
pub(super) fn share_out<'a>(
    observations: Vec<Observation<'a>>,
    tuning: &Tuning,
) -> Vec<Observation<'a>> {
    let (cut, mut kept): (Vec<_>, Vec<_>) =
        observations.into_iter().partition(|seen| seen.path.is_cut());
    let mut cut_by_frames: BTreeMap<(u32, Vec<&str>), Vec<Observation<'_>>> = BTreeMap::new();
    for seen in cut {
        cut_by_frames
            .entry((seen.stack.object, seen.path.names_after_gap()))
            .or_default()
            .push(seen);
    }
    let mut whole_by_leaf: BTreeMap<(u32, &str), Vec<usize>> = BTreeMap::new();
    for (index, seen) in kept.iter().enumerate() {
        whole_by_leaf.entry((seen.stack.object, seen.path.leaf_name())).or_default().push(index);
    }
    for ((object, frames), cut) in cut_by_frames {
        let same_leaf = frames.last().and_then(|leaf| whole_by_leaf.get(&(object, *leaf)));
        let mut alike = same_leaf.cloned().unwrap_or_default();
        alike.retain(|index| kept[*index].path.ends_with(&frames));
        let factor_of_class = |is_slow: bool| {
            let cut_ns: f64 =
                cut.iter().filter(|seen| seen.is_slow == is_slow).map(|seen| seen.ns).sum();
            let whole =
                alike.iter().map(|index| &kept[*index]).filter(|seen| seen.is_slow == is_slow);
            let whole_ns: f64 = whole.clone().map(|seen| seen.ns).sum();
            if cut_ns == 0.0 {
                return Some(1.0);
            }
            (whole.count() as f64 >= tuning.least_calls && whole_ns > 0.0)
                .then(|| 1.0 + cut_ns / whole_ns)
        };
        let Some((of_slow, of_typical)) = factor_of_class(true).zip(factor_of_class(false)) else {
            kept.extend(cut);
            continue;
        };
        for index in alike {
            kept[index].ns *= if kept[index].is_slow { of_slow } else { of_typical };
        }
    }
    kept
}
