//! Takes words and numbers out of a line of bytes.

use crate::event::IDLE_TID;

pub(super) fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |number: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
    };
    // Nineteen digits always fit.
    Some(digits).filter(|digits| (1..20).contains(&digits.len()))?.iter().try_fold(0, add)
}

pub(super) fn hexadecimal(digits: &[u8]) -> Option<u64> {
    let add =
        |number: u64, digit: &u8| Some(number << 4 | u64::from(char::from(*digit).to_digit(16)?));
    digits.iter().try_fold(0, add)
}

pub(super) fn id(digits: &[u8]) -> Option<u32> {
    decimal(digits).filter(|id| *id < u64::from(IDLE_TID) - 1).map(|id| id as u32)
}

/// The top bit of each byte that equals `wanted`. The fields are too short for a vector search to
/// pay, and too long for a search byte by byte.
#[inline(always)]
fn matches(word: &[u8; 8], wanted: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]);
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

#[inline(always)]
pub(super) fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut rest = text;
    let at = loop {
        let Some((word, after)) = rest.split_first_chunk() else {
            break rest.iter().position(|byte| *byte == separator)?;
        };
        match matches(word, separator) {
            0 => rest = after,
            found => break found.trailing_zeros() as usize / 8,
        }
    } + (text.len() - rest.len());
    Some((&text[..at], &text[at + 1..]))
}

#[inline(always)]
pub(super) fn split_last(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut rest = text;
    let at = loop {
        let Some((before, word)) = rest.split_last_chunk() else {
            break rest.iter().rposition(|byte| *byte == separator)?;
        };
        match matches(word, separator) {
            0 => rest = before,
            found => break rest.len() - 1 - found.leading_zeros() as usize / 8,
        }
    };
    Some((&text[..at], &text[at + 1..]))
}

/// Takes the last word off the end.
pub(super) fn pop_word<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (rest, word) = split_last(text, b' ')?;
    *text = rest;
    Some(word)
}

#[cfg(test)]
mod tests;
