//! Turns the names of probe events into sites.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::{
    event::{FunctionKind, Method, Note, Sink, Site, SiteId},
    session::LegacyConfig,
    symbols::display_name,
};

#[derive(Default)]
pub(super) struct Sites {
    ids: FxHashMap<Vec<u8>, (SiteId, FunctionKind)>,
    /// The site of the entry probe at each address.
    by_address: FxHashMap<Vec<u8>, (SiteId, FunctionKind)>,
    /// By site. It changes only with the process, so this saves nearly all look-ups above.
    last_address: Vec<Vec<u8>>,
    /// With a config, events that it does not name are ignored.
    is_closed: bool,
}

impl Sites {
    pub(super) fn new(config: Option<&LegacyConfig>, sink: &mut impl Sink) -> Self {
        let mut sites = Self { is_closed: config.is_some(), ..Self::default() };
        let Some(config) = config else { return sites };
        for name in &config.kernel {
            sites.add(name.as_bytes(), FunctionKind::Kernel, None, sink);
        }
        for event in &config.user_events {
            sites.add(event.as_bytes(), FunctionKind::User, None, sink);
        }
        for wanted in &config.user {
            let event = format!("u{}_{}", wanted.legacy_line.unwrap_or(0), wanted.pattern.text());
            let binary =
                wanted.module.as_ref().and_then(|path| Path::new(path).file_name()?.to_str());
            sites.add(event.as_bytes(), FunctionKind::User, binary, sink);
        }
        sites
    }

    #[inline]
    pub(super) fn of_entry(
        &mut self,
        event: &[u8],
        address: &[u8],
        sink: &mut impl Sink,
    ) -> Option<(SiteId, FunctionKind)> {
        let found = self.find(event, address, sink)?;
        let last = &mut self.last_address[found.0 as usize];
        if last != address {
            *last = address.into();
            // The kernel prints an entry as `name+0x0/SIZE`, and as `name` at its return.
            let end = memchr::memmem::find(address, b"+0x0/").unwrap_or(address.len());
            self.by_address.insert(address[..end].into(), found);
        }
        Some(found)
    }

    /// da-tool and perf name a return probe after its entry's. Any other is known by its address.
    #[inline]
    pub(super) fn of_return(
        &mut self,
        event: &[u8],
        addresses: [&[u8]; 2],
        sink: &mut impl Sink,
    ) -> Option<(SiteId, FunctionKind)> {
        if let Some(entry) = event.strip_suffix(b"__return") {
            return self.find(entry, addresses[1], sink);
        }
        let known = addresses.iter().rev().find_map(|address| self.by_address.get(*address));
        known.copied().or_else(|| self.find(event, addresses[1], sink))
    }

    #[inline]
    fn find(
        &mut self,
        event: &[u8],
        address: &[u8],
        sink: &mut impl Sink,
    ) -> Option<(SiteId, FunctionKind)> {
        if let Some(known) = self.ids.get(event) {
            return Some(*known);
        }
        // Kernel addresses are symbols, or have their top bits set.
        let digits = address.strip_prefix(b"0x").unwrap_or(address);
        let is_user = digits.len() < 16 && digits.iter().all(u8::is_ascii_hexdigit);
        let kind = if is_user { FunctionKind::User } else { FunctionKind::Kernel };
        (!self.is_closed).then(|| self.add(event, kind, None, sink))
    }

    fn add(
        &mut self,
        event: &[u8],
        kind: FunctionKind,
        binary: Option<&str>,
        sink: &mut impl Sink,
    ) -> (SiteId, FunctionKind) {
        let id = self.ids.len() as SiteId;
        *self.ids.entry(event.into()).or_insert_with(|| {
            self.last_address.push(Vec::new());
            let event = String::from_utf8_lossy(event);
            let is_line = |prefix: &str| {
                prefix.strip_prefix('u').is_some_and(|number| number.parse::<u32>().is_ok())
            };
            let site = match (kind, event.split_once('_').filter(|(prefix, _)| is_line(prefix))) {
                (FunctionKind::User, Some((line, symbol))) => Site::new(
                    &display_name(symbol),
                    binary.unwrap_or(line),
                    kind,
                    Method::Trampoline,
                ),
                (FunctionKind::User, None) => {
                    Site::new(&display_name(&event), "user", kind, Method::Trampoline)
                }
                _ => Site::new(&event, "kernel", kind, Method::Kprobe),
            };
            sink.note(&Note::Site(Site { legacy_name: Some(event.into()), ..site }));
            (id, kind)
        })
    }
}
