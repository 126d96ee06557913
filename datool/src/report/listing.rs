//! What `datool list` and `trace --dry-run` print.

use std::io::{self, Write};

use super::{printable, table::Table};
use crate::{event::Method, symbols::Finding};

pub(crate) fn write_listing(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    let mut sorted: Vec<&Finding> = findings.iter().collect();
    sorted.sort_by_key(|found| (&found.module, &found.name, found.file_offset));
    let mut table = Table::new(&["MODULE", "OFFSET", "METHOD"], "FUNCTION");
    for Finding { name, module, file_offset, method, reason } in sorted {
        let method = match method {
            None => "skipped",
            Some(Method::Trampoline) => "trampoline",
            Some(Method::Exits) => "exits",
            Some(Method::Marker) => "region",
            Some(Method::Kprobe | Method::Fentry | Method::Tracepoint | Method::Interrupt) => {
                "kernel"
            }
        };
        let offset = file_offset.map(|offset| format!("{offset:#x}")).unwrap_or_default();
        let name = if reason.is_empty() { name.clone() } else { format!("{name}  ({reason})") };
        table.row([printable(module), offset, method.into()], printable(&name));
    }
    table.write("", out)
}
