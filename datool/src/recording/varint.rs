//! Numbers of seven bits a byte, lowest first, so that small ones take little room.

#[inline]
pub(crate) fn put(column: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        column.push(number as u8 | 0x80);
        number >>= 7;
    }
    column.push(number as u8);
}

/// As [`put`] for each, but the list grows once and not for every byte.
#[inline(always)]
pub(crate) fn put_all<const N: usize>(column: &mut Vec<u8>, numbers: [u64; N]) {
    const MAX_BYTES: usize = u64::BITS.div_ceil(7) as usize;
    let mut end = column.len();
    column.extend_from_slice([[0; MAX_BYTES]; N].as_flattened());
    let bytes = &mut column[..];
    for mut number in numbers {
        while number >= 0x80 {
            bytes[end] = number as u8 | 0x80;
            (number, end) = (number >> 7, end + 1);
        }
        bytes[end] = number as u8;
        end += 1;
    }
    column.truncate(end);
}

/// The difference as a number that is small on either side of zero. Updates `previous`.
#[inline]
pub(crate) fn difference(previous: &mut u64, now: u64) -> u64 {
    let signed = now.wrapping_sub(std::mem::replace(previous, now)) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// Undoes [`difference`].
#[inline]
pub(crate) fn apply(previous: &mut u64, difference: u64) -> u64 {
    *previous = previous.wrapping_add((difference >> 1) ^ (difference & 1).wrapping_neg());
    *previous
}

/// The bytes that have not been read yet. Every method gives `None` if they end too soon.
pub(crate) struct Column<'a>(pub(super) &'a [u8]);

impl<'a> Column<'a> {
    pub(crate) fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }
    #[inline]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub(crate) fn number(&mut self) -> Option<u64> {
        let (number, rest) = match self.0 {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(*high) << 7, rest)
            }
            [low, middle, high @ ..0x80, rest @ ..] => {
                let number = u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7;
                (number | u64::from(*high) << 14, rest)
            }
            _ => return self.long_number(),
        };
        self.0 = rest;
        Some(number)
    }

    fn long_number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_the_same_bytes_one_by_one_and_together() {
        let (mut singly, mut together) = (Vec::new(), Vec::new());
        for bits in 0..u64::BITS {
            let numbers = [1 << bits, (1 << bits) - 1, u64::MAX];
            numbers.iter().for_each(|number| put(&mut singly, *number));
            put_all(&mut together, numbers);
        }
        assert_eq!(singly, together);
    }
}
