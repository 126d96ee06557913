//! Decodes the tables that lead from V8's code to the source.

/// A place in a script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Position(pub(super) u64);

impl Position {
    /// Either number is -1 if there is none.
    pub(super) fn new(character: i32, inlining: i32) -> Self {
        let field = |number: i32, bits: u32| (i64::from(number) + 1).cast_unsigned() % (1 << bits);
        Self(field(character, 30) << 1 | field(inlining, 16) << 31)
    }

    /// How many characters of the script come before it.
    pub(super) fn character(self) -> Option<u32> {
        let is_in_script = self.0 & 1 == 0;
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1).filter(|_| is_in_script)
    }

    /// The number of the inlined call that it is in.
    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Numbers with seven bits in each byte, the lowest first.
fn numbers(table: &[u8]) -> impl Iterator<Item = u64> {
    let pieces = table.split_inclusive(|byte| byte & 0x80 == 0);
    pieces.map(|bytes| bytes.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The offsets in the code, each with the position from there on. Bytecode begins with an entry at -1, which is
/// where its function does.
pub(super) fn entries(table: &[u8]) -> impl Iterator<Item = (i64, Position)> {
    let mut steps =
        numbers(table).map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed());
    let (mut offset, mut position) = (-1_i64, 0_u64);
    std::iter::from_fn(move || {
        // The sign tells a statement from an expression.
        let step = steps.next()?;
        offset = offset.wrapping_add(if step < 0 { !step } else { step });
        position = position.wrapping_add_signed(steps.next()?);
        Some((offset, Position(position)))
    })
}

/// The offset in the bytecode from which baseline code has its instruction at `offset`. `table` has the length of the
/// prologue, and then that of each bytecode's instructions. `sizes` is as in the layout.
pub(super) fn bytecode_offset(
    table: &[u8],
    offset: u64,
    bytecode: &[u8],
    sizes: &[u8],
) -> Option<u32> {
    let sizes = Vec::from_iter(sizes.chunks_exact((sizes.len() / 3).max(1)));
    let mut lengths = numbers(table);
    let (mut end, mut reached) = (lengths.next()?, 0);
    for length in lengths {
        end = end.checked_add(length)?;
        if offset < end {
            return u32::try_from(reached).ok();
        }
        // The first four are prefixes that make the operands wide or extra wide.
        let (scale, prefix_bytes) = match bytecode.get(reached)? {
            prefix @ 0..4 => (1 + usize::from(prefix & 1), 1),
            _ => (0, 0),
        };
        let operation = usize::from(*bytecode.get(reached + prefix_bytes)?);
        reached += prefix_bytes + usize::from(*sizes.get(scale)?.get(operation)?);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_and_expressions_have_their_characters() {
        let read = entries(&[0, 0x94, 3, 4, 8, 5, 3]).map(|(offset, it)| (offset, it.character()));
        assert_eq!(Vec::from_iter(read), [(-1, Some(100)), (1, Some(102)), (3, Some(101))]);
    }

    #[test]
    fn baseline_code_leads_to_its_bytecode() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 4, 9];
        let at = |offset| bytecode_offset(&[10, 5, 0x80, 1, 5], offset, &bytecode, &sizes);
        assert_eq!(
            [3, 14, 15, 142, 143, 148].map(at),
            [Some(0), Some(0), Some(2), Some(2), Some(6), None]
        );
    }
}
