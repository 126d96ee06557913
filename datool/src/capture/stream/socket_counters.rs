//! The counters of whole sockets, such as memory traffic and energy. Nothing says which thread caused
//! how much of them, so they are read only when the trace begins and when it ends.

use std::{
    fs::File,
    io::{self, Read as _},
};

use crate::{
    capture::{host::events::ListedEvent, kernel::sys},
    event::{Note, SocketCount},
};

struct Open {
    /// Without an amount yet.
    count: SocketCount,
    scale: f64,
    events: Vec<File>,
    at_begin: Option<u64>,
}

impl Open {
    /// One that has had to give its place up to another reads as empty.
    fn total(&self) -> Option<u64> {
        self.events.iter().try_fold(0_u64, |sum, mut event| {
            let mut bytes = [0; 8];
            event.read_exact(&mut bytes).ok().map(|()| sum.wrapping_add(u64::from_ne_bytes(bytes)))
        })
    }
}

#[derive(Default)]
pub(in crate::capture) struct SocketCounters(Vec<Open>);

impl SocketCounters {
    pub(super) fn open(&mut self, name: &str, listed: ListedEvent) -> io::Result<()> {
        let mut events = Vec::new();
        for (event, cpus) in &listed.parts {
            for cpu in cpus.iter().flatten() {
                events.push(sys::open_counter(event.kind, event.configs, *cpu)?.into());
            }
        }
        let count = SocketCount { name: name.into(), amount: 0.0, unit: listed.unit };
        self.0.push(Open { count, scale: listed.scale, events, at_begin: None });
        Ok(())
    }

    pub(in crate::capture) fn begin(&mut self) {
        self.0.iter_mut().for_each(|open| open.at_begin = open.total());
    }

    pub(in crate::capture) fn end(&self) -> impl Iterator<Item = Note> {
        self.0.iter().map(|open| match open.at_begin.zip(open.total()) {
            Some((first, last)) => {
                let amount = last.wrapping_sub(first) as f64 * open.scale;
                Note::SocketCount(SocketCount { amount, ..open.count.clone() })
            }
            None => Note::Warning {
                text: format!(
                    "{} is left out: the socket has fewer counters than are in use",
                    open.count.name
                ),
            },
        })
    }
}
