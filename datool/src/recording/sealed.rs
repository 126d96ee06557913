//! Wraps any bytes in a valid envelope, so that tests and fuzzers reach what lies behind it.

use super::{
    Writer,
    chunk::{self, Header, Tag},
};
use crate::event::{FunctionKind, Method, Note, Sink as _, Site};

pub(super) fn append_chunk(file: &mut Vec<u8>, tag: Tag, raw: &[u8]) {
    let stored = zstd::bulk::compress(raw, 1).expect("memory suffices");
    let (stored_bytes, raw_bytes) = (stored.len() as u32, raw.len() as u32);
    Header { tag, stored_bytes, raw_bytes, checksum: crc32fast::hash(&stored) }.write(file);
    file.extend(stored);
}

/// A recording with a few sites, and then `content` as notes or as events.
pub(crate) fn sealed(content: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).expect("memory suffices");
    for (name, kind) in [
        ("a", FunctionKind::User),
        ("b", FunctionKind::User),
        ("s", FunctionKind::Syscall),
        ("k", FunctionKind::Kernel),
    ] {
        writer.note(&Note::Site(Site::new(name, "module", kind, Method::Trampoline)));
    }
    writer.flush();
    append_chunk(
        &mut file,
        if content.starts_with(b"[{") { chunk::NOTES } else { chunk::EVENTS },
        content,
    );
    file
}
