//! Keeps back the notes that must not overtake events.
//!
//! The stream can be seconds behind, while stacks wait for their names. A note that probes change ends all
//! calls at its place in the stream, so one that came early would throw those seconds away.

use std::collections::VecDeque;

use crate::event::{Event, Note, Sink};

#[derive(Default)]
pub(super) struct TimedNotes(VecDeque<(u64, Note)>);

impl TimedNotes {
    pub(super) fn add(&mut self, time_ns: u64, note: Note) {
        self.0
            .insert(self.0.partition_point(|(other_ns, _)| *other_ns <= time_ns), (time_ns, note));
    }

    /// Passes on the events, with the notes among them that are due. No later call has an event from
    /// before `settled_ns`.
    pub(super) fn pass_on(&mut self, mut events: &[Event], settled_ns: u64, sink: &mut impl Sink) {
        let reached_ns = events.last().map_or(0, |event| event.time_ns).max(settled_ns);
        while let Some((time_ns, note)) = self.0.pop_front_if(|(time_ns, _)| *time_ns <= reached_ns)
        {
            let earlier;
            (earlier, events) = events.split_at(events.partition_point(|it| it.time_ns < time_ns));
            sink.events(earlier);
            sink.note(&note);
        }
        sink.events(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::EventKind;

    /// The events' times, and `None` for each note.
    #[derive(Default)]
    struct Order(Vec<Option<u64>>);

    impl Sink for Order {
        fn note(&mut self, _: &Note) {
            self.0.push(None);
        }

        fn events(&mut self, events: &[Event]) {
            self.0.extend(events.iter().map(|event| Some(event.time_ns)));
        }
    }

    #[test]
    fn a_note_waits_until_the_stream_has_come_to_its_time() {
        let mut notes = TimedNotes::default();
        [30, 35, 60].into_iter().for_each(|time_ns| notes.add(time_ns, Note::Unknown));
        let mut pass_on = |times_ns: &[u64], settled_ns| {
            let event = |&time_ns| Event { time_ns, pid: 1, tid: 1, cpu: 0, kind: EventKind::Exit };
            let mut order = Order::default();
            notes.pass_on(&Vec::from_iter(times_ns.iter().map(event)), settled_ns, &mut order);
            order.0
        };
        assert_eq!(pass_on(&[10], 20), [Some(10)]);
        assert_eq!(pass_on(&[29, 30, 40], 20), [Some(29), None, Some(30), None, Some(40)]);
        assert_eq!(pass_on(&[], 59), []);
        assert_eq!(pass_on(&[], 60), [None]);
    }
}
