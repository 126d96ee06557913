//! What a stream says besides its events. Recordings store these as JSON, under these names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
        matches!(self, Self::Symbol(_) | Self::Stack(_) | Self::Source { .. } | Self::WaitObject(_))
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

/// Leaf first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub(crate) symbols: Vec<u32>,
    /// Into each symbol. The leaf's is in the event instead.
    #[serde(default)]
    pub(crate) offsets_bytes: Vec<u32>,
    /// Whether it reaches its thread's start; `None` in recordings that do not say.
    #[serde(default)]
    pub(crate) is_whole: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFunction {
    pub(crate) name: Option<String>,
    /// Such as `cache.c:88`.
    pub(crate) line: Option<String>,
}

/// What a thread waited for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct WaitObject {
    pub(crate) kind: ObjectKind,
    pub(crate) text: String,
    /// For a wait for events that an interrupt has ended, unless that was the clock's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended_by: Option<Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Device {
    Disk,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ObjectKind {
    Futex,
    File,
    /// A socket, a pipe or a terminal.
    Stream,
    /// Any of several descriptors, a new connection, or a signal.
    Events,
    Timer,
    PageFault,
    Child,
    /// The thread waits for nothing: a signal, a debugger or a cgroup's freezer has stopped it.
    Stopped,
    #[serde(other)]
    Other,
}

/// A function in a sampled stack, or code without a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Symbol {
    pub(crate) name: String,
    /// The real path of its file, or the name of the kernel or its module.
    pub(crate) module: String,
    pub(crate) is_kernel: bool,
    /// Whether the file is the one that the process runs, not a library.
    pub(crate) is_program: bool,
    /// As the file's symbol table spells it; `None` for code without a name.
    pub(crate) linker_name: Option<String>,
    /// For a local symbol: its place by address among the file's of that name, from 1.
    pub(crate) local_number: Option<u32>,
}

impl Symbol {
    /// The name that stands for all of datool's own frames, where it is the waker.
    pub(crate) const DATOOL: &str = "[datool]";
    /// The name that stands for the frames which a path lacks, as its stack was cut short.
    pub(crate) const GAP: &str = "…";

    pub(crate) fn file_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    /// The name that a probe on it would have.
    pub(crate) fn site_name(&self) -> &str {
        self.bare_offset().unwrap_or(&self.name)
    }

    /// For a function without a name: where it starts in its file, such as `0x1a40`.
    pub(crate) fn bare_offset(&self) -> Option<&str> {
        let (_, offset) = self.name.rsplit_once('+').filter(|_| self.linker_name.is_none())?;
        Some(offset).filter(|offset| offset.starts_with("0x"))
    }
}

/// A piece of probed code. Sites with the same name, module and kind are one function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) kind: FunctionKind,
    pub(crate) method: Method,
    pub(crate) return_rule: ReturnRule,
    pub(crate) role: Role,
    /// It may jump to another function with no probe on the jump.
    pub(crate) unseen_tail_calls: bool,
    /// The functions of its own file that it may end by jumping to. Probes follow these jumps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tail_callees: Vec<String>,
    /// A second entry without a stack position means that the first call's return was lost.
    pub(crate) never_recurses: bool,
    /// The kernel single-steps the instruction under its entry probe, which costs more.
    #[serde(default)]
    pub(crate) is_entry_stepped: bool,
    /// A helper that ends calls without their returns, as `longjmp` and a panic do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abandons_calls: bool,
    /// A helper in Go's scheduler. A goroutine is parked from its entry to its return, unless it has
    /// only entries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) parks: bool,
    /// Nothing watches its returns, so its hits have no duration.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_entry_only: bool,
    /// What its entries read. A span's first is the value by which its start and its end are matched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) values: Vec<super::ValueName>,
    /// What da-tool calls it, such as `u0__Z1fv`, where that is not its name.
    pub(crate) legacy_name: Option<String>,
}

impl Site {
    pub(crate) fn new(name: &str, module: &str, kind: FunctionKind, method: Method) -> Self {
        Self {
            name: name.into(),
            module: module.into(),
            kind,
            method,
            return_rule: match kind {
                FunctionKind::Syscall => ReturnRule::Errno,
                FunctionKind::Region | FunctionKind::Span | FunctionKind::Event => ReturnRule::Void,
                FunctionKind::User | FunctionKind::Kernel => ReturnRule::AssumedInt,
            },
            role: Role::Function,
            unseen_tail_calls: kind == FunctionKind::Kernel,
            tail_callees: Vec::new(),
            never_recurses: false,
            is_entry_stepped: false,
            abandons_calls: false,
            parks: false,
            is_entry_only: kind == FunctionKind::Event,
            values: Vec::new(),
            legacy_name: None,
        }
    }

    /// Whether a pattern for user functions has brought it, perhaps as a helper.
    pub(crate) fn is_user_function(&self) -> bool {
        self.kind == FunctionKind::User && !self.parks
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FunctionKind {
    User,
    Kernel,
    Syscall,
    /// A stretch of source code between two markers, or between two USDT probes.
    Region,
    /// A request, from one function's entry to another's, on any threads of a process.
    Span,
    /// A USDT probe without a partner. Its hits are counted, and have no duration.
    Event,
}

impl FunctionKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Syscall => "syscall",
            Self::Region => "region",
            Self::Span => "span",
            Self::Event => "event",
        }
    }

    pub(crate) fn is_in_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::Syscall)
    }
}

/// How a site's returns are seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Method {
    /// A uretprobe, which replaces the return address.
    Trampoline,
    /// Uprobes on the function's own exits.
    Exits,
    Kprobe,
    Fentry,
    Tracepoint,
    /// Uprobes on a region's markers, or at the two ends of a span.
    Marker,
    /// The tracepoints around an interrupt.
    Interrupt,
    /// Jumps over the function's entry and its own exits, or over a region's markers.
    Jump,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Function,
    /// Split off a function by the compiler: a call of its own only when called from elsewhere.
    Part,
    /// Probed only to follow other functions, and never reported.
    Helper,
}

/// What one traced call costs with a kind of probe, as measured when the trace began.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    pub(crate) method: Method,
    pub(crate) is_entry_stepped: bool,
    /// The part between the stamps of its entry and its return.
    pub(crate) inside_ns: u64,
    /// The part that lands in its caller.
    pub(crate) outside_ns: u64,
}

impl Cost {
    pub(crate) fn applies_to(&self, site: &Site) -> bool {
        self.method == site.method
            && (self.is_entry_stepped == site.is_entry_stepped || self.method == Method::Jump)
    }
}

/// What makes a call count as failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReturnRule {
    AssumedInt,
    Char,
    Short,
    Int,
    Long,
    Unsigned,
    Pointer,
    Bool,
    Void,
    Errno,
}

impl ReturnRule {
    /// `None` if the type says nothing about failure.
    #[inline(always)]
    pub(crate) fn is_failure(self, value: u64) -> Option<bool> {
        let is_errno = (-4095..0).contains(&(value as i64));
        // Written so that it needs no jump table, which costs more than the rest of a call's booking.
        let is_any_of = |rules: &[Self]| rules.contains(&self);
        let has_failed = (is_any_of(&[Self::AssumedInt, Self::Int]) & ((value as i32) < 0))
            | (is_any_of(&[Self::Errno, Self::Pointer]) & is_errno)
            | ((self == Self::Char) & ((value as i8) < 0))
            | ((self == Self::Short) & ((value as i16) < 0))
            | ((self == Self::Long) & ((value as i64) < 0))
            | ((self == Self::Pointer) & (value == 0))
            | ((self == Self::Bool) & (value as u8 == 0));
        (!is_any_of(&[Self::Unsigned, Self::Void])).then_some(has_failed)
    }

    /// The result in a register, as this type; `None` for `void`.
    pub(crate) fn read(self, value: u64) -> Option<i128> {
        Some(match self {
            Self::Char => (value as i8).into(),
            Self::Short => (value as i16).into(),
            Self::AssumedInt | Self::Int => (value as i32).into(),
            Self::Long | Self::Errno => (value as i64).into(),
            Self::Unsigned | Self::Pointer => value.into(),
            Self::Bool => (value as u8).into(),
            Self::Void => return None,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::AssumedInt => "assumed int",
            Self::Char => "char",
            Self::Short => "short",
            Self::Int => "int",
            Self::Long => "long",
            Self::Unsigned => "unsigned",
            Self::Pointer => "pointer",
            Self::Bool => "bool",
            Self::Void => "void",
            Self::Errno => "errno",
        }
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
