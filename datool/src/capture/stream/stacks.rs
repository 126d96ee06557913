//! Turns a record with a stack into its event, and into the request that names the stack.

use datool_common::{StackRecord, kind};

use crate::{
    event::{EventKind, NO_OBJECT, Sample},
    symbols::{Occasion, RawStack},
};

/// `ask` returns what stands for the stack until it has its names.
pub(super) fn event(
    record: &StackRecord,
    copy: &[u8],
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
    let stack = ask(RawStack { occasion, record: Box::new(*record), copy: copy.into() });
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
