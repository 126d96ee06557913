//! Reads where exceptions enter a function, from its entry in `.gcc_except_table`.
//!
//! That has a header, and then a row for each stretch of code that can throw: its start, its length, its
//! landing pad and an action. gcc, clang and rustc all write this layout.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader as _, constants::*};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// No header is longer.
pub(super) const HEADER_BYTES: usize = 32;

/// Returns how the rows are encoded and how many bytes they take.
fn read_header(bytes: &mut Bytes<'_>) -> Option<(DwEhPe, usize)> {
    // A base of its own means that the pads lie in another section.
    if DwEhPe(bytes.read_u8().ok()?) != DW_EH_PE_omit {
        return None;
    }
    if DwEhPe(bytes.read_u8().ok()?) != DW_EH_PE_omit {
        bytes.skip_leb128().ok()?;
    }
    Some((DwEhPe(bytes.read_u8().ok()?), bytes.read_uleb128().ok()?.try_into().ok()?))
}

/// Enough for the header and the rows of the table that starts like this.
pub(super) fn table_bytes(start: &[u8]) -> Option<usize> {
    read_header(&mut Bytes::new(start, LittleEndian))?.1.checked_add(HEADER_BYTES)
}

/// From the function's start. `None` for a table that is cut, or of an unusual kind.
pub(in crate::symbols) fn offsets(table: &[u8]) -> Option<Vec<u64>> {
    let mut bytes = Bytes::new(table, LittleEndian);
    let (encoding, length) = read_header(&mut bytes)?;
    let (mut rows, mut pads) = (bytes.split(length).ok()?, Vec::new());
    while !rows.is_empty() {
        let mut number = || match encoding {
            it if it == DW_EH_PE_uleb128 => rows.read_uleb128().ok(),
            it if it == DW_EH_PE_udata4 => rows.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (_start, _length, pad) = (number()?, number()?, number()?);
        rows.skip_leb128().ok()?;
        pads.extend((pad != 0).then_some(pad));
    }
    Some(pads)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_pad_is_found_and_a_cut_table_gives_none(pads in vec(any::<u32>(), 1..9), cut in 1..9_usize) {
            let mut table = vec![0xff, 0x9b, 0x85, 0x01, 0x03, pads.len() as u8 * 13];
            for pad in &pads {
                table.extend([[1, 0, 0, 0], [9, 0, 0, 0], pad.to_le_bytes()].as_flattened());
                table.push(0);
            }
            let expected = pads.iter().filter(|pad| **pad != 0).map(|pad| u64::from(*pad));
            prop_assert_eq!(offsets(&table), Some(expected.collect()));
            prop_assert!(table_bytes(&table) >= Some(table.len()));
            prop_assert_eq!(offsets(&table[..table.len() - cut]), None);
        }
    }
}
