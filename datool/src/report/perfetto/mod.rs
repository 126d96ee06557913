//! A Perfetto trace: each thread's calls as nested slices, its states, and arrows for wake-ups.
//!
//! Packets are written as the analysis yields them, so memory does not grow with the trace.

mod schema;
mod stacks;

use std::io::{self, Write};

use prost::Message as _;
use rustc_hash::FxHashMap;

use self::schema::*;
use super::{caveats, path_words, printable, value_words, words};
use crate::analysis::{
    CallInterval, Entry, Interval, Node, Peer, Profile, Segment, StackId, State, StateInterval,
    Timeline,
};

/// The viewer opens no slice much deeper, but would still close one for each end.
const MAX_DEPTH: usize = 250;

pub(super) fn warnings(profile: &Profile) -> Vec<String> {
    fn reaches(nodes: &[Node], depth: usize) -> bool {
        nodes.iter().any(|node| depth == 0 || reaches(&node.children, depth - 1))
    }
    let is_deep = profile.threads.iter().any(|thread| reaches(&thread.tree, MAX_DEPTH));
    let too_deep = is_deep.then(|| {
        format!("calls that are nested more than {MAX_DEPTH} deep are left out, as Perfetto cannot show them")
    });
    profile
        .warnings
        .iter()
        .cloned()
        .chain(caveats::uncertain_self_times(profile))
        .chain(caveats::unseen_wakeups(profile))
        .chain(too_deep)
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Process(u32),
    /// The calls on a thread's own stack.
    Thread(usize),
    States(usize),
    Stacks(usize),
    /// The calls of one fiber or goroutine at a time, or one instance of a span.
    Lane(usize, usize),
    /// A thread that is not traced, but wakes one that is.
    Waker(u32),
    Warnings,
}

#[derive(Clone, Default)]
struct ThreadTracks {
    /// Each with the moment since which it is free.
    free_lanes: Vec<(usize, u64)>,
    lanes: usize,
    /// The arrow that ends when it next runs.
    wake_up: Option<u64>,
    /// The start of its last call without an entry, and how many such calls share it.
    adoptions: (u64, u64),
}

struct Writer<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    /// The first; nothing is written after it.
    outcome: io::Result<()>,
    buffer: Vec<u8>,
    names: Vec<String>,
    uuids: FxHashMap<Track, u64>,
    threads: Vec<ThreadTracks>,
    thread_by_tid: FxHashMap<u32, usize>,
    /// Each side stack's lane, and its number of open slices.
    lanes: FxHashMap<StackId, (usize, usize)>,
    arrows: u64,
}

pub(super) fn write(timeline: &mut Timeline<'_>, out: &mut dyn Write) -> io::Result<()> {
    let profile = timeline.profile;
    let mut writer = Writer {
        profile,
        out,
        outcome: Ok(()),
        buffer: Vec::new(),
        names: profile.functions.iter().map(|function| printable(&function.name)).collect(),
        uuids: FxHashMap::default(),
        threads: vec![ThreadTracks::default(); profile.threads.len()],
        thread_by_tid: profile
            .threads
            .iter()
            .enumerate()
            .map(|(index, thread)| (thread.tid, index))
            .collect(),
        lanes: FxHashMap::default(),
        arrows: 0,
    };
    for warning in &warnings(profile) {
        writer.event(
            Track::Warnings,
            profile.begin_ns,
            named(INSTANT, printable(warning), "warning"),
        );
    }
    timeline.each(|interval| match interval {
        _ if writer.outcome.is_err() => {}
        Interval::Entry(entry) | Interval::Call(CallInterval { entry, .. })
            if entry.depth >= MAX_DEPTH => {}
        Interval::Entry(entry) => writer.begin(entry, entry.start_ns),
        Interval::Call(call) => writer.end(call),
        Interval::State(state) => writer.state(state),
        Interval::LongWait(wait) => writer.long_wait(wait),
        Interval::ShortWait(_) => {}
        Interval::Sample(sample) => writer.sample(sample),
        Interval::Wait(_) | Interval::UntimedTurns { .. } | Interval::Counted { .. } => {}
    })?;
    writer.outcome
}

fn named(kind: i32, name: String, category: &str) -> TrackEvent {
    TrackEvent { kind, name: Some(name), category: Some(category.into()), ..TrackEvent::default() }
}

fn annotation(name: &str, string_value: String) -> Vec<DebugAnnotation> {
    if string_value.is_empty() {
        Vec::new()
    } else {
        vec![DebugAnnotation { name: name.into(), string_value }]
    }
}

impl Writer<'_> {
    fn packet(&mut self, packet: TracePacket) {
        if self.outcome.is_ok() {
            self.buffer.clear();
            Trace { packet: Some(TracePacket { trusted_packet_sequence_id: 1, ..packet }) }
                .encode_raw(&mut self.buffer);
            self.outcome = self.out.write_all(&self.buffer);
        }
    }

    fn event(&mut self, track: Track, time_ns: u64, event: TrackEvent) {
        let track_event = Some(TrackEvent { track_uuid: self.uuid(track), ..event });
        self.packet(TracePacket {
            timestamp_ns: Some(time_ns),
            track_event,
            ..TracePacket::default()
        });
    }

    /// Describes a track when it is first used.
    fn uuid(&mut self, track: Track) -> u64 {
        if let Some(known) = self.uuids.get(&track) {
            return *known;
        }
        let mut descriptor = self.describe(track);
        let uuid = self.uuids.len() as u64 + 1;
        descriptor.uuid = uuid;
        self.uuids.insert(track, uuid);
        self.packet(TracePacket { track_descriptor: Some(descriptor), ..TracePacket::default() });
        uuid
    }

    fn describe(&mut self, track: Track) -> TrackDescriptor {
        let (profile, mut descriptor) = (self.profile, TrackDescriptor::default());
        match track {
            Track::Process(pid) => {
                let main = self
                    .thread_by_tid
                    .get(&pid)
                    .map(|main| printable(&profile.threads[*main].comm));
                descriptor.process = Some(ProcessDescriptor {
                    pid: pid as i32,
                    process_name: main.unwrap_or_default(),
                });
            }
            // Idle tasks all have the same ids.
            Track::Thread(index) if profile.threads[index].tid == 0 => {
                descriptor.name = Some(printable(&profile.threads[index].comm))
            }
            Track::Thread(index) => {
                let thread = &profile.threads[index];
                descriptor.parent_uuid = Some(self.uuid(Track::Process(thread.pid)));
                descriptor.thread = Some(ThreadDescriptor {
                    pid: thread.pid as i32,
                    tid: thread.tid as i32,
                    thread_name: printable(&thread.comm),
                });
            }
            Track::States(index) | Track::Stacks(index) | Track::Lane(index, _) => {
                descriptor.parent_uuid = Some(self.uuid(Track::Thread(index)));
                descriptor.name = Some(match track {
                    Track::Lane(_, lane) => {
                        format!("requests, spans, fibers and goroutines {}", lane + 1)
                    }
                    Track::Stacks(_) => "stacks".into(),
                    _ => "state".into(),
                });
            }
            Track::Waker(tid) => descriptor.name = Some(words::peer(Peer::Thread(tid), profile)),
            Track::Warnings => descriptor.name = Some("warnings".into()),
        }
        descriptor
    }

    fn begin(&mut self, entry: &Entry, time_ns: u64) {
        let thread = entry.stack.thread;
        let track = if entry.stack.is_own() {
            Track::Thread(thread)
        } else {
            let state = &mut self.threads[thread];
            let (lane, open) = self.lanes.entry(entry.stack).or_insert_with(|| {
                // A request comes only when it is over, so a lane may have been in use at its start.
                let free = state.free_lanes.iter().rposition(|(_, since_ns)| *since_ns <= time_ns);
                let lane = free.map_or(state.lanes, |index| state.free_lanes.remove(index).0);
                state.lanes = state.lanes.max(lane + 1);
                (lane, 0)
            });
            *open += 1;
            Track::Lane(thread, *lane)
        };
        let category = self.profile.functions[entry.function].kind.name();
        self.event(
            track,
            time_ns,
            named(SLICE_BEGIN, self.names[entry.function].clone(), category),
        );
    }

    fn end(&mut self, call: &CallInterval) {
        let Entry { stack, start_ns, function, .. } = call.entry;
        if !call.was_entered {
            // Its callees are written already. Perfetto sorts by time, so a nanosecond less puts
            // it around them.
            let (since_ns, count) = &mut self.threads[stack.thread].adoptions;
            *count = if std::mem::replace(since_ns, start_ns) == start_ns { *count + 1 } else { 1 };
            let time_ns = start_ns.saturating_sub(*count);
            self.begin(&call.entry, time_ns);
        }
        let mut track = Track::Thread(stack.thread);
        if let Some((lane, open)) = self.lanes.get_mut(&stack) {
            track = Track::Lane(stack.thread, *lane);
            *open -= 1;
            if *open == 0 {
                self.threads[stack.thread].free_lanes.push((*lane, call.end_ns));
                self.lanes.remove(&stack);
            }
        }
        if let Some(request) = &call.request {
            self.path(track, &request.path);
        }
        let result = words::outcome(call.outcome, self.profile.functions[function].return_rule);
        let mut debug_annotations =
            annotation(if call.is_complete() { "result" } else { "incomplete" }, result);
        debug_annotations
            .extend(annotation("state unknown", words::duration_or_blank(call.unknown_ns)));
        for (name, value) in call.values.iter().flat_map(|values| values.iter()) {
            debug_annotations
                .extend(annotation(&printable(&name.expression), value_words::text(value)));
        }
        self.event(
            track,
            call.end_ns,
            TrackEvent { kind: SLICE_END, debug_annotations, ..TrackEvent::default() },
        );
    }

    /// The longest segments of a request's path, as slices inside its own.
    fn path(&mut self, track: Track, path: &[Segment]) {
        const MAX_SEGMENTS: usize = 20;
        for segment in path_words::notable(path, MAX_SEGMENTS) {
            let mut debug_annotations =
                annotation("where", path_words::place(segment, self.profile));
            debug_annotations
                .extend(annotation("what", path_words::details(segment, self.profile).join("; ")));
            let title = named(SLICE_BEGIN, path_words::title(segment, self.profile), "path");
            self.event(track, segment.start_ns, TrackEvent { debug_annotations, ..title });
            self.event(
                track,
                segment.end_ns,
                TrackEvent { kind: SLICE_END, ..TrackEvent::default() },
            );
        }
    }

    fn state(&mut self, &StateInterval { thread, state, start_ns, end_ns, .. }: &StateInterval) {
        if self.profile.threads[thread].tid == 0 {
            return;
        }
        let (name, debug_annotations, waker) = match state {
            State::Running { cpu } => ("running", annotation("cpu", cpu.to_string()), None),
            State::Waiting { wait, waker } => {
                let text = waker.map(|waker| words::peer(waker, self.profile));
                (wait.text(), annotation("woken by", text.unwrap_or_default()), waker)
            }
            State::Unknown => ("unknown", Vec::new(), None),
        };
        let terminating_flow_id =
            self.threads[thread].wake_up.take_if(|_| !matches!(state, State::Waiting { .. }));
        let begin = TrackEvent {
            debug_annotations,
            terminating_flow_id,
            ..named(SLICE_BEGIN, name.into(), "state")
        };
        self.event(Track::States(thread), start_ns, begin);
        self.event(
            Track::States(thread),
            end_ns,
            TrackEvent { kind: SLICE_END, ..TrackEvent::default() },
        );
        if let Some(Peer::Thread(tid @ 1..)) = waker {
            self.arrows += 1;
            self.threads[thread].wake_up = Some(self.arrows);
            let track = self
                .thread_by_tid
                .get(&tid)
                .map_or(Track::Waker(tid), |waker| Track::States(*waker));
            let name = format!(
                "wakes {}",
                words::peer(Peer::Thread(self.profile.threads[thread].tid), self.profile)
            );
            self.event(
                track,
                end_ns,
                TrackEvent { flow_id: Some(self.arrows), ..named(INSTANT, name, "wake-up") },
            );
        }
    }
}
