//! What `datool list` and `trace --dry-run` print.

use std::io::{self, Write};

use super::{printable, table::Table};
use crate::{parallel::sort_on_cores, symbols::Finding};

pub(crate) fn write_listing(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    let mut sorted = Vec::from_iter(findings.iter().map(|found| (found.name.as_str(), found)));
    // By module last: most listings have only one, and that sort then takes a single pass.
    sort_on_cores(&mut sorted, |(a, of_a), (b, of_b)| {
        a.cmp(b).then_with(|| of_a.file_offset.cmp(&of_b.file_offset))
    });
    sorted.sort_by_key(|(_, found)| &found.module);
    let mut table = Table::new(&["MODULE", "OFFSET", "METHOD"], "FUNCTION");
    for (_, Finding { name, module, file_offset, method, reason }) in sorted {
        let method = method.unwrap_or("skipped");
        let offset = file_offset.map(|offset| format!("{offset:#x}")).unwrap_or_default();
        let name = if reason.is_empty() { name } else { &[name, "  (", reason, ")"].concat() };
        table.row([printable(module), offset, method.into()], printable(name));
    }
    table.write("", out)
}
