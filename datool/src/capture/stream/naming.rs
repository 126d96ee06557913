//! Unwinds and names the stacks on a thread of its own, since that reads files.
//!
//! An event enters the stream with a ticket in place of its stack. It is held back at the stream's end
//! until its answer has come, and so is all that follows it. Debug information can take minutes to
//! fetch and read, so that has a third thread, for which no event waits.

use std::{
    collections::VecDeque,
    io,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    thread::{Builder, JoinHandle},
    time::Instant,
};

use rustc_hash::FxHashMap;

use super::{Change, young_programs::YoungPrograms};
use crate::{
    event::{Event, EventKind, Note, Sample},
    symbols::{CodePlace, Named, RawStack, SourceFinder, Symbolizer},
};

/// With more held back, records stay in their rings, where a loss is counted.
const MAX_HELD_EVENTS: usize = 500_000;
const MAX_OPEN_BYTES: usize = 64 << 20;

enum Request {
    Name { ticket: u32, stack: RawStack },
    Follow(Change),
}

enum Answer {
    Named {
        ticket: u32,
        named: Named,
        request_bytes: usize,
    },
    /// It comes before the first answer that needs it.
    Note(Note),
}

pub(in crate::capture) struct Naming {
    /// `None` once the stream has ended.
    requests: Option<Sender<Request>>,
    answers: Receiver<Answer>,
    workers: Vec<JoinHandle<()>>,
    next_ticket: u32,
    /// Of the requests that have no answer yet.
    open_bytes: usize,
    /// By ticket.
    named: FxHashMap<u32, Named>,
    held: VecDeque<Event>,
}

// Sending fails only when the trace has failed, or a worker has panicked, which joining it shows.
fn send_notes(notes: Vec<Note>, outbox: &Sender<Answer>) {
    notes.into_iter().for_each(|note| drop(outbox.send(Answer::Note(note))));
}

fn name_stacks(
    mut symbolizer: Symbolizer,
    inbox: Receiver<Request>,
    outbox: &Sender<Answer>,
    to_finder: &Sender<CodePlace>,
) {
    let mut young = YoungPrograms::default();
    loop {
        young.due(Instant::now()).into_iter().for_each(|pid| symbolizer.note_program(pid));
        let request = match inbox.recv_timeout(young.pause()) {
            Ok(request) => request,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        match request {
            Request::Name { ticket, stack } => {
                let (named, request_bytes) = (symbolizer.name(&stack), stack.bytes());
                send_notes(symbolizer.take_notes(), outbox);
                drop(outbox.send(Answer::Named { ticket, named, request_bytes }));
                symbolizer.take_new_places().into_iter().for_each(|it| drop(to_finder.send(it)));
            }
            Request::Follow(Change::NewProcess { pid } | Change::NewBystander { pid }) => {
                symbolizer.forget(pid)
            }
            Request::Follow(Change::Exec { pid }) => {
                symbolizer.forget(pid);
                symbolizer.note_program(pid);
                young.add(pid, Instant::now());
            }
            Request::Follow(_) => {}
        }
    }
    send_notes(symbolizer.finish(), outbox);
}

impl Naming {
    pub(in crate::capture) fn start(symbolizer: Symbolizer) -> io::Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (channel(), channel());
        let ((to_finder, places), finders_outbox) = (channel(), outbox.clone());
        let namer =
            Builder::new().spawn(move || name_stacks(symbolizer, inbox, &outbox, &to_finder))?;
        let finder = Builder::new().spawn(move || {
            let mut finder = SourceFinder::new();
            places.into_iter().for_each(|place| send_notes(finder.find(&place), &finders_outbox));
        })?;
        let (next_ticket, open_bytes, named, held) = Default::default();
        Ok(Self {
            requests: Some(requests),
            answers,
            workers: vec![namer, finder],
            next_ticket,
            open_bytes,
            named,
            held,
        })
    }

    /// Returns what stands for the stack until [`Self::complete`].
    pub(super) fn ask(&mut self, stack: RawStack) -> Sample {
        let ticket = self.next_ticket;
        self.next_ticket = ticket.wrapping_add(1);
        self.open_bytes += stack.bytes();
        self.send(Request::Name { ticket, stack });
        Sample { stack: ticket, offset_bytes: 0 }
    }

    pub(super) fn follow(&self, change: Change) {
        self.send(Request::Follow(change));
    }

    fn send(&self, request: Request) {
        drop(self.requests.as_ref().map(|requests| requests.send(request)));
    }

    /// Whether it holds no event back.
    pub(super) fn is_done(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.held.len() > MAX_HELD_EVENTS || self.open_bytes > MAX_OPEN_BYTES
    }

    /// Takes the next events, and leaves those in their place that can go on. Returns the notes that
    /// must come before them. With `waits`, nothing is held back.
    pub(super) fn complete(&mut self, events: &mut Vec<Event>, waits: bool) -> Vec<Note> {
        let mut notes = Vec::new();
        while let Some(answer) = match waits && self.open_bytes > 0 {
            true => self.answers.recv().ok(),
            false => self.answers.try_recv().ok(),
        } {
            match answer {
                Answer::Named { ticket, named, request_bytes } => {
                    self.open_bytes -= request_bytes;
                    self.named.insert(ticket, named);
                }
                Answer::Note(note) => notes.push(note),
            }
        }
        self.held.extend(events.drain(..));
        while let Some(event) = self.held.front_mut() {
            if let Some(stack) = event.kind.stack_mut() {
                let Some(named) = self.named.remove(&stack.stack) else { break };
                *stack = named.stack;
                if let EventKind::WaitStack { object, .. } = &mut event.kind {
                    *object = named.object;
                }
            }
            events.extend(self.held.pop_front());
        }
        notes
    }

    /// After the last event. Returns the notes that have come since, and whether more may follow.
    pub(super) fn last_notes(&mut self) -> (Vec<Note>, bool) {
        self.requests = None;
        for worker in self.workers.extract_if(.., |worker| worker.is_finished()) {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        (self.complete(&mut Vec::new(), false), !self.workers.is_empty())
    }
}
