//! Turns the record of a read or a write on a connection into its events, and gives each listener a site.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use datool_common::{
    COUNTED_LISTENERS, HeadRecord, TransferRecord, Turn, WithheldRecord, kind, phase, transfer,
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes as _;

use super::{labels, protocols::Head};
use crate::{
    capture::{OwnerId, Owners, Server},
    event::{
        EventKind, FunctionKind, LABEL, Method, Piece, Role, Site, SiteId, SocketStep, Transfer,
        Value, ValueName,
    },
    session::{RequestProbes, ServerAddress},
    symbols::SiteList,
};

/// So many listeners get sites of their own, and as many upstreams. A crawler has upstreams without end.
const MAX_ADDRESSES: usize = 256;
/// The same for the listeners of a whole node's targets.
const MAX_SHARED_ADDRESSES: usize = 4096;
/// The first listeners get their turns counted in the kernel at once. The other half of the room there is kept for
/// those that have so many reads within a second.
const PROMPT_LISTENERS: usize = COUNTED_LISTENERS as usize / 2;
const BUSY_READS: u32 = 200;

/// The bits of a record that the recording keeps, and their values there.
const KEPT_FLAGS: [(u16, u8); 5] = [
    (transfer::NAGLE, Transfer::NAGLE),
    (transfer::ACCEPTED, Transfer::ACCEPTED),
    (transfer::BEFORE_ACCEPT, Transfer::BEFORE_ACCEPT),
    (transfer::WROTE_SINCE, Transfer::WROTE_SINCE),
    (transfer::FULL, Transfer::FULL),
];

/// The sites by their owners and their addresses; `None` is that of all further addresses.
type Sites = FxHashMap<(OwnerId, Option<ServerAddress>), SiteId>;

#[derive(Default)]
pub(super) struct TransferDecoder {
    wanted: RequestProbes,
    owners: Owners,
    reported: Sites,
    /// The sites of upstreams, and of the listeners that nobody has asked about.
    helpers: Sites,
    packed_label: Vec<u8>,
    /// By the keys of listeners that the kernel has sent: a second, and how many reads each has had in that.
    recent_reads: FxHashMap<u64, (u64, u32)>,
    /// The listeners whose turns the kernel should count, with their sites. Nobody has taken these yet.
    pub(super) new_listeners: Vec<(u64, SiteId)>,
}

impl TransferDecoder {
    pub(super) fn new(wanted: RequestProbes, owners: Owners) -> Self {
        Self { wanted, owners, ..Self::default() }
    }

    #[inline(never)]
    pub(super) fn decode(
        &mut self,
        bytes: &[u8],
        sites: &SiteList,
        mut emit: impl FnMut(EventKind),
    ) -> Option<()> {
        let (record, _) = TransferRecord::ref_from_prefix(bytes).ok()?;
        let (site, is_reported) = self.site_of(record, sites)?;
        self.note_listener(record.listener_key, site, record.header.time_ns);
        let mut transfer = Transfer {
            site,
            socket: record.socket,
            link: record.link,
            sender_pid: record.sender_pid,
            waited_ns: 0,
            bytes: record.bytes.try_into().unwrap_or(u16::MAX),
            step: SocketStep::Write,
            flags: kept_flags(record.flags),
        };
        if record.replaced_socket != 0 {
            let (socket, step) = (record.replaced_socket, SocketStep::Gone);
            let nothing = Transfer { link: 0, sender_pid: 0, bytes: 0, flags: 0, ..transfer };
            emit(EventKind::Transfer(Transfer { socket, step, ..nothing }));
        }
        match record.header.kind {
            kind::SOCKET_CLOSE => transfer.step = SocketStep::Close,
            kind::SOCKET_UNSENT => transfer.step = SocketStep::Unsent,
            kind::SOCKET_DROPS => transfer.step = SocketStep::Drops,
            kind::SOCKET_UNSEEN => transfer.step = SocketStep::UnseenRead,
            kind::SOCKET_UNREAD => {
                transfer.step = SocketStep::Unread;
                transfer.waited_ns = record.header.time_ns.saturating_sub(record.arrived_ns);
            }
            kind::SOCKET_READ if record.bytes == 0 => transfer.step = SocketStep::EndOfData,
            kind::SOCKET_READ => {
                let HeadRecord { head, head_bytes, .. } = HeadRecord::ref_from_bytes(bytes).ok()?;
                let head = Head {
                    bytes: head.get(..*head_bytes as usize)?,
                    read_bytes: record.bytes as usize,
                };
                transfer.step = SocketStep::Read(head.opening());
                transfer.waited_ns = match record.arrived_ns {
                    0 => Transfer::UNKNOWN_WAIT,
                    arrived_ns => record.header.time_ns.saturating_sub(arrived_ns),
                };
                if self.wanted.has_labels && is_reported {
                    self.emit_label(head, &mut emit);
                }
            }
            kind::SOCKET_WITHHELD => {
                let turn = &WithheldRecord::ref_from_bytes(bytes).ok()?.turn;
                return self.decode_withheld(
                    site,
                    record.socket,
                    turn,
                    record.header.time_ns,
                    emit,
                );
            }
            _ => {}
        }
        emit(EventKind::Transfer(transfer));
        Some(())
    }

    /// Emits a withheld turn's reads as one, and then its writes, as events from the moment `now_ns`.
    pub(super) fn decode_withheld(
        &mut self,
        site: SiteId,
        socket: u32,
        turn: &Turn,
        now_ns: u64,
        mut emit: impl FnMut(EventKind),
    ) -> Option<()> {
        let bytes = turn.head.get(..turn.head_bytes.into())?;
        let head = Head { bytes, read_bytes: turn.read_bytes as usize };
        if self.wanted.has_labels && self.reported.values().any(|reported| *reported == site) {
            self.emit_label(head, &mut emit);
        }
        let late_us = |ns: u64| (now_ns.saturating_sub(ns) / 1000).try_into().unwrap_or(u32::MAX);
        let read = Transfer {
            site,
            socket,
            link: late_us(turn.read_ns),
            sender_pid: 0,
            waited_ns: turn.read_ns.saturating_sub(turn.arrived_ns),
            bytes: turn.read_bytes.try_into().unwrap_or(u16::MAX),
            step: SocketStep::Read(head.opening()),
            flags: kept_flags(turn.flags) | Transfer::ACCEPTED | Transfer::LATE,
        };
        emit(EventKind::Transfer(read));
        if turn.phase == phase::WITHHELD_REPLY {
            // The kernel has not kept the size, and only a few small ones tell anything.
            let (step, link, bytes) = (SocketStep::Write, late_us(turn.written_ns), u16::MAX);
            emit(EventKind::Transfer(Transfer { step, link, bytes, waited_ns: 0, ..read }));
        }
        Some(())
    }

    fn note_listener(&mut self, key: u64, site: SiteId, time_ns: u64) {
        let known = self.recent_reads.len();
        if key == 0 || (known >= MAX_SHARED_ADDRESSES && !self.recent_reads.contains_key(&key)) {
            return;
        }
        let is_prompt = known < PROMPT_LISTENERS && !self.recent_reads.contains_key(&key);
        let second = time_ns / 1_000_000_000;
        let recent = self.recent_reads.entry(key).or_default();
        *recent = (second, if recent.0 == second { recent.1.saturating_add(1) } else { 1 });
        if is_prompt || recent.1 == BUSY_READS {
            self.new_listeners.push((key, site));
        }
    }

    fn emit_label(&mut self, head: Head<'_>, emit: impl FnMut(EventKind)) {
        if let Some(label) = labels::of(head) {
            self.packed_label.clear();
            Value::Text { bytes: &label, is_cut: false }.pack(&mut self.packed_label);
            Piece::all_of(&self.packed_label).map(EventKind::Values).for_each(emit);
        }
    }

    /// Also says whether the requests of that site are to be reported.
    fn site_of(&mut self, record: &TransferRecord, sites: &SiteList) -> Option<(SiteId, bool)> {
        let address = address_of(record)?;
        let is_served =
            record.flags & (transfer::ACCEPTED | transfer::BYSTANDER) == transfer::ACCEPTED;
        let is_reported = is_served && self.wanted.has(&address);
        let known = if is_reported { &mut self.reported } else { &mut self.helpers };
        let mut key = (if is_reported { record.owner as OwnerId } else { 0 }, Some(address));
        if let Some(site) = known.get(&key) {
            return Some((*site, is_reported));
        }
        let is_shared = is_reported && self.owners.are_several();
        if known.len() >= if is_shared { MAX_SHARED_ADDRESSES } else { MAX_ADDRESSES } {
            key.1 = None;
        }
        let site = known.entry(key).or_insert_with_key(|(owner, address)| {
            sites.add(if is_reported {
                listener_site(
                    &self.owners.add_server(*owner, address.clone()),
                    self.wanted.has_labels,
                )
            } else {
                Site {
                    role: Role::Helper,
                    ..listener_site(&Server::address_text(address.as_ref()), false)
                }
            })
        });
        Some((*site, is_reported))
    }
}

fn kept_flags(bits: u16) -> u8 {
    KEPT_FLAGS.iter().filter(|(bit, _)| bits & bit != 0).map(|(_, flag)| flag).sum()
}

fn listener_site(name: &str, has_labels: bool) -> Site {
    let mut site = Site::new(name, "socket", FunctionKind::Request, Method::Socket);
    if has_labels {
        site.values.push(ValueName { expression: LABEL.into(), is_text: true });
    }
    site
}

fn address_of(record: &TransferRecord) -> Option<ServerAddress> {
    let bytes = record.address.get(..record.address_bytes.into())?;
    let is_any = record.flags & transfer::ANY_ADDRESS != 0;
    let ip: IpAddr = match (i32::from(record.family), bytes) {
        (libc::AF_UNIX, [0, name @ ..]) => {
            let name = String::from_utf8_lossy(name);
            return Some(ServerAddress::Unix(format!("@{}", name.trim_end_matches('\0'))));
        }
        (libc::AF_UNIX, _) => {
            let path = bytes.split(|byte| *byte == 0).next()?;
            return Some(ServerAddress::Unix(String::from_utf8_lossy(path).into()));
        }
        (libc::AF_INET, _) if is_any => Ipv4Addr::UNSPECIFIED.into(),
        (libc::AF_INET, _) => <[u8; 4]>::try_from(bytes).ok()?.into(),
        _ if is_any => Ipv6Addr::UNSPECIFIED.into(),
        _ => <[u8; 16]>::try_from(bytes).ok()?.into(),
    };
    Some(ServerAddress::Tcp(SocketAddr::new(ip.to_canonical(), record.port)))
}
