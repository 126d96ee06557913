//! Looks at the first bytes of a read on an accepted socket.
//!
//! Requests are timed without any parser, by the turns of their connection. But turns cannot show that one read
//! has brought several requests, or that a message expects no reply. The common protocols show that in their
//! first bytes, and those also give a request its label. Anything else is simply unknown.

use crate::event::{Opening, shape_of};

const HTTP_METHODS: [&[u8]; 9] =
    [b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE"];

/// The first bytes of a read.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub(super) bytes: &'a [u8],
    /// The length of the whole read.
    pub(super) read_bytes: usize,
}

impl<'a> Head<'a> {
    pub(super) fn opening(self) -> Opening {
        let known = self.tls().or_else(|| self.http()).or_else(|| self.redis());
        if self.is_http2() {
            Opening::Multiplexed
        } else if self.is_one_way() {
            Opening::OneWay
        } else {
            known.unwrap_or(Opening::Unknown)
        }
    }

    /// The method and the path, the command, or the shape of the SQL. It has no query string, no argument
    /// and no literal, since those can be secret and would make every label differ.
    pub(super) fn label(self) -> Option<Vec<u8>> {
        if let Some(method) = self.http_method() {
            let target = &self.bytes[method.len() + 1..];
            let path = target.split(|byte| b" ?#;\r".contains(byte)).next()?;
            let parts = Vec::from_iter(path.split(|byte| *byte == b'/').map(without_id));
            return Some([method, b" ", &parts.join(&b'/')].concat());
        }
        if let Some(sql) = self.sql() {
            let words = sql.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            return Some(shape_of(&Vec::from_iter(words).join(&b' ')));
        }
        let command = self.redis_command().map(|(command, _)| command);
        command.or_else(|| self.first_word()).map(<[u8]>::to_ascii_uppercase)
    }

    fn tls(self) -> Option<Opening> {
        /// TLS 1.3 passes an alert off as data of this length.
        const ALERT_BYTES: u8 = 19;
        match self.bytes {
            [0x16, 3, 0..=4, _, _, ..] => Some(Opening::TlsHandshake),
            [0x15, 3, 0..=4, 0, ..] | [0x17, 3, 3, 0, ALERT_BYTES, ..] => Some(Opening::TlsAlert),
            [0x14 | 0x17, 3, 0..=4, _, _, ..] => Some(Opening::TlsData),
            _ => None,
        }
    }

    /// The preface, or the whole headers of a stream that a client has opened.
    fn is_http2(self) -> bool {
        const HEADERS: u8 = 1;
        const END_HEADERS: u8 = 4;
        match *self.bytes {
            [0, high, low, HEADERS, flags, 0..=0x7f, _, _, stream, ..] => {
                (high, low) != (0, 0) && high < 0x40 && flags & END_HEADERS != 0 && stream % 2 == 1
            }
            _ => self.bytes.starts_with(b"PRI * HTTP/2"),
        }
    }

    fn http_method(self) -> Option<&'static [u8]> {
        let is_it = |method: &&[u8]| {
            self.bytes.strip_prefix(*method).is_some_and(|rest| rest.starts_with(b" /"))
        };
        HTTP_METHODS.into_iter().find(is_it)
    }

    fn http(self) -> Option<Opening> {
        self.http_method()?;
        let end = self.bytes.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        let next = Self { bytes: end.map_or(&[], |end| &self.bytes[end + 4..]), ..self };
        Some(if next.http_method().is_some() { Opening::Batch } else { Opening::Request })
    }

    /// The name of the first command, and where that command ends if the head tells.
    fn redis_command(self) -> Option<(&'a [u8], Option<usize>)> {
        let (words, start) = self.redis_number(b'*', 0)?;
        let (name_bytes, name_start) = self.redis_number(b'$', start)?;
        let name = self.bytes.get(name_start..name_start + name_bytes)?;
        let skip_word = |at: usize, _| {
            let (bytes, start) = self.redis_number(b'$', at)?;
            Some(start + bytes + 2)
        };
        Some((name, (0..words).try_fold(start, skip_word)))
    }

    /// The number in a line such as `$3`, and where the next line begins.
    fn redis_number(self, mark: u8, at: usize) -> Option<(usize, usize)> {
        let line = self.bytes.get(at..)?.strip_prefix(&[mark])?;
        let digits = line.iter().position(|byte| *byte == b'\r')?;
        let number: u32 = str::from_utf8(&line[..digits]).ok()?.parse().ok()?;
        Some((number as usize, at + digits + 3))
    }

    fn redis(self) -> Option<Opening> {
        let (_, end) = self.redis_command()?;
        Some(if end.is_some_and(|end| end < self.read_bytes) {
            Opening::Batch
        } else {
            Opening::Request
        })
    }

    /// The command of a protocol of lines, such as memcached's.
    fn first_word(self) -> Option<&'a [u8]> {
        const MAX_COMMAND_BYTES: usize = 16;
        let end = self.bytes.windows(2).position(|bytes| bytes == b"\r\n")?;
        let line = &self.bytes[..end];
        let word = line.split(|byte| *byte == b' ').next()?;
        let is_text = line.iter().all(|byte| (b' '..=b'~').contains(byte));
        let is_command = (1..=MAX_COMMAND_BYTES).contains(&word.len())
            && word.iter().all(u8::is_ascii_alphabetic);
        (is_text && is_command).then_some(word)
    }

    fn is_one_way(self) -> bool {
        let first_line = self.bytes.split(|byte| *byte == b'\r').next().unwrap_or_default();
        match self.bytes {
            // PostgreSQL: goodbye, and a standby's two reports.
            b"X\0\0\0\x04" | [b'd', 0, 0, 0, _, b'r' | b'h', ..] => true,
            // MySQL: goodbye, and the closing of a statement. A server may have read their headers first.
            [1, 0, 0, 0, 1] | [5, 0, 0, 0, 0x19, _, _, _, _] | [0x19, _, _, 0, 0] => true,
            // Redis: a replica's report. memcached: a command that asks for no reply.
            bytes => {
                bytes.get(4..).is_some_and(|rest| rest.starts_with(b"$8\r\nREPLCONF\r\n$3\r\nACK"))
                    || (first_line.ends_with(b" noreply") && self.first_word().is_some())
            }
        }
    }

    fn sql(self) -> Option<&'a [u8]> {
        const MYSQL_QUERY: u8 = 0x03;
        const MYSQL_PREPARE: u8 = 0x16;
        let string = |bytes: &'a [u8], index: usize| bytes.split(|byte| *byte == 0).nth(index);
        let text = match self.bytes {
            // PostgreSQL: a query; one to parse, after its name; the name of one to run, after a portal's.
            [b'Q', 0, _, _, _, rest @ ..] => string(rest, 0)?,
            [b'P' | b'B', 0, _, _, _, rest @ ..] => string(rest, 1)?,
            [_, _, 0, 0, MYSQL_QUERY | MYSQL_PREPARE, rest @ ..]
            | [MYSQL_QUERY | MYSQL_PREPARE, rest @ ..] => {
                // MySQL 8 puts a count of no attributes before the text.
                rest.strip_prefix(&[0, 1]).unwrap_or(rest)
            }
            _ => return None,
        };
        let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
        (text.len() > 2 && text.iter().all(is_text)).then_some(text)
    }
}

/// A part of a path that is a number, a UUID or a hash becomes `{id}`.
fn without_id(part: &[u8]) -> &[u8] {
    const LEAST_HASH_BYTES: usize = 16;
    let is_number = !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    let is_hash = part.len() >= LEAST_HASH_BYTES
        && part.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    if is_number || is_hash { b"{id}" } else { part }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn head(bytes: &[u8]) -> Head<'_> {
        Head { bytes, read_bytes: bytes.len() }
    }

    #[test]
    fn the_first_bytes_tell_what_turns_cannot() {
        use Opening::*;
        let cases: [(&[u8], Opening); 14] = [
            (b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", Request),
            (b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", Request),
            (b"GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n", Batch),
            (b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", Request),
            (b"*1\r\n$4\r\nPING\r\n*1\r\n$4\r\nPING\r\n", Batch),
            (b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$9000\r\nabc", Request),
            (b"*3\r\n$8\r\nREPLCONF\r\n$3\r\nACK\r\n$1\r\n7\r\n", OneWay),
            (b"set k 0 0 1 noreply\r\na\r\n", OneWay),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Multiplexed),
            (b"\0\0\x09\x01\x05\0\0\x02\x33", Multiplexed),
            (b"\x16\x03\x01\x02\0\x01", TlsHandshake),
            (b"\x17\x03\x03\0\x13", TlsAlert),
            (b"\x17\x03\x03\0\x53", TlsData),
            // A length of four bytes, as Kafka and Thrift have it.
            (b"\0\0\0\x01\0\x03\0\x01\x01", Unknown),
        ];
        for (bytes, opening) in cases {
            assert_eq!(head(bytes).opening(), opening, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn a_label_has_no_values_in_it() {
        let cases: [(&[u8], &str); 9] = [
            (b"GET /users/17/cart?token=secret HTTP/1.1\r\n", "GET /users/{id}/cart"),
            (b"PUT /a/123e4567-e89b-12d3-a456-426614174000 HTTP/1.1", "PUT /a/{id}"),
            (b"*2\r\n$4\r\nauth\r\n$6\r\nsecret\r\n", "AUTH"),
            (b"get secret\r\n", "GET"),
            (b"Q\0\0\0\x20select *\n from t where a = 'secret'\0", "select * from t where a = ?"),
            (b"Q\0\0\x01\x20select 'a secret that is cut sho", "select ?"),
            (b"P\0\0\0\x20name\0select $1\0\0\0", "select $?"),
            (b"\x09\0\0\0\x03select 7", "select ?"),
            (b"\x03select 7", "select ?"),
        ];
        for (bytes, label) in cases {
            assert_eq!(head(bytes).label().as_deref(), Some(label.as_bytes()));
        }
        assert_eq!(head(b"\x16\x03\x01\x02\0\x01").label(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_bytes_cause_a_panic(text in r"(GET /|\*[0-9]{1,11}\r\n|\$[0-9]{1,11}\r\n|\r\n|[QPB]\x00|\x03|.){0,12}") {
            let head = head(text.as_bytes());
            let _: Opening = head.opening();
            prop_assert!(head.label().is_none_or(|label| label.len() <= 3 * text.len()));
        }
    }
}
