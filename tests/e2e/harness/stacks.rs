//! The parts of the JSON contract that hold stacks.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub(crate) struct Stacks {
    pub(crate) waits: Vec<WaitSite>,
    pub(crate) sampled_stacks: Vec<Sampled>,
}

/// Outermost first.
#[derive(Debug, Deserialize)]
pub(crate) struct Stack(pub(crate) Vec<String>);

#[derive(Debug, Deserialize)]
pub(crate) struct WaitSite {
    pub(crate) stack: Stack,
    pub(crate) cut_short: bool,
    pub(crate) source: Option<String>,
    pub(crate) state: String,
    pub(crate) on: String,
    pub(crate) count: u64,
    pub(crate) ongoing: u64,
    pub(crate) total_ns: u64,
    pub(crate) idle: bool,
    pub(crate) waited_for: Option<Waker>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Waker {
    pub(crate) pid: u32,
    pub(crate) comm: String,
    pub(crate) stack: Stack,
    pub(crate) doing: Stack,
    pub(crate) doing_on: Option<String>,
    pub(crate) waited_for: Option<Box<Waker>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Sampled {
    pub(crate) stack: Stack,
    pub(crate) lines: Vec<Option<String>>,
    pub(crate) source: Option<String>,
    pub(crate) cut_short: Option<bool>,
    pub(crate) samples: u64,
}

impl Stack {
    /// Whether it has these functions, such as `main > work`, one directly after the other.
    pub(crate) fn has(&self, path: &str) -> bool {
        format!(" > {} > ", self.0.join(" > ")).contains(&format!(" > {path} > "))
    }
}

impl Stacks {
    /// The largest of the waits in this state whose stacks have this path.
    #[track_caller]
    pub(crate) fn wait(&self, state: &str, path: &str) -> &WaitSite {
        let found = self.waits.iter().find(|wait| wait.state == state && wait.stack.has(path));
        found.unwrap_or_else(|| panic!("no {state} in {path} among {:#?}", self.waits))
    }

    /// The share of the samples that are wanted, of at least 50.
    #[track_caller]
    pub(crate) fn share(&self, is_wanted: impl Fn(&Sampled) -> bool) -> f64 {
        let all: u64 = self.sampled_stacks.iter().map(|it| it.samples).sum();
        assert!(all >= 50, "{:#?}", self.sampled_stacks);
        let wanted = self.sampled_stacks.iter().filter(|it| is_wanted(it));
        wanted.map(|it| it.samples).sum::<u64>() as f64 / all as f64
    }
}

impl WaitSite {
    #[track_caller]
    pub(crate) fn waker(&self) -> &Waker {
        self.waited_for.as_ref().unwrap_or_else(|| panic!("no waker: {self:#?}"))
    }
}
