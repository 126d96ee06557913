//! Flags, TOML and da-tool's config become one [`Plan`], and that becomes a [`CaptureSpec`].

mod config;
mod counter;
mod expression;
mod flags;
pub(crate) mod job;
mod legacy_config;
mod listener;
mod pattern;
mod plan;
mod problem;
pub(crate) mod search;
mod spec;
mod target;
mod toml_config;
mod view;
pub(crate) mod watch_config;
pub(crate) mod watch_flags;

pub(crate) use config::Config;
pub(crate) use counter::{Counter, CounterOrigin};
pub(crate) use expression::{Access, Cast, Expression, Root, SpanRequest, ValueRequest};
pub(crate) use flags::*;
pub(crate) use legacy_config::LegacyConfig;
pub(crate) use listener::{Listener, ServerAddress};
pub(crate) use pattern::{Pattern, UsdtPattern, UserPattern};
use plan::Fallback;
pub(crate) use plan::{Plan, SYSTEM_CONFIG};
pub(crate) use spec::{Budget, Buffers, CaptureSpec, Conduct, PaceKind, Probes, RequestProbes};
pub(crate) use target::{Members, Owner, Part, Selection, Selector, Target};
pub(crate) use view::{CutCalls, Format, ViewFlags};

/// A mistake in the command line or a config file, which gets exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);
