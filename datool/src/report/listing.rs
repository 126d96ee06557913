//! What `datool list` and `trace --dry-run` print.

use std::io::{self, Write};

use super::{printable, table::Table};
use crate::symbols::Finding;

pub(crate) fn write_listing(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    let mut sorted: Vec<&Finding> = findings.iter().collect();
    sorted.sort_by_key(|found| (&found.module, &found.name, found.file_offset));
    let mut table = Table::new(&["MODULE", "OFFSET", "METHOD"], "FUNCTION");
    for Finding { name, module, file_offset, method, reason } in sorted {
        let method = method.unwrap_or("skipped");
        let offset = file_offset.map(|offset| format!("{offset:#x}")).unwrap_or_default();
        let name = if reason.is_empty() { name.clone() } else { format!("{name}  ({reason})") };
        table.row([printable(module), offset, method.into()], printable(&name));
    }
    table.write("", out)
}
