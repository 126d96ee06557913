//! Looks at the first bytes of a read on an accepted socket.
//!
//! Requests are timed without any parser, by the turns of their connection. But turns cannot show that one read
//! has brought several requests, or that a message expects no reply. The common protocols show that in their
//! first bytes. Anything else is simply unknown.

use crate::event::Opening;

const HTTP_METHODS: [&[u8]; 9] =
    [b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE"];

/// The commands of Redis that wait for data.
const WAITING_COMMANDS: &str = "BLPOP BRPOP BRPOPLPUSH BLMOVE BLMPOP BZPOPMIN BZPOPMAX BZMPOP \
    SUBSCRIBE PSUBSCRIBE SSUBSCRIBE MONITOR SYNC PSYNC";

/// Whether the text's first letters are this word, in any case.
pub(super) fn starts_with_word(text: &[u8], word: &str) -> bool {
    let first = text.split(|byte| !byte.is_ascii_alphabetic()).next();
    first.is_some_and(|first| first.eq_ignore_ascii_case(word.as_bytes()))
}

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
        } else if self.is_long_poll() {
            Opening::LongPoll
        } else {
            known.unwrap_or(Opening::Unknown)
        }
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

    pub(super) fn http_method(self) -> Option<&'static [u8]> {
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
    pub(super) fn redis_command(self) -> Option<(&'a [u8], Option<usize>)> {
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
    pub(super) fn first_word(self) -> Option<&'a [u8]> {
        const MAX_COMMAND_BYTES: usize = 16;
        let end = self.bytes.windows(2).position(|bytes| bytes == b"\r\n")?;
        let line = &self.bytes[..end];
        let word = line.split(|byte| *byte == b' ').next()?;
        let is_text = line.iter().all(|byte| (b' '..=b'~').contains(byte));
        let is_command = (1..=MAX_COMMAND_BYTES).contains(&word.len())
            && word.iter().all(u8::is_ascii_alphabetic);
        (is_text && is_command).then_some(word)
    }

    /// Whether it asks Redis or PostgreSQL for what will come, however long that takes.
    fn is_long_poll(self) -> bool {
        let Some((command, _)) = self.redis_command() else {
            return matches!(self.bytes, [b'Q', 0, _, _, _, sql @ ..] if starts_with_word(sql, "LISTEN"));
        };
        let is_one_of = |names: &str| names.split(' ').any(|name| starts_with_word(command, name));
        let has_block =
            || self.bytes.windows(9).any(|it| it.eq_ignore_ascii_case(b"\r\nBLOCK\r\n"));
        is_one_of(WAITING_COMMANDS) || (is_one_of("XREAD XREADGROUP") && has_block())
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
        let cases: [(&[u8], Opening); 18] = [
            (b"*3\r\n$5\r\nblpop\r\n$1\r\nk\r\n$1\r\n0\r\n", LongPoll),
            (b"*3\r\n$5\r\nXREAD\r\n$5\r\nblock\r\n$1\r\n0\r\n", LongPoll),
            (b"*3\r\n$5\r\nXREAD\r\n$7\r\nstreams\r\n$1\r\nk\r\n", Request),
            (b"Q\0\0\0\x10listen jobs\0", LongPoll),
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_bytes_cause_a_panic(text in r"(GET /|\*[0-9]{1,11}\r\n|\$[0-9]{1,11}\r\n|\r\n|[QPB]\x00|\x03|.){0,12}") {
            let head = head(text.as_bytes());
            let _: Opening = head.opening();
            prop_assert!(crate::capture::stream::labels::of(head).is_none_or(|label| label.len() <= 3 * text.len()));
        }
    }
}
