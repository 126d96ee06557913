//! The choices about a report.

use std::path::Path;

use clap::{Args, ValueEnum};

/// The flags that `trace` and `report` share.
#[derive(Args, Clone, Debug, PartialEq)]
pub(crate) struct ViewFlags {
    /// The report's format [default: by the extension of its file, or text]
    #[arg(long, help_heading = "Report")]
    format: Option<Format>,

    /// What to do about calls that the start or the end of the trace cuts [default: keep, or
    /// drop for da-tool's formats]
    #[arg(long, value_name = "RULE", help_heading = "Report")]
    cut_calls: Option<CutCalls>,

    /// Take the probes' own cost, as measured when the trace began, out of the times of calls
    #[arg(long, help_heading = "Report")]
    pub(crate) compensate: bool,

    /// Show each thread alone, not merged with those of like names
    #[arg(long, help_heading = "Report")]
    pub(crate) per_thread: bool,

    /// Show only this many levels of the call tree
    #[arg(long, value_name = "N", help_heading = "Report")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) depth: Option<u32>,
}

impl ViewFlags {
    /// Without `--format`, the extension of the report's file picks it. Flags that the format cannot
    /// honour are dropped, with a warning.
    pub(crate) fn settle_format(&mut self, report: Option<&Path>) {
        self.format = self.format.or_else(|| report.and_then(Format::of_path));
        let changes_calls =
            self.compensate || self.cut_calls == Some(CutCalls::Drop) || self.depth.is_some();
        if self.format() == Format::Perfetto && changes_calls {
            log::warn!(
                "a Perfetto trace shows every call at its real time, so --compensate, --cut-calls and --depth are ignored"
            );
            (self.compensate, self.cut_calls, self.depth) = (false, None, None);
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.format.unwrap_or(Format::Text)
    }

    /// Whether the report cannot be made from the events as they come.
    pub(crate) fn rereads_recording(&self) -> bool {
        self.format().needs_recording() || self.cut_calls() == CutCalls::Drop
    }

    pub(crate) fn cut_calls(&self) -> CutCalls {
        self.cut_calls.unwrap_or(if self.format().is_da_tool() {
            CutCalls::Drop
        } else {
            CutCalls::Keep
        })
    }
}

/// What to do about calls that the start or the end of the trace cuts in two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum CutCalls {
    /// Count the part that was seen, and keep the complete calls inside it
    #[default]
    Keep,
    /// Leave out everything inside, before or after them, as da-tool does
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// Everything, for programs (.json)
    Json,
    /// One row for each function (.csv)
    Csv,
    /// One page with tables and charts, which needs no network (.html)
    Html,
    /// An interactive flame graph (.svg)
    Flamegraph,
    /// One line for each stack, for other flame-graph tools (.folded)
    Folded,
    /// Every call and wait on a timeline, for Perfetto's viewer (.pftrace)
    Perfetto,
    /// For `go tool pprof` (.pprof, .pb.gz)
    Pprof,
    /// The samples of one binary, for `llvm-bolt -data` (.fdata)
    Bolt,
    /// Tables of every call, wait and sample in a directory, for DuckDB or Spark
    Parquet,
    /// da-tool's tree, and its four result files if a directory is given
    DaTool,
    /// The same, with the two scheduler files in da-tool's later layout
    DaToolV2,
}

impl Format {
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Some(match name.rsplit_once('.')? {
            (_, "json") => Self::Json,
            (_, "csv") => Self::Csv,
            (_, "html" | "htm") => Self::Html,
            (_, "svg") => Self::Flamegraph,
            (_, "folded") => Self::Folded,
            (_, "pftrace" | "perfetto" | "perfetto-trace") => Self::Perfetto,
            (_, "pprof") => Self::Pprof,
            (stem, "gz") if stem.ends_with(".pb") || stem.ends_with(".pprof") => Self::Pprof,
            (_, "parquet") => Self::Parquet,
            (_, "fdata") => Self::Bolt,
            _ => return None,
        })
    }

    pub(crate) fn is_da_tool(self) -> bool {
        matches!(self, Self::DaTool | Self::DaToolV2)
    }

    /// Whether it merges threads of like names, and shows no single calls.
    pub(crate) fn shows_only_pools(self) -> bool {
        matches!(
            self,
            Self::Text | Self::Csv | Self::Flamegraph | Self::Folded | Self::Pprof | Self::Bolt
        )
    }

    pub(crate) fn is_binary(self) -> bool {
        matches!(self, Self::Perfetto | Self::Pprof)
    }

    /// Whether it shows single calls, which only the recording has.
    pub(crate) fn needs_recording(self) -> bool {
        matches!(self, Self::Html | Self::Perfetto | Self::Parquet)
    }
}
