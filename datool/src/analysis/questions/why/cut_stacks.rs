//! Gives the time of stacks that were cut short to the whole ones that they were cut from.
//!
//! A ring that is nearly full takes only a stack's innermost frames. That strikes stacks by chance, so the whole
//! ones that end in the same frames are a fair sample of where the cut ones came from.

use std::collections::BTreeMap;

use super::tree::Observation;

/// Takes the observations of one class of calls. A cut stack that no whole one is like stays as it is.
pub(super) fn share_out(observations: Vec<Observation<'_>>) -> Vec<Observation<'_>> {
    let (cut, mut kept): (Vec<_>, Vec<_>) =
        observations.into_iter().partition(|seen| seen.path.is_cut());
    let mut cut_by_frames: BTreeMap<Vec<&str>, Vec<Observation<'_>>> = BTreeMap::new();
    for seen in cut {
        cut_by_frames.entry(seen.path.names_after_gap()).or_default().push(seen);
    }
    let mut whole_by_leaf: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, seen) in kept.iter().enumerate() {
        whole_by_leaf.entry(seen.path.leaf_name()).or_default().push(index);
    }
    for (frames, cut) in cut_by_frames {
        let same_leaf = frames.last().and_then(|leaf| whole_by_leaf.get(leaf));
        let mut alike = same_leaf.cloned().unwrap_or_default();
        alike.retain(|index| kept[*index].path.ends_with(&frames));
        let whole_ns: f64 = alike.iter().map(|index| kept[*index].ns).sum();
        if whole_ns > 0.0 {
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
