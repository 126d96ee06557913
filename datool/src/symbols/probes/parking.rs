//! The probes that show a goroutine's waits, which the kernel never hears of.
//!
//! Every wait goes through `runtime.gopark`, which returns when the goroutine runs again. Whoever ends
//! a wait calls `runtime.ready`, except for the network poller.

use std::sync::Arc;

use datool_common::parking;

use super::{
    catalog::Catalog,
    inspection::Inspection,
    probe::{Meaning, ProbeSet, UserProbe},
};
use crate::{
    event::{FunctionKind, Method, Role, Site},
    symbols::{
        code::{Destination, Refusal},
        elf::Elf,
    },
};

fn inspect(file: &Elf, name: &str) -> Result<(u64, Inspection), Refusal> {
    let symbol = file.table().symbols.iter().find(|symbol| symbol.symbol == name);
    let address = symbol.ok_or("its runtime's functions have no names")?.address;
    Ok((address, Inspection::of(file, address, true, 0)?))
}

pub(super) fn probe_set(
    file: &Arc<Elf>,
    pid: Option<u32>,
    catalog: &mut Catalog,
) -> Result<ProbeSet, Refusal> {
    const PARK: &str = "runtime.gopark";
    const READY: &str = "runtime.ready";
    let ((_, park), (ready_at, _)) = (inspect(file, PARK)?, inspect(file, READY)?);
    let exits = park.exits?;
    let mut helper = |name, is_entry_only, is_entry_stepped| {
        let site = Site::new(name, &file.name, FunctionKind::User, Method::Exits);
        catalog.add_site(Site {
            role: Role::Helper,
            parks: true,
            is_entry_only,
            is_entry_stepped,
            ..site
        })
    };
    let (parks, readies) = (helper(PARK, false, park.is_entry_stepped), helper(READY, true, true));
    // Returns come first: when probes go live one by one, no park may precede its end.
    let returns = exits.iter().filter(|exit| exit.destination == Destination::Caller);
    let returns = returns
        .map(|exit| (exit.address, Meaning::function_return(parks, false), parking::RESUMES));
    // Only the very first instruction is sure to find the argument in its register.
    let entries = [
        (ready_at, Meaning::entry(readies), parking::READIES),
        (park.entry, Meaning::entry(parks), parking::PARKS),
    ];
    let probe = |(address, meaning, parking): (u64, Meaning, u8)| {
        let meaning = Meaning { parking, ..meaning };
        Some(UserProbe { is_go: true, ..UserProbe::new(file.file_offset(address)?, meaning) })
    };
    let probes = returns.chain(entries).filter_map(probe).collect();
    Ok(ProbeSet { file: Arc::clone(file), pid, executable_inode: None, probes })
}
