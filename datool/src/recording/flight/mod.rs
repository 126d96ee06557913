//! Keeps the last seconds of a stream in memory, so that a recording can start anywhere.
//!
//! ```text
//!   definitions | past | segment | segment | ... | segment | current
//!                      ^ a recording starts here
//! ```
//!
//! Events are kept compressed, in segments. When the oldest segment is dropped, it is played into the `past`,
//! which keeps only what the rest may refer to. Sites, symbols and stacks are kept for good.

mod past;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
};

use self::past::Past;
use super::{
    Writer,
    codec::{Decoder, Encoder},
};
use crate::event::{Event, Note, Sink, Throttling};

/// Of compressed events. A busier target has a shorter past.
const MAX_BYTES: usize = 32 << 20;
const EVENTS_PER_PIECE: usize = 1 << 15;
const DEFINITIONS_PER_BLOCK: usize = 256;

enum Piece {
    Events(Box<[u8]>),
    Note(Box<Note>),
}

#[derive(Default)]
struct Segment {
    start_ns: u64,
    /// How many events the trace had lost by then.
    lost_before: u64,
    pieces: Vec<Piece>,
    bytes: usize,
}

impl Segment {
    fn play(&self, sink: &mut impl Sink) -> io::Result<()> {
        for piece in &self.pieces {
            match piece {
                Piece::Note(note) => sink.note(note),
                Piece::Events(packed) => {
                    let run = zstd::decode_all(&packed[..])?;
                    Decoder::new(&run, usize::MAX)
                        .and_then(|decoder| decoder.for_each(|event| sink.events(&[event])))
                        .ok_or(io::ErrorKind::InvalidData)?;
                }
            }
        }
        Ok(())
    }
}

fn compress(bytes: &[u8]) -> Box<[u8]> {
    zstd::bulk::compress(bytes, 1).expect("compressing into memory cannot fail").into()
}

#[derive(Default)]
pub(crate) struct FlightRecorder {
    /// Compressed lists in JSON, and the notes that are in none yet.
    definitions: Vec<Arc<[u8]>>,
    new_definitions: Vec<Note>,
    past: Past,
    segments: VecDeque<Arc<Segment>>,
    current: Segment,
    encoder: Encoder,
    /// Until when the oldest segments have had to go for lack of room.
    crowded_until_ns: u64,
}

impl FlightRecorder {
    pub(crate) fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    fn pack_events(&mut self) {
        if self.encoder.count > 0 {
            let packed = compress(&self.encoder.take().concat());
            self.current.bytes += packed.len();
            self.current.pieces.push(Piece::Events(packed));
        }
    }

    fn pack_definitions(&mut self) {
        if !self.new_definitions.is_empty() {
            let json = serde_json::to_vec(&std::mem::take(&mut self.new_definitions));
            self.definitions.push(compress(&json.expect("notes are plain data")).into());
        }
    }

    fn end_segment(&mut self, time_ns: u64, lost: u64) {
        self.pack_events();
        let next = Segment {
            start_ns: time_ns.max(self.current.start_ns),
            lost_before: lost,
            ..Segment::default()
        };
        self.segments.push_back(Arc::new(std::mem::replace(&mut self.current, next)));
    }

    /// Says that the stream has reached `time_ns` with so many events lost, and lets go of what lies before
    /// `wanted_ns`. `open_since` gives the starts of the calls that are still open, in order.
    pub(crate) fn advance(
        &mut self,
        (time_ns, lost): (u64, u64),
        wanted_ns: u64,
        open_since: impl Fn() -> Vec<u64>,
    ) {
        let segment_ns = (time_ns.saturating_sub(wanted_ns) / 8).min(1_000_000_000);
        if time_ns > self.current.start_ns.saturating_add(segment_ns)
            || self.current.bytes > MAX_BYTES / 16
        {
            self.end_segment(time_ns, lost);
        }
        while let Some(next) =
            self.segments.get(1).filter(|it| it.start_ns <= wanted_ns || self.bytes() > MAX_BYTES)
        {
            if next.start_ns > wanted_ns {
                self.crowded_until_ns = next.start_ns;
            }
            self.past.open_since_ns = open_since();
            if let Some(Err(error)) =
                self.segments.pop_front().map(|oldest| oldest.play(&mut self.past))
            {
                log::warn!("the flight recorder cannot read its own events: {error}");
            }
            self.past.forget_ended_calls();
        }
    }

    /// All that it holds, up to this moment.
    pub(crate) fn excerpt(
        &mut self,
        (time_ns, lost): (u64, u64),
        open_since_ns: Vec<u64>,
    ) -> Excerpt {
        self.end_segment(time_ns, lost);
        self.pack_definitions();
        self.past.open_since_ns = open_since_ns;
        self.past.forget_ended_calls();
        let first = &self.segments[0];
        Excerpt {
            begin_ns: first.start_ns,
            end_ns: self.current.start_ns,
            lost: lost.saturating_sub(first.lost_before),
            is_crowded: self.crowded_until_ns == first.start_ns,
            definitions: self.definitions.clone(),
            past: self.past.clone(),
            segments: self.segments.iter().cloned().collect(),
        }
    }
}

impl Sink for FlightRecorder {
    fn note(&mut self, note: &Note) {
        match note {
            Note::Begin { time_ns } => self.current.start_ns = *time_ns,
            Note::Thread(_) => self.past.note(note),
            Note::End { .. } | Note::SocketCount(_) => {}
            _ if note.is_definition()
                || matches!(note, Note::Site(_) | Note::Cost(_) | Note::Sources(_)) =>
            {
                self.new_definitions.push(note.clone());
                if self.new_definitions.len() >= DEFINITIONS_PER_BLOCK {
                    self.pack_definitions();
                }
            }
            _ => {
                self.pack_events();
                self.current.pieces.push(Piece::Note(Box::new(note.clone())));
            }
        }
    }

    fn events(&mut self, events: &[Event]) {
        for event in events {
            self.encoder.push(event);
            if self.encoder.count >= EVENTS_PER_PIECE {
                self.pack_events();
            }
        }
    }
}

/// Passes a stream on, with the sums in its notes counted from an excerpt's beginning.
struct FromItsBeginning<'a, S> {
    sink: &'a mut S,
    /// By cgroup.
    throttled_before_ns: &'a BTreeMap<String, u64>,
}

impl<S: Sink> Sink for FromItsBeginning<'_, S> {
    fn note(&mut self, note: &Note) {
        let Note::Throttling(throttling) = note else { return self.sink.note(note) };
        let before_ns = self.throttled_before_ns.get(&throttling.cgroup).copied().unwrap_or(0);
        // The sum of a cgroup that was made anew has begun again.
        let total_ns = throttling.total_ns.checked_sub(before_ns).unwrap_or(throttling.total_ns);
        self.sink.note(&Note::Throttling(Throttling { total_ns, ..throttling.clone() }));
    }

    fn events(&mut self, events: &[Event]) {
        self.sink.events(events);
    }
}

/// What a flight recorder held at one moment. Another thread can write it while the stream goes on.
pub(crate) struct Excerpt {
    pub(crate) begin_ns: u64,
    pub(crate) end_ns: u64,
    lost: u64,
    is_crowded: bool,
    definitions: Vec<Arc<[u8]>>,
    past: Past,
    segments: Vec<Arc<Segment>>,
}

impl Excerpt {
    /// A whole recording, which starts with the `lead`.
    pub(crate) fn recording(mut self, lead: &[Note]) -> io::Result<Vec<u8>> {
        let mut writer = Writer::new(Vec::new())?;
        lead.iter().for_each(|note| writer.note(note));
        for block in &self.definitions {
            let notes: Vec<Note> = serde_json::from_slice(&zstd::decode_all(&block[..])?)?;
            notes.iter().for_each(|note| writer.note(note));
        }
        writer.note(&Note::Begin { time_ns: self.begin_ns });
        if self.is_crowded {
            let text = format!(
                "the dump is shorter than --keep, since that is more than {} MB of events",
                MAX_BYTES >> 20
            );
            writer.note(&Note::Warning { text });
        }
        self.past.introduce(self.begin_ns, &mut writer);
        let throttled_before_ns = self.past.throttled_ns.clone();
        for segment in &self.segments {
            segment.play(&mut FromItsBeginning {
                sink: &mut writer,
                throttled_before_ns: &throttled_before_ns,
            })?;
            segment.play(&mut self.past)?;
        }
        writer.note(&Note::End {
            time_ns: self.end_ns,
            lost: self.lost,
            lost_calls: None,
            missed: None,
        });
        self.past.snapshots().for_each(|note| writer.note(&note));
        writer.finish()
    }
}
