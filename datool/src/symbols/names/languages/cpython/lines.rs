//! Decodes the three formats in which CPython has kept the lines of a code object.

use crate::symbols::names::languages::frame::Lines;

/// The offsets are in bytes. A table that is damaged gives the lines up to the damage.
pub(super) fn decode(minor: u8, table: &[u8], first_line: i64) -> Lines {
    let mut lines = Lines::default();
    match minor {
        ..=9 => steps(table, first_line, &mut lines),
        10 => stretches(table, first_line, &mut lines),
        _ => drop(locations(table, first_line, &mut lines)),
    }
    lines
}

/// Each pair says after how many bytes the line changes, and by how much.
fn steps(table: &[u8], mut line: i64, lines: &mut Lines) {
    let mut offset = 0;
    lines.push(offset, Some(line));
    for &[bytes, change] in table.as_chunks().0 {
        offset += u32::from(bytes);
        line += i64::from(change.cast_signed());
        lines.push(offset, Some(line));
    }
}

/// Each pair has the length of a stretch, and by how much its line differs from the last.
fn stretches(table: &[u8], mut line: i64, lines: &mut Lines) {
    const NO_LINE: i8 = i8::MIN;
    let mut offset = 0;
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|change| *change != NO_LINE);
        line += i64::from(change.unwrap_or(0));
        lines.push(offset, change.map(|_| line));
        offset += u32::from(bytes);
    }
}

/// Each entry begins with the only one of its bytes that has the top bit. That byte has the entry's form and the
/// number of its instructions. Columns follow, which are of no use here.
fn locations(table: &[u8], mut line: i64, lines: &mut Lines) -> Option<()> {
    const NO_LINE: u8 = 15;
    let mut offset = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, instructions) = (entry[0] >> 3 & 15, entry[0] & 7);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        lines.push(offset, Some(line).filter(|_| form != NO_LINE));
        offset += 2 * (u32::from(instructions) + 1);
    }
    Some(())
}

/// It has six bits in each byte, and its sign in the lowest.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number =
        bytes[..=last].iter().rfold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_at(minor: u8, table: &[u8]) -> [Option<u32>; 4] {
        let lines = decode(minor, table, 10);
        [0, 2, 4, 6].map(|offset| lines.at(offset))
    }

    #[test]
    fn each_format_goes_forth_and_back() {
        assert_eq!(lines_at(9, &[2, 100, 0, 100, 4, 0xff]), [10, 210, 210, 209].map(Some));
        assert_eq!(
            lines_at(10, &[2, 1, 2, 0x80, 0, 127, 2, 3, 2, 0xfe]),
            [Some(11), None, Some(141), Some(139)]
        );
        assert_eq!(
            lines_at(11, &[0xd8, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 5, 0, 1, 1]),
            [Some(11), None, Some(111), Some(109)]
        );
    }
}
