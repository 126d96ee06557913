//! The answers to what a report is asked about the slow calls.

use std::io;

use crate::analysis::{
    Profile,
    questions::{
        tail::{self, Explanation, Group, Histogram, SlowCall},
        why::{self, Answer},
    },
};

pub(super) struct Answers {
    pub(super) why: Option<Answer>,
    pub(super) slowest: Option<Vec<SlowCall>>,
    pub(super) groups: Option<Vec<Group>>,
    pub(super) explanations: Vec<Explanation>,
    /// Each with its function.
    pub(super) histograms: Vec<(usize, Histogram)>,
}

impl Answers {
    pub(super) fn find(profile: &Profile) -> io::Result<Self> {
        let why = why::answer(profile, &why::TUNING);
        Ok(Self {
            slowest: tail::slowest(profile),
            groups: tail::groups(profile),
            explanations: tail::explain(profile, why.as_ref())?,
            histograms: tail::histograms(profile)?,
            why,
        })
    }
}
