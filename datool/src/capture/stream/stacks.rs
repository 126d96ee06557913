//! Turns a record with a stack into its event, and into the request that names the stack.

use std::collections::VecDeque;

use datool_common::{FramesRecord, StackRecord, kind};

use crate::{
    event::{EventKind, NO_OBJECT, Sample},
    symbols::{HeapFrames, Occasion, RawStack},
};

/// The frames of Python or JavaScript whose stacks are yet to come, each with its thread and its time.
#[derive(Default)]
pub(super) struct EarlyFrames(VecDeque<(u32, u64, HeapFrames)>);

impl EarlyFrames {
    pub(super) fn add(&mut self, record: &FramesRecord) {
        /// Each CPU and each interrupt can be between its two records. The oldest have lost their stacks.
        const MOST_WAITING: usize = 256;
        self.0.truncate(MOST_WAITING);
        self.0.push_front((record.header.tid, record.header.time_ns, HeapFrames::of(record)));
    }

    pub(super) fn take_for(&mut self, stack: &StackRecord) -> HeapFrames {
        let wanted = (stack.header.tid, stack.heap_frames_ns);
        let index = self.0.iter().position(|(tid, time_ns, _)| (*tid, *time_ns) == wanted);
        index.and_then(|index| self.0.remove(index)).map(|(.., frames)| frames).unwrap_or_default()
    }
}

/// `ask` returns what stands for the stack until it has its names.
pub(super) fn event(
    record: &StackRecord,
    copy: &[u8],
    heap: HeapFrames,
    ask: impl FnOnce(RawStack) -> Sample,
) -> Option<EventKind> {
    let occasion = match record.header.kind {
        kind::SAMPLE => Occasion::Sample,
        kind::WAIT_STACK => Occasion::Wait,
        kind::ONGOING_WAIT_STACK => Occasion::OngoingWait,
        kind::WAKER_STACK => Occasion::WakeUp,
        kind::PARKED_STACK => Occasion::Park,
        kind::READIER_STACK => Occasion::Readying,
        _ => return None,
    };
    let stack = ask(RawStack { occasion, record: Box::new(*record), copy: copy.into(), heap });
    let StackRecord { owner, goroutine, parked_at_ns, .. } = *record;
    Some(match occasion {
        Occasion::Sample => EventKind::Sample(stack),
        Occasion::Wait | Occasion::OngoingWait => {
            let is_ongoing = occasion == Occasion::OngoingWait;
            EventKind::WaitStack { stack, object: NO_OBJECT, is_ongoing }
        }
        Occasion::WakeUp => EventKind::Waker { other_pid: owner.pid, other_tid: owner.tid, stack },
        Occasion::Park => EventKind::Parked { stack, goroutine, since_ns: parked_at_ns },
        Occasion::Readying => EventKind::Readies { stack, goroutine, since_ns: parked_at_ns },
    })
}
