//! Takes stray breakpoints out of a process, for `datool doctor --repair` and for a watcher's start.
//!
//! It attaches a probe to each place and removes it again. The kernel then restores the file's
//! byte, unless a live tracer has a probe there too, so datool writes to no process itself.

use anyhow::{Result, bail};

use super::facilities::load_idle;
use crate::{
    capture::{
        host::{self, threads},
        probes::{Linked, Scope, UserAttacher},
        process::ProbeHolder,
    },
    session::UserProbes,
    symbols::{Breakpoints, Memory, live_thread},
};

pub(crate) fn repair(pid: u32, found: &[Breakpoints]) -> Result<()> {
    if let Some((debugger, name)) = threads::debugger_of(pid) {
        bail!("the breakpoints may be those of {name} (pid {debugger})\nhelp: detach it first");
    }
    let holder = ProbeHolder::start()?;
    let (mut programs, _rings) = load_idle(&host::kernel_types()?)?;
    let attacher = UserAttacher::new(UserProbes::Auto, &programs, holder)?;
    let scope = Some(Scope { pid, tid: live_thread(pid).unwrap_or(pid) });
    let mut linked = Linked::default();
    for Breakpoints { file, offsets, .. } in found {
        let spot = |&offset| (crate::capture::kernel::sys::Spot { offset, semaphore_offset: 0 }, 0);
        let spots: Vec<_> = offsets.iter().map(spot).collect();
        attacher.link(&mut programs, file.descriptor(), scope, (&spots, false), &mut linked);
    }
    match linked.failures.first() {
        Some((_, error)) => bail!("the kernel refused a probe: {error}\nhelp: restart the process"),
        None => Ok(()),
    }
}

/// Repairs a process that has breakpoints, and returns how many have gone. One with jump probes is left alone.
pub(crate) fn repair_strays(pid: u32) -> Result<usize> {
    let search = || {
        let memory = Memory::open(pid).filter(|memory| !memory.has_jumps());
        memory.and_then(|memory| memory.breakpoints().ok()).unwrap_or_default()
    };
    let count = |found: &[Breakpoints]| found.iter().map(|file| file.offsets.len()).sum::<usize>();
    let found = search();
    if found.is_empty() || threads::debugger_of(pid).is_some() {
        return Ok(0);
    }
    repair(pid, &found)?;
    Ok(count(&found).saturating_sub(count(&search())))
}
