//! Sites: the pieces of code that have probes, what those cost, and how their results are read.

use serde::{Deserialize, Serialize};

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
                FunctionKind::Request => ReturnRule::Reply,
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
    /// The time from one function's entry to another's, on any threads of a process.
    Span,
    /// The requests on one listener, each from its arrival to the last byte of its reply.
    Request,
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
            Self::Request => "request",
            Self::Event => "event",
        }
    }

    /// Whether its calls are on no single thread, and so in no call tree.
    pub(crate) fn crosses_threads(self) -> bool {
        matches!(self, Self::Span | Self::Request)
    }

    /// Whether the name, as a user has given it, stands for a function of this kind that is called `own`.
    pub(crate) fn is_named(self, own: &str, given: &str) -> bool {
        own == given || (self == Self::Request && given == super::ALL_REQUESTS)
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
    /// The kernel's reads and writes on sockets.
    Socket,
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
    /// For requests: the result is whether there was a reply.
    Reply,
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
            | (is_any_of(&[Self::Pointer, Self::Reply]) & (value == 0))
            | ((self == Self::Bool) & (value as u8 == 0));
        (!is_any_of(&[Self::Unsigned, Self::Void])).then_some(has_failed)
    }

    /// The result in a register, as this type; `None` for `void` and for a request.
    pub(crate) fn read(self, value: u64) -> Option<i128> {
        Some(match self {
            Self::Char => (value as i8).into(),
            Self::Short => (value as i16).into(),
            Self::AssumedInt | Self::Int => (value as i32).into(),
            Self::Long | Self::Errno => (value as i64).into(),
            Self::Unsigned | Self::Pointer => value.into(),
            Self::Bool => (value as u8).into(),
            Self::Void | Self::Reply => return None,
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
            Self::Reply => "reply",
        }
    }
}
