use proptest::prelude::*;

use super::*;
use crate::analysis::tests::seeded;

proptest! {
    #![proptest_config(seeded(2000))]

    /// Bytes one bit away from the separator are those that a carry could turn into a match.
    #[test]
    fn searching_by_words_finds_what_searching_by_bytes_does(
        differences in prop::collection::vec(prop_oneof![0..2_u8, Just(0x80), any::<u8>()], 0..40),
        separator: u8,
    ) {
        let text: Vec<u8> = differences.iter().map(|bits| separator ^ bits).collect();
        let around = |at: usize| (&text[..at], &text[at + 1..]);
        let places = || (0..text.len()).filter(|at| text[*at] == separator);
        prop_assert_eq!(split(&text, separator), places().next().map(around));
        prop_assert_eq!(split_last(&text, separator), places().next_back().map(around));
    }
}
