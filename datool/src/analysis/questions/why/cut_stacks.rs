//! Gives the time of stacks that were cut short to the whole ones that they were cut from.
//!
//! A ring that is nearly full takes only a stack's innermost frames. That strikes stacks by chance, so the whole
//! ones that end in the same frames, and wait on the same object, are a fair sample of where the cut ones came from.

use std::collections::BTreeMap;

use super::{tree::Observation, tuning::Tuning};

/// Takes the observations of one class of calls. A cut stack stays as it is if too few whole ones are like it.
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
        let whole_ns: f64 = alike.iter().map(|index| kept[*index].ns).sum();
        if alike.len() as f64 >= tuning.least_calls && whole_ns > 0.0 {
            let factor = 1.0 + cut.iter().map(|seen| seen.ns).sum::<f64>() / whole_ns;
            for index in alike {
                kept[index].ns *= factor;
            }
        } else {
            kept.extend(cut);
        }
    }
    kept
}
