//! Cuts a tree down to its heaviest rows, without holding the rows.

/// Says row by row, in a walk from the top, which ones stay. No row may be heavier than its parent,
/// so those that stay form a tree.
pub(super) struct Heaviest {
    least_ns: u64,
    /// How many more rows of exactly that weight stay.
    ties: usize,
    pub(super) omitted: usize,
}

impl Heaviest {
    /// Takes the weights of all rows, in any order.
    pub(super) fn of(mut weights_ns: Vec<u64>, most_rows: usize) -> Self {
        let Some(omitted @ 1..) = weights_ns.len().checked_sub(most_rows) else {
            return Self::all();
        };
        let (_, &mut least_ns, heavier) = weights_ns.select_nth_unstable(omitted);
        Self { least_ns, ties: 1 + heavier.iter().filter(|ns| **ns == least_ns).count(), omitted }
    }

    pub(super) fn all() -> Self {
        Self { least_ns: 0, ties: usize::MAX, omitted: 0 }
    }

    pub(super) fn keeps(&mut self, weight_ns: u64) -> bool {
        let is_tie = weight_ns == self.least_ns && self.ties > 0;
        self.ties -= usize::from(is_tie);
        is_tie || weight_ns > self.least_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_equal_rows_the_first_stay() {
        let weights_ns = [5, 9, 5, 1, 5];
        let mut heaviest = Heaviest::of(weights_ns.into(), 3);
        assert_eq!(weights_ns.map(|ns| heaviest.keeps(ns)), [true, true, true, false, false]);
        assert_eq!(heaviest.omitted, 2);
    }
}
