//! The one engine that says why some calls of a function were slow. `why`, `--explain`, dumps and the page
//! all show its [`Answer`].
//!
//! 1. The `collector` makes a `record` of each call: its duration, its time in each state, and its weighted
//!    stacks. A few calls get `stand_ins` for those. The `evidence` has each subject's bounded `records`.
//! 2. A `slow_rule` says from which duration on a call is slow.
//! 3. `compare` sets the slow calls against the typical ones. It follows their extra time down the `tree`
//!    of their `paths`, and the `judge` says where that is more than chance. Each such place is a `cause`
//!    of one of the `kinds`, perhaps `throttling`, and `counts` of its callees may say more about it. Before that,
//!    `cut_stacks` moves the time of stacks that were cut short to whole ones like them.
//! 4. The `answer` gives the verdict, and `choice` picks among several functions.
//!
//! For `requests`, a record is made of the critical path. `congestion` keeps their ordinary queues from
//! passing for a tail, and `servers` says which upstreams a search should follow.
//!
//! The numbers that tune the comparison and the verdict are in `tuning`. `choice`, `requests` and `congestion`
//! have a few of their own.
//! Nothing here needs a kernel, and the answer depends on the stream alone, so a recording gives it again.

mod answer;
mod case;
mod cause;
mod choice;
mod collector;
mod compare;
mod congestion;
mod counts;
mod cut_stacks;
mod evidence;
mod judge;
mod kinds;
mod paths;
mod record;
mod records;
mod requests;
mod servers;
mod slow_rule;
mod stand_ins;
mod throttling;
mod tree;
mod tuning;

pub(crate) use answer::{Answer, Doubt, Verdict};
pub(crate) use case::Case;
pub(crate) use cause::{Cause, Pattern, Server};
pub(crate) use choice::answer;
pub(in crate::analysis) use choice::{LEAST_REQUEST_RATE, choose};
pub(in crate::analysis) use collector::Collector;
pub(in crate::analysis) use evidence::{Evidence, Subjects};
pub(crate) use kinds::CauseKind;
pub(in crate::analysis) use record::{Tally, WeightedStack};
pub(in crate::analysis) use records::CallRecords;
pub(crate) use servers::Upstream;
pub(crate) use slow_rule::Bounds;
pub(crate) use tuning::TUNING;
#[cfg(test)]
pub(crate) use tuning::Tuning;
