//! Turns the markers that `datool.h` has left in a file into probes.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    catalog::{Catalog, Finding},
    probe::{Meaning, ProbeSet, UserProbe},
};
use crate::{
    event::{FunctionKind, Method, Site},
    session::CaptureSpec,
    symbols::elf::{Arch, Elf, Marker},
};

/// A note that points anywhere else is wrong, and a breakpoint there could corrupt the target.
pub(super) fn is_at_nop(file: &Elf, address: u64) -> bool {
    let nop: &[u8] = match file.arch {
        Arch::X86_64 => &[0x90],
        Arch::Aarch64 => &[0x1f, 0x20, 0x03, 0xd5],
    };
    file.is_code(address)
        && file.read(address..address.saturating_add(nop.len() as u64)).as_deref() == Some(nop)
}

/// The linker points the notes of code that it has dropped at no code.
pub(super) fn live_markers(file: &Elf) -> impl Iterator<Item = Marker> {
    file.markers().into_iter().filter(|marker| file.is_code(marker.address) && marker.address != 0)
}

/// All markers of one tag are one site, so any of its ends closes any of its beginnings.
pub(in crate::symbols) fn probe_set(
    file: &Arc<Elf>,
    pid: Option<u32>,
    spec: &CaptureSpec,
    catalog: &mut Catalog,
) -> ProbeSet {
    let mut by_tag: BTreeMap<String, Vec<Marker>> = BTreeMap::new();
    for marker in live_markers(file).filter(|marker| marker.begins_region().is_some()) {
        by_tag.entry(marker.name.clone()).or_default().push(marker);
    }
    let mut probes = BTreeMap::new();
    for (tag, markers) in by_tag.into_iter().filter(|(tag, _)| !spec.is_excluded(tag)) {
        let has = |is_begin| markers.iter().any(|marker| marker.begins_region() == Some(is_begin));
        if !markers.iter().all(|marker| is_at_nop(file, marker.address)) {
            catalog.skip(&tag, &file.name, "a marker of the region is not at a `nop`");
            continue;
        }
        if !has(true) || !has(false) {
            catalog.skip(
                &tag,
                &file.name,
                "a region needs DATOOL_BEGIN and DATOOL_END with the same tag in one binary",
            );
            continue;
        }
        let site =
            catalog.add_site(Site::new(&tag, &file.name, FunctionKind::Region, Method::Marker));
        let first = markers.iter().find(|marker| marker.begins_region() == Some(true));
        catalog.findings.push(Finding {
            name: tag,
            module: file.name.clone(),
            file_offset: first.and_then(|marker| file.file_offset(marker.address)),
            method: Some("region"),
            reason: String::new(),
        });
        for marker in markers {
            let (is_begin, address) = (marker.begins_region() == Some(true), marker.address);
            let meaning =
                if is_begin { Meaning::entry(site) } else { Meaning::function_return(site, false) };
            // Ends come first: when probes go live one by one, no beginning may precede its ends.
            probes
                .extend(file.file_offset(address).map(|file_offset| {
                    ((is_begin, address), UserProbe::new(file_offset, meaning))
                }));
        }
    }
    ProbeSet {
        file: Arc::clone(file),
        pid,
        executable_inode: None,
        probes: probes.into_values().collect(),
    }
}
