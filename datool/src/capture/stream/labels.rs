//! Makes a request's label of its first bytes: the method and the path, the command, or the shape of the SQL.
//!
//! A label has no query string, no argument and no literal, since those can be secret and would make every label
//! differ. A read can also begin in the middle of a message, so only known commands count as such.

use super::protocols::{Head, starts_with_word};
use crate::event::shape_of;

/// The commands of memcached, and those that are often typed to Redis.
const LINE_COMMANDS: &str = "GET GETS GAT GATS SET ADD REPLACE APPEND PREPEND CAS DELETE INCR DECR TOUCH STATS \
    VERSION MG MS MD MA MN PING INFO AUTH DEL KEYS QUIT";

const SQL_COMMANDS: &str = "SELECT INSERT UPDATE DELETE REPLACE MERGE WITH VALUES CALL DO BEGIN START COMMIT END \
    ROLLBACK SAVEPOINT RELEASE SET RESET SHOW USE EXPLAIN CREATE ALTER DROP TRUNCATE COPY LOAD LOCK UNLOCK PREPARE \
    EXECUTE DEALLOCATE DISCARD DECLARE FETCH CLOSE VACUUM ANALYZE OPTIMIZE REFRESH REINDEX GRANT REVOKE NOTIFY";

/// No command of Redis or of its modules is longer.
const MAX_COMMAND_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    PostgreSql,
    MySql,
}

pub(super) fn of(head: Head<'_>) -> Option<Vec<u8>> {
    http(head).or_else(|| sql(head.bytes)).or_else(|| command(head))
}

fn starts_with_one_of(text: &[u8], words: &str) -> bool {
    words.split(' ').any(|word| starts_with_word(text, word))
}

fn http(head: Head<'_>) -> Option<Vec<u8>> {
    let method = head.http_method()?;
    let target = &head.bytes[method.len() + 1..];
    let path = target.split(|byte| b" ?#;\r".contains(byte)).next()?;
    let parts = Vec::from_iter(path.split(|byte| *byte == b'/').map(without_id));
    Some([method, b" ", &parts.join(&b'/')].concat())
}

/// A part of a path that is a number, a UUID or a hash becomes `{id}`.
fn without_id(part: &[u8]) -> &[u8] {
    const LEAST_HASH_BYTES: usize = 16;
    let is_number = !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    let is_hash = part.len() >= LEAST_HASH_BYTES
        && part.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    if is_number || is_hash { b"{id}" } else { part }
}

fn command(head: Head<'_>) -> Option<Vec<u8>> {
    let of_redis = head.redis_command().map(|(command, _)| command);
    let of_line = || head.first_word().filter(|word| starts_with_one_of(word, LINE_COMMANDS));
    let command = of_redis.or_else(of_line)?;
    (command.len() <= MAX_COMMAND_BYTES).then(|| command.to_ascii_uppercase())
}

fn sql(bytes: &[u8]) -> Option<Vec<u8>> {
    const MYSQL_QUERY: u8 = 0x03;
    const MYSQL_PREPARE: u8 = 0x16;
    let string = |index: usize| bytes[5..].split(|byte| *byte == 0).nth(index);
    let (text, dialect) = match bytes {
        // PostgreSQL: a query; one to parse, after its name; the name of one to run, after a portal's.
        [b'Q', 0, _, _, _, ..] => (string(0)?, Dialect::PostgreSql),
        [b'P', 0, _, _, _, ..] => (string(1)?, Dialect::PostgreSql),
        [b'B', 0, _, _, _, 0, ..] => {
            let is_name = |name: &&[u8]| !name.is_empty() && name.iter().all(u8::is_ascii_graphic);
            return string(1).filter(is_name).map(shape_of);
        }
        // MySQL 8 puts a count of no attributes before the text.
        [_, _, 0, 0, MYSQL_QUERY | MYSQL_PREPARE, rest @ ..]
        | [MYSQL_QUERY | MYSQL_PREPARE, rest @ ..] => {
            (rest.strip_prefix(&[0, 1]).unwrap_or(rest), Dialect::MySql)
        }
        _ => return None,
    };
    let bare = without_texts(text, dialect);
    let words = bare.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let statement = Vec::from_iter(words).join(&b' ');
    let is_sql =
        starts_with_one_of(&statement, SQL_COMMANDS) && !statement.iter().any(u8::is_ascii_control);
    is_sql.then(|| shape_of(&statement))
}

/// The SQL without its comments, and with empty strings. It ends early where the end of a string is unsure: what
/// a backslash means depends on the server's settings.
fn without_texts(mut rest: &[u8], dialect: Dialect) -> Vec<u8> {
    let is_mysql = dialect == Dialect::MySql;
    let mut bare = Vec::new();
    while let Some(first) = rest.split_off_first() {
        let (replacement, closing): (&[u8], &[u8]) = match (first, rest.first()) {
            (b'\'', _) => (b"''", b"'"),
            (b'"', _) if is_mysql => (b"''", b"\""),
            (b'/', Some(b'*')) => (b" ", b"*/"),
            (b'-', Some(b'-')) => (b" ", b"\n"),
            (b'#', _) if is_mysql => (b" ", b"\n"),
            // This begins a string in dollar quotes, unless it is a parameter.
            (b'$', next) if !is_mysql && !next.is_some_and(u8::is_ascii_digit) => {
                bare.extend(b"''");
                break;
            }
            _ => {
                bare.push(*first);
                continue;
            }
        };
        bare.extend(replacement);
        match rest.windows(closing.len()).position(|bytes| bytes == closing) {
            Some(end) if !rest[..end].contains(&b'\\') => rest = &rest[end + closing.len()..],
            _ => break,
        }
    }
    bare
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(bytes: &[u8]) -> Option<String> {
        of(Head { bytes, read_bytes: bytes.len() }).map(|label| String::from_utf8(label).unwrap())
    }

    #[test]
    fn a_label_has_no_values_in_it() {
        let cases: [(&[u8], &str); 15] = [
            (b"GET /users/17/cart?token=secret HTTP/1.1\r\n", "GET /users/{id}/cart"),
            (b"PUT /a/123e4567-e89b-12d3-a456-426614174000 HTTP/1.1", "PUT /a/{id}"),
            (b"*2\r\n$4\r\nauth\r\n$6\r\nsecret\r\n", "AUTH"),
            (b"get secret\r\n", "GET"),
            (b"Q\0\0\0\x20select *\n from t where a = 'secret'\0", "select * from t where a = ?"),
            (b"Q\0\0\x01\x20select 'a secret that is cut sho", "select ?"),
            (b"Q\0\0\0\x20/* secret */ select \"a\" -- secret\n, 'it''s'\0", "select \"a\" , ?"),
            (b"Q\0\0\0\x20select $x$secret$x$, 1\0", "select ?"),
            (b"Q\0\0\0\x20select E'a\\' secret', 'secret'\0", "select E?"),
            (b"P\0\0\0\x20name\0select $1\0\0\0", "select $?"),
            (b"B\0\0\0\x20\0find_user\0\0\0\0\x01\0\0\0\x06secret", "find_user"),
            (b"\x09\0\0\0\x03select 7", "select ?"),
            (b"\x03select 7", "select ?"),
            (b"\x03select \"secret\", a # secret", "select ?, a"),
            (b"\x03select 'a\\' secret'", "select ?"),
        ];
        for (bytes, expected) in cases {
            assert_eq!(label(bytes).as_deref(), Some(expected));
        }
    }

    #[test]
    fn the_middle_of_a_message_has_no_label() {
        for bytes in [&b"\x16\x03\x01\x02\0\x01"[..], b"hunter\r\n", b"\x03a secret"] {
            assert_eq!(label(bytes), None);
        }
    }
}
