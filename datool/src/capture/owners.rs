//! Says whose each process and each listener is, in a trace that several targets share.
//!
//! The kernel side knows an owner only by its number. It passes that on to a process's children, and puts it into the
//! records of sockets. So a request is never laid to the wrong target, however short its process's life.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    event::REQUESTS_ON,
    session::{Members, Owner, Selector, ServerAddress},
};

/// Zero is [`Owner::only`].
pub(crate) type OwnerId = u16;

const OTHER_ADDRESSES: &str = "other addresses";

/// Where the requests of one site are served.
#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) owner_id: OwnerId,
    pub(crate) owner: Owner,
    /// `None` for all the addresses beyond the limit.
    pub(crate) address: Option<ServerAddress>,
}

impl Server {
    pub(crate) fn address_text(address: Option<&ServerAddress>) -> String {
        address.map_or(OTHER_ADDRESSES.into(), ServerAddress::to_string)
    }
}

struct Table {
    /// Those of the parts, unless the listeners' addresses tell them apart.
    labels: Option<Vec<String>>,
    by_id: Vec<Owner>,
    ids: BTreeMap<Owner, OwnerId>,
    by_pid: BTreeMap<u32, OwnerId>,
    process_changes: u64,
    /// By the names of their sites.
    servers: BTreeMap<String, Server>,
}

/// Copies share one table. The supervisor adds the processes, and the stream the listeners.
#[derive(Clone)]
pub(crate) struct Owners(Arc<Mutex<Table>>);

impl Default for Owners {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Table {
            labels: None,
            by_id: vec![Owner::only()],
            ids: BTreeMap::from([(Owner::only(), 0)]),
            by_pid: BTreeMap::new(),
            process_changes: 0,
            servers: BTreeMap::new(),
        })))
    }
}

impl Owners {
    pub(super) fn new(members: &Members) -> Self {
        let (owners, parts) = (Self::default(), members.parts());
        let has_pods = parts.iter().any(|part| matches!(part.selector, Selector::Pods(_)));
        if members.has_owners() && (parts.len() > 1 || has_pods) {
            owners.0.lock().labels = Some(parts.into_iter().map(|part| part.label).collect());
        }
        owners
    }

    /// Whether two listeners can have the same address and still be told apart.
    pub(super) fn are_several(&self) -> bool {
        self.0.lock().labels.is_some()
    }

    /// `None` if there are too many.
    pub(super) fn id_of(&self, owner: &Owner) -> Option<OwnerId> {
        let table = &mut *self.0.lock();
        if let Some(id) = table.ids.get(owner) {
            return Some(*id);
        }
        let id = table.by_id.len().try_into().ok()?;
        table.by_id.push(owner.clone());
        table.ids.insert(owner.clone(), id);
        Some(id)
    }

    pub(crate) fn set(&self, pid: u32, id: OwnerId) {
        let table = &mut *self.0.lock();
        if table.by_pid.insert(pid, id) != Some(id) {
            table.process_changes += 1;
        }
    }

    pub(crate) fn forget(&self, pid: u32) {
        let table = &mut *self.0.lock();
        if table.by_pid.remove(&pid).is_some() {
            table.process_changes += 1;
        }
    }

    /// How often a process has come, gone or got another owner. While this stays the same, so does [`Self::by_pid`].
    pub(crate) fn process_changes(&self) -> u64 {
        self.0.lock().process_changes
    }

    pub(super) fn of(&self, pid: u32) -> Option<Owner> {
        let table = self.0.lock();
        table.by_id.get(usize::from(*table.by_pid.get(&pid)?)).cloned()
    }

    /// All the processes of the targets.
    pub(crate) fn by_pid(&self) -> BTreeMap<u32, Owner> {
        let table = self.0.lock();
        let owner = |id: &OwnerId| table.by_id.get(usize::from(*id)).cloned();
        table.by_pid.iter().filter_map(|(pid, id)| Some((*pid, owner(id)?))).collect()
    }

    /// Returns the name for the listener's site.
    pub(super) fn add_server(&self, owner_id: OwnerId, address: Option<ServerAddress>) -> String {
        let table = &mut *self.0.lock();
        let owner = table.by_id.get(usize::from(owner_id)).cloned().unwrap_or_default();
        let mut name = format!("{REQUESTS_ON}{}", Server::address_text(address.as_ref()));
        if let Some(labels) = &table.labels {
            let has_pod_alone = owner.pod.is_some() && owner.parts.len() == 1;
            let parts = owner.parts.iter().filter(|_| !has_pod_alone);
            let words = owner.pod.iter().chain(parts.filter_map(|part| labels.get(*part)));
            name += &format!(" of {}", Vec::from_iter(words.map(String::as_str)).join(", "));
        }
        table.servers.insert(name.clone(), Server { owner_id, owner, address });
        name
    }

    pub(crate) fn server(&self, site_name: &str) -> Option<Server> {
        self.0.lock().servers.get(site_name).cloned()
    }

    /// How many listeners there have been, and how many owners.
    pub(crate) fn sizes(&self) -> (usize, usize) {
        let table = self.0.lock();
        (table.servers.len(), table.by_id.len())
    }
}
