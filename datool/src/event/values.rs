//! The values that a probe has read, such as a function's arguments.
//!
//! Those of one hit are packed into a string of bytes, in the order of their site's names. It travels in
//! pieces, just before the hit's own event, so that events stay small and no reader needs a table that
//! grows with the values.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ValueName {
    /// As it was asked for, such as `request->url`.
    pub(crate) expression: String,
    pub(crate) is_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    /// Its memory could not be read at this hit.
    Unreadable,
    /// No hit can have it, as when it is in a floating-point register.
    Unavailable,
    /// A null pointer in place of a string.
    Null,
    Signed(i64),
    Unsigned(u64),
    Pointer(u64),
    Bool(bool),
    Float(f64),
    Text {
        bytes: &'a [u8],
        is_cut: bool,
    },
}

impl<'a> Value<'a> {
    /// A byte with the kind and the size of a number, then that number. A string's is its length.
    pub(crate) fn pack(self, out: &mut Vec<u8>) {
        let (kind, number) = match self {
            Self::Unreadable => (0, 0),
            Self::Unavailable => (1, 0),
            Self::Null => (2, 0),
            Self::Signed(number) => (3, number.cast_unsigned()),
            Self::Unsigned(number) => (4, number),
            Self::Pointer(address) => (5, address),
            Self::Bool(is_true) => (6, is_true.into()),
            Self::Float(number) => (7, number.to_bits()),
            Self::Text { bytes, is_cut } => (8 + u8::from(is_cut), bytes.len() as u64),
        };
        let size = 8 - number.leading_zeros() as usize / 8;
        out.push((size as u8) << 4 | kind);
        out.extend(&number.to_le_bytes()[..size]);
        if let Self::Text { bytes, .. } = self {
            out.extend(bytes);
        }
    }

    /// Takes the first value off `rest`. `None` for bytes that [`Self::pack`] did not write.
    pub(crate) fn unpack(rest: &mut &'a [u8]) -> Option<Self> {
        let (head, mut number) = (*rest.split_off_first()?, [0; 8]);
        let size = usize::from(head >> 4);
        number.get_mut(..size)?.copy_from_slice(rest.split_off(..size)?);
        let number = u64::from_le_bytes(number);
        Some(match head & 15 {
            0 => Self::Unreadable,
            1 => Self::Unavailable,
            2 => Self::Null,
            3 => Self::Signed(number.cast_signed()),
            4 => Self::Unsigned(number),
            5 => Self::Pointer(number),
            6 => Self::Bool(number != 0),
            7 => Self::Float(f64::from_bits(number)),
            kind @ (8 | 9) => {
                Self::Text { bytes: rest.split_off(..number as usize)?, is_cut: kind == 9 }
            }
            _ => return None,
        })
    }

    pub(crate) fn is_known(self) -> bool {
        !matches!(self, Self::Unreadable | Self::Unavailable)
    }
}

/// The next bytes of a hit's packed values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    length: u8,
    bytes: [u8; Self::MAX_BYTES],
}

impl Piece {
    /// With more, every event would grow.
    pub(crate) const MAX_BYTES: usize = 24;

    /// `None` if they are too many.
    pub(crate) fn new(content: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::MAX_BYTES];
        bytes.get_mut(..content.len())?.copy_from_slice(content);
        Some(Self { length: content.len() as u8, bytes })
    }

    pub(crate) fn all_of(packed: &[u8]) -> impl Iterator<Item = Self> {
        packed.chunks(Self::MAX_BYTES).filter_map(Self::new)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}
