//! The shape of a text: what is left of a query or a path without the values in it.

/// The text with `?` for each number and each string in single quotes.
pub(crate) fn shape_of(text: &[u8]) -> Vec<u8> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let mut shape = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.split_off_first() {
        let is_minus = *first == b'-' && rest.first().is_some_and(u8::is_ascii_digit);
        let starts_number =
            (first.is_ascii_digit() || is_minus) && !shape.last().is_some_and(is_in_word);
        let length = if *first == b'\'' {
            // A string that was cut short has no closing quote.
            rest.iter().position(|byte| *byte == b'\'').map_or(rest.len(), |end| end + 1)
        } else if starts_number {
            let is_in_number = |at: &usize| {
                let is_point =
                    rest[*at] == b'.' && rest.get(at + 1).is_some_and(u8::is_ascii_digit);
                is_in_word(&rest[*at]) || is_point
            };
            (0..rest.len()).take_while(is_in_number).count()
        } else {
            shape.push(*first);
            continue;
        };
        rest = &rest[length..];
        // Neighbours share one `?`, as do the halves of SQL's 'it''s'.
        if shape.last() != Some(&b'?') {
            shape.push(b'?');
        }
    }
    shape
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shape_has_no_numbers_and_no_quoted_strings() {
        for (text, shape) in [
            (
                "SELECT md5(a) FROM t1 WHERE n = -12.5 AND s = 'it''s';",
                "SELECT md5(a) FROM t1 WHERE n = ? AND s = ?;",
            ),
            ("/users/4711/page-2.html", "/users/?/page-?.html"),
            ("cut in 'the mid", "cut in ?"),
        ] {
            assert_eq!(super::shape_of(text.as_bytes()), shape.as_bytes());
        }
    }
}
