//! The stacks of a thread's long waits and of its samples, on a track beside its states.

use super::{Track, Writer, annotation, named, schema::*};
use crate::{
    analysis::{SampleInterval, Wait, WaitWithStack},
    report::{
        printable,
        stack_words::{on, path_of, state_on, thread, verb, whole_path},
        words::duration,
    },
};

impl Writer<'_> {
    pub(super) fn long_wait(&mut self, interval: &WaitWithStack) {
        let &WaitWithStack { wait, start_ns, end_ns, stacks, .. } = interval;
        let (sampling, track) = (&self.profile.sampling, Track::Stacks(interval.thread));
        let state = state_on(wait, on(sampling, wait, stacks.own, stacks.object));
        let mut debug_annotations = annotation("stack", whole_path(sampling, stacks.own));
        if let Some((tid, stack)) = stacks.waker {
            debug_annotations.extend(annotation(verb(wait), thread(tid, &self.profile.peer_names)));
            debug_annotations.extend(annotation("waker's stack", whole_path(sampling, stack)));
        }
        let name = format!("{state} in {}", path_of(sampling, stacks.own));
        // The goroutines that a thread takes up were parked side by side, which slices cannot show.
        if wait == Wait::Parked {
            debug_annotations.extend(annotation("for", duration(end_ns - start_ns)));
            return self.event(
                track,
                end_ns,
                TrackEvent { debug_annotations, ..named(INSTANT, name, "wait") },
            );
        }
        self.event(
            track,
            start_ns,
            TrackEvent { debug_annotations, ..named(SLICE_BEGIN, name, "wait") },
        );
        self.event(track, end_ns, TrackEvent { kind: SLICE_END, ..TrackEvent::default() });
    }

    pub(super) fn sample(
        &mut self,
        &SampleInterval { thread, time_ns, sample, .. }: &SampleInterval,
    ) {
        let sampling = &self.profile.sampling;
        if let Some(leaf) = sampling.shown_stack(sample).next().filter(|_| sampling.hz.is_some()) {
            let debug_annotations = annotation("stack", whole_path(sampling, sample));
            let event =
                TrackEvent { debug_annotations, ..named(INSTANT, printable(&leaf.name), "sample") };
            self.event(Track::Stacks(thread), time_ns, event);
        }
    }
}
