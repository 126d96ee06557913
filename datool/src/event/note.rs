//! What a stream says besides its events. Recordings store these as JSON, under these names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    site::{Cost, Site},
    stacks::{SourceFunction, Stack, Symbol, WaitObject},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub(crate) enum Note {
    Origin(Origin),
    Site(Site),
    /// Events are collected from this moment.
    Begin {
        time_ns: u64,
    },
    /// A thread that exists when the trace begins, or when it ends.
    Thread(ThreadSnapshot),
    Warning {
        text: String,
    },
    /// Something that could not be checked, and most often does not matter.
    Remark {
        text: String,
    },
    Cost(Cost),
    Sources(Sources),
    /// Code that samples have met. Symbols are numbered from 0 in the order of their notes.
    Symbol(Symbol),
    Stack(Stack),
    /// The functions at one place in a symbol, innermost first; all but the last are inlined. It may
    /// come long after the stacks that it is about.
    Source {
        symbol: u32,
        offset_bytes: u32,
        functions: Vec<SourceFunction>,
    },
    WaitObject(WaitObject),
    /// The whole name that its runtime has for a thread, while the kernel calls that `comm`.
    ThreadName {
        tid: u32,
        comm: String,
        name: String,
    },
    /// What the trace observes changes at this moment.
    Coverage {
        time_ns: u64,
        change: super::CoverageChange,
    },
    Tracer(super::Tracer),
    /// The trace is one of `datool why`.
    Search(super::SearchStart),
    /// The stream is a dump of `datool watch`.
    Dump(super::Dump),
    Throttling(super::Throttling),
    /// This process makes code as it runs, so the search picks no function in it.
    MakesCode {
        pid: u32,
        /// Whether all the other traced processes do so too.
        is_last: bool,
    },
    Counted(super::CountedTurns),
    /// By how much the trace has slowed its target, by the measurements that were made while it ran.
    Overhead {
        percent: f64,
    },
    Death(Death),
    SocketCount(SocketCount),
    /// The trace ended in good order. These are the kernel side's own counts.
    End {
        time_ns: u64,
        lost: u64,
        /// How many of those were entries or returns.
        #[serde(default)]
        lost_calls: Option<u64>,
        missed: Option<u64>,
    },
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl Note {
    /// Whether it only gives a number a meaning, so that it may as well come sooner.
    pub(crate) fn is_definition(&self) -> bool {
        matches!(
            self,
            Self::Symbol(_)
                | Self::Stack(_)
                | Self::Source { .. }
                | Self::WaitObject(_)
                | Self::ThreadName { .. }
        )
    }
}

/// Where and how a trace was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) target: String,
    pub(crate) command_line: Vec<String>,
    pub(crate) datool_version: String,
    pub(crate) started_at: String,
    pub(crate) host: String,
    pub(crate) kernel: String,
    pub(crate) arch: String,
    pub(crate) cpus: u32,
    /// In an MPI or Slurm job.
    #[serde(default)]
    pub(crate) rank: Option<u32>,
}

/// A traced process has come to a bad end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Death {
    pub(crate) time_ns: u64,
    pub(crate) pid: u32,
    pub(crate) comm: String,
    /// The name of the one that killed it, such as `SIGSEGV`.
    pub(crate) signal: Option<String>,
    /// As a shell would give it.
    pub(crate) status: u8,
}

/// What a trace measures besides calls and switches, and what it leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sources {
    pub(crate) counters: Vec<String>,
    /// What one count stands for, by the names of those that have a unit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) counter_units: BTreeMap<String, String>,
    pub(crate) sample_hz: Option<u32>,
    /// Those that `-x` leaves out.
    #[serde(default)]
    pub(crate) excluded_syscalls: Vec<String>,
    /// It has no context switches, so nothing says when a thread ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_switches: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) waits: Option<WaitSource>,
    /// Whether any site may have values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_values: bool,
    /// Whether it has the transfers on sockets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_requests: bool,
}

/// What a socket-wide counter has added during the whole trace, for all programs together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SocketCount {
    pub(crate) name: String,
    pub(crate) amount: f64,
    pub(crate) unit: Option<String>,
}

/// Which waits get a stack.
///
/// Every long wait does. A short one does if a tick of a steady clock falls into it. Its chance of that is
/// its length over the clock's period, so each such stack stands for one period, and the sum has no bias.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitSource {
    /// A wait of this length is long.
    pub(crate) min_ns: u64,
    /// The time between the clock's ticks; zero if short waits get no stacks.
    #[serde(default)]
    pub(crate) period_ns: u64,
    /// Samples tell what a waker did, so they are taken even if no report is to show them.
    pub(crate) sample_hz: u32,
}

impl WaitSource {
    pub(crate) fn is_long(&self, length_ns: u64) -> bool {
        length_ns >= self.min_ns.max(1)
    }

    /// The time that the stack of a wait between these moments stands for; `None` if it gets no stack.
    pub(crate) fn weight_ns(&self, from_ns: u64, until_ns: u64) -> Option<u64> {
        let length_ns = until_ns.saturating_sub(from_ns);
        if self.is_long(length_ns) {
            return Some(length_ns);
        }
        datool_common::has_tick(from_ns, until_ns, self.period_ns).then_some(self.period_ns)
    }
}

/// What `/proc` says about a thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ThreadSnapshot {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) comm: String,
    /// The letter that `ps` shows.
    pub(crate) state: char,
    pub(crate) wait_channel: Option<String>,
    pub(crate) syscall: Option<String>,
    pub(crate) cpu: u32,
    /// User and system time so far, in clock ticks.
    pub(crate) cpu_ticks: u64,
}
