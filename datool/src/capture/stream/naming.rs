//! Names the samples on a thread of its own, since that reads files and can take seconds.
//!
//! A sample enters the stream with a ticket in place of its stack. It is held back at the stream's end
//! until its answer has come, and so is all that follows it.

use std::{
    collections::VecDeque,
    io,
    sync::mpsc::{Receiver, Sender, channel},
    thread::JoinHandle,
};

use rustc_hash::FxHashMap;

use crate::{
    event::{Event, EventKind, Note, Sample},
    symbols::{RawStack, Symbolizer},
};

/// With more held back, records stay in their rings, where a loss is counted.
const MAX_HELD_EVENTS: usize = 500_000;
const MAX_OPEN_TICKETS: u32 = 50_000;

enum Request {
    Name { ticket: u32, stack: RawStack },
    Forget { pid: u32 },
}

struct Answer {
    ticket: u32,
    sample: Sample,
    /// The symbols and the stack, if they are new.
    notes: Vec<Note>,
}

pub(in crate::capture) struct Naming {
    requests: Sender<Request>,
    answers: Receiver<Answer>,
    worker: JoinHandle<Vec<String>>,
    next_ticket: u32,
    open_tickets: u32,
    /// By ticket.
    named: FxHashMap<u32, Sample>,
    held: VecDeque<Event>,
}

impl Naming {
    pub(in crate::capture) fn start(mut symbolizer: Symbolizer) -> io::Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (channel(), channel());
        let worker = std::thread::Builder::new().spawn(move || {
            for request in inbox {
                match request {
                    Request::Name { ticket, stack } => {
                        let sample = symbolizer.sample(&stack);
                        drop(outbox.send(Answer {
                            ticket,
                            sample,
                            notes: symbolizer.take_notes(),
                        }));
                    }
                    Request::Forget { pid } => symbolizer.forget(pid),
                }
            }
            symbolizer.warnings()
        })?;
        let (next_ticket, open_tickets, named, held) = Default::default();
        Ok(Self { requests, answers, worker, next_ticket, open_tickets, named, held })
    }

    /// Returns what stands for the sample until [`Self::complete`].
    pub(super) fn ask(&mut self, stack: RawStack) -> Sample {
        let ticket = self.next_ticket;
        (self.next_ticket, self.open_tickets) = (ticket.wrapping_add(1), self.open_tickets + 1);
        // Only a worker that has panicked is gone, and joining it says so.
        drop(self.requests.send(Request::Name { ticket, stack }));
        Sample { stack: ticket, offset_bytes: 0 }
    }

    /// For a process whose id now stands for other code.
    pub(super) fn forget(&self, pid: u32) {
        drop(self.requests.send(Request::Forget { pid }));
    }

    pub(super) fn is_behind(&self) -> bool {
        self.held.len() > MAX_HELD_EVENTS || self.open_tickets > MAX_OPEN_TICKETS
    }

    /// Takes the next events, and leaves those in their place that can go on. Returns the notes that
    /// must come before them. With `waits`, nothing is held back.
    pub(super) fn complete(&mut self, events: &mut Vec<Event>, waits: bool) -> Vec<Note> {
        let mut notes = Vec::new();
        while self.open_tickets > 0
            && let Some(answer) =
                if waits { self.answers.recv().ok() } else { self.answers.try_recv().ok() }
        {
            self.open_tickets -= 1;
            self.named.insert(answer.ticket, answer.sample);
            notes.extend(answer.notes);
        }
        self.held.extend(events.drain(..));
        while let Some(event) = self.held.front_mut() {
            if let EventKind::Sample(sample) = &mut event.kind {
                let Some(named) = self.named.remove(&sample.stack) else { break };
                *sample = named;
            }
            events.extend(self.held.pop_front());
        }
        notes
    }

    /// Returns the warnings of all that the samples lack.
    pub(super) fn finish(self) -> Vec<String> {
        drop(self.requests);
        self.worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
