//! What the events that are kept may need from those that were dropped: threads, names and open calls.
//!
//! A call that was open at the start of a recording and returns in it needs nothing: it has no entry, and
//! counts as incomplete. One that is still open at the end would not be seen at all, so it gets an entry
//! at the start. Either way its length is only a lower bound.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::event::{
    Comm, CoverageChange, Event, EventKind, LASTING_PEER_NAMES, Level, Newcomer, Note, Sink, Step,
    TaskState, ThreadSnapshot,
};

const MAX_WARNINGS: usize = 50;

#[derive(Clone, Copy, Default)]
struct Thread {
    pid: u32,
    comm: Comm,
    cpu: u32,
    /// `None` unless it is known to be off the CPU.
    off_cpu: Option<TaskState>,
}

#[derive(Clone, Default)]
pub(super) struct Past {
    /// The live ones, by id.
    threads: BTreeMap<u32, Thread>,
    peer_names: VecDeque<Event>,
    warnings: VecDeque<Note>,
    /// The changes of coverage that still hold.
    coverage: Vec<Note>,
    level: Level,
    /// The processes that are traced only because a target waits for them.
    bystanders: BTreeSet<u32>,
    /// For how long each cgroup's CPU limit has held it back.
    pub(super) throttled_ns: BTreeMap<String, u64>,
    entries: Vec<Event>,
    /// The starts of the calls that are open at the stream's end, in order.
    pub(super) open_since_ns: Vec<u64>,
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    list.drain(..list.len().saturating_sub(most - 1));
    list.push_back(item);
}

impl Past {
    pub(super) fn forget_ended_calls(&mut self) {
        self.entries.retain(|entry| self.open_since_ns.binary_search(&entry.time_ns).is_ok());
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = Note> {
        self.threads.iter().map(|(&tid, &Thread { pid, comm, cpu, off_cpu })| {
            // The analysis takes an `R` for no more than a suspicion.
            let state = match off_cpu {
                Some(TaskState::Sleeping) => 'S',
                Some(TaskState::Blocked) => 'D',
                Some(TaskState::Stopped) => 'T',
                _ => 'R',
            };
            Note::Thread(ThreadSnapshot {
                pid,
                tid,
                comm: comm.text(),
                state,
                cpu,
                ..ThreadSnapshot::default()
            })
        })
    }

    /// Tells a stream that begins at this moment all that it knows.
    pub(super) fn introduce(&self, time_ns: u64, sink: &mut impl Sink) {
        for note in self.warnings.iter().chain(&self.coverage) {
            sink.note(note);
        }
        let level =
            (self.level != Level::Full).then_some(CoverageChange::Level { level: self.level });
        let bystanders = self.bystanders.iter().map(|&pid| {
            CoverageChange::Joined(Newcomer { pid, is_bystander: true, threads: Vec::new() })
        });
        for snapshot in self.snapshots() {
            sink.note(&snapshot);
        }
        for change in bystanders.chain(level) {
            sink.note(&Note::Coverage { time_ns, change });
        }
        // An entry shows that its thread runs, so one that does not must leave the CPU again.
        let latest = BTreeMap::from_iter(self.entries.iter().map(|entry| (entry.tid, *entry)));
        let switches = latest.into_values().filter_map(|entry| {
            let state = self.threads.get(&entry.tid)?.off_cpu?;
            Some(Event {
                kind: EventKind::SwitchOut { other_tid: 0, state, preempted: false },
                ..entry
            })
        });
        let events = self.peer_names.iter().chain(&self.entries).copied().chain(switches);
        for event in events {
            let cpu = self.threads.get(&event.tid).map_or(event.cpu, |thread| thread.cpu);
            sink.events(&[Event { time_ns, cpu, ..event }]);
        }
    }

    fn thread(&mut self, &Event { pid, tid, .. }: &Event) -> &mut Thread {
        self.threads.entry(tid).or_insert(Thread { pid, ..Thread::default() })
    }

    fn event(&mut self, event: &Event) {
        let Event { pid, tid, cpu, .. } = *event;
        match event.kind {
            EventKind::Call(call)
                if call.step == Step::Enter
                    && self.open_since_ns.binary_search(&event.time_ns).is_ok() =>
            {
                self.entries.push(*event)
            }
            EventKind::SwitchOut { state: TaskState::Dead, .. } => drop(self.threads.remove(&tid)),
            // Between bursts its last switch is not seen.
            EventKind::Exit => {
                self.threads.remove(&tid);
                self.bystanders.remove(&tid);
            }
            EventKind::SwitchOut { state, .. } => self.thread(event).off_cpu = Some(state),
            EventKind::SwitchIn { .. } => {
                *self.thread(event) = Thread { off_cpu: None, cpu, ..*self.thread(event) }
            }
            EventKind::Wake { .. } | EventKind::Loss { .. } => {
                let is_woken = matches!(event.kind, EventKind::Wake { .. });
                self.threads.entry(tid).and_modify(|thread| {
                    thread.off_cpu = thread.off_cpu.and(is_woken.then_some(TaskState::Runnable))
                });
            }
            EventKind::Start(comm) => {
                self.threads
                    .insert(tid, Thread { pid, comm, cpu, off_cpu: Some(TaskState::Runnable) });
            }
            EventKind::Exec(comm) => {
                self.threads.retain(|_, thread| thread.pid != pid);
                self.threads.insert(tid, Thread { pid, comm, cpu, off_cpu: None });
            }
            EventKind::Rename(comm) => self.thread(event).comm = comm,
            EventKind::PeerName { .. } => {
                push_bounded(&mut self.peer_names, *event, LASTING_PEER_NAMES)
            }
            _ => {}
        }
    }
}

impl Sink for Past {
    fn note(&mut self, note: &Note) {
        match note {
            &Note::Thread(ThreadSnapshot { pid, tid, ref comm, state, cpu, .. }) => {
                let off_cpu = match state {
                    'R' => None,
                    'D' => Some(TaskState::Blocked),
                    _ => Some(TaskState::Sleeping),
                };
                self.threads
                    .insert(tid, Thread { pid, comm: Comm::new(comm.as_bytes()), cpu, off_cpu });
            }
            Note::Warning { .. } => push_bounded(&mut self.warnings, note.clone(), MAX_WARNINGS),
            Note::Throttling(it) => drop(self.throttled_ns.insert(it.cgroup.clone(), it.total_ns)),
            Note::Coverage { change, .. } => match change {
                CoverageChange::Level { level } => {
                    self.level = *level;
                    self.threads.values_mut().for_each(|thread| thread.off_cpu = None);
                }
                CoverageChange::AttachedAgain { sites } => self.coverage.retain(|note| {
                    !matches!(note, Note::Coverage { change: CoverageChange::Detached { site }, .. } if sites.contains(site))
                }),
                CoverageChange::Detached { .. } | CoverageChange::Waits(_) => {
                    self.coverage.push(note.clone());
                }
                CoverageChange::Joined(newcomer) => {
                    self.bystanders.remove(&newcomer.pid);
                    self.bystanders.extend(newcomer.is_bystander.then_some(newcomer.pid));
                    for (tid, name) in &newcomer.threads {
                        let comm = Comm::new(name.as_bytes());
                        self.threads
                            .insert(*tid, Thread { pid: newcomer.pid, comm, ..Thread::default() });
                    }
                }
                CoverageChange::Left { pid } => self.threads.retain(|_, thread| thread.pid != *pid),
                _ => {}
            },
            _ => {}
        }
    }

    fn events(&mut self, events: &[Event]) {
        for event in events {
            self.event(event);
        }
    }
}
