//! `why` on many random servers, none of which the engine was written for.
//!
//! Each server has log-normal work, random pauses between its requests, some queueing for the CPU, and a
//! machine that now and then stands still. Most have one planted tail, of a random kind, size and frequency.
//! Nothing is periodic. `cargo xtask bench tuning` runs the long form.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::{
    simulation::{State::*, *},
    *,
};
use crate::{
    analysis::questions::why::{self, Answer, Cause, CauseKind, TUNING, Tuning, Verdict},
    parallel::map_on_cores,
};

const QUICK_RUNS: u64 = 300;
const LONG_RUNS: u64 = 3000;

/// The stages of every request, each with its part of the work.
const STAGES: [(&str, f64); 3] =
    [("main handle parse", 0.2), ("main handle query scan", 0.5), ("main handle render", 0.3)];
const OTHER_PROCESS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tail {
    None,
    RareCode,
    /// The usual code runs for longer.
    SameCode,
    PageFaults,
    Sleep,
    Lock,
    /// Many waits for a lock, each too short to be sure of a stack.
    ShortLocks,
    /// Every request waits for a reply, and some replies are late.
    LateReply,
    Neighbour,
}

impl Tail {
    const ALL: [Self; 9] = [
        Self::None,
        Self::RareCode,
        Self::SameCode,
        Self::PageFaults,
        Self::Sleep,
        Self::Lock,
        Self::ShortLocks,
        Self::LateReply,
        Self::Neighbour,
    ];

    /// Whether the cause is of the right kind, and has the right function on its path.
    fn is(self, cause: &Cause) -> bool {
        let (kind, function) = match self {
            Self::None => return false,
            Self::RareCode => (CauseKind::Code, "rebuild"),
            Self::SameCode => (CauseKind::Code, "query"),
            Self::PageFaults => (CauseKind::PageFaults, "grow"),
            Self::Sleep => (CauseKind::Timer, "back_off"),
            Self::Lock | Self::ShortLocks => (CauseKind::Lock, "get"),
            Self::LateReply => (CauseKind::Reply, "ask"),
            Self::Neighbour => (CauseKind::Neighbour, "handle"),
        };
        cause.kind == kind && cause.frames().iter().any(|(symbol, _)| symbol.name == function)
    }

    fn stretches(self, extra_us: f64, random: &mut Rng) -> Vec<Stretch> {
        let part = |share: f64| (extra_us * share) as u64;
        let lock = |us| ("main handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), us);
        match self {
            Self::None => Vec::new(),
            Self::RareCode => vec![
                ("main handle query rebuild sort", Runs, part(0.6)),
                ("main handle query rebuild copy", Runs, part(0.4)),
            ],
            Self::SameCode => vec![("main handle query scan", Runs, part(1.0))],
            Self::PageFaults => {
                vec![
                    ("main handle grow sys_page_fault", Runs, part(0.55)),
                    ("main handle grow", Runs, part(0.45)),
                ]
            }
            Self::Sleep => {
                vec![("main handle back_off nanosleep", Sleeps(ObjectKind::Timer, None), part(1.0))]
            }
            Self::Lock => vec![lock(part(1.0))],
            Self::ShortLocks => {
                let (mut left_us, mut waits) = (part(1.0), Vec::new());
                while left_us > 0 {
                    let us = random.u64(20..300).min(left_us);
                    waits.push(lock(us));
                    left_us -= us;
                }
                waits
            }
            Self::LateReply => vec![reply(part(1.0))],
            Self::Neighbour => vec![("main handle render", Queues(OTHER_PROCESS), part(1.0))],
        }
    }
}

fn reply(length_us: u64) -> Stretch {
    ("main handle ask read", Sleeps(ObjectKind::Stream, Some(1)), length_us)
}

fn log_uniform(random: &mut Rng, from: f64, to: f64) -> f64 {
    from * (to / from).powf(random.f64())
}

pub(super) fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// Its median is 1.
pub(super) fn log_normal(random: &mut Rng, sigma: f64) -> f64 {
    let normal = exponential(random, 2.0).sqrt() * (TAU * random.f64()).cos();
    (sigma * normal).exp()
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    seed: u64,
    median_us: f64,
    /// The standard deviation of the logarithm of a request's work.
    sigma: f64,
    tail: Tail,
    /// How many times the median a planted call takes, and what part of the calls is one.
    size: f64,
    frequency: f64,
    /// The mean wait for a CPU of those calls that have one, as a part of the median.
    queueing: f64,
    /// The mean pause between requests, likewise.
    idling: f64,
    /// The part of the time in which the machine stands still.
    frozen_share: f64,
    time_limit_ns: u64,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let tail = Tail::ALL[seed as usize % Tail::ALL.len()];
        let most_sigma = if tail == Tail::None { 1.0 } else { 0.5 };
        // One user in five is in a hurry.
        let time_limit_s = if random.f64() < 0.2 { log_uniform(random, 0.02, 10.0) } else { 30.0 };
        Self {
            seed,
            median_us: log_uniform(random, 60.0, 5000.0),
            sigma: random.f64() * most_sigma,
            tail,
            size: log_uniform(random, 2.0, 40.0),
            frequency: log_uniform(random, 0.001, 0.2),
            queueing: random.f64() * 0.2,
            idling: log_uniform(random, 0.5, 4.0),
            frozen_share: random.f64() * 0.005,
            time_limit_ns: (time_limit_s * SECOND as f64) as u64,
        }
    }

    /// The stretches of one request, and whether it has the planted tail.
    fn request(&self, random: &mut Rng) -> (Vec<Stretch>, bool) {
        const MEAN_FREEZE_US: f64 = 500.0;
        const QUEUEING_CALLS: f64 = 0.3;
        let mut work_us = self.median_us * log_normal(random, self.sigma);
        let mut stretches = Vec::new();
        if self.tail == Tail::LateReply {
            stretches.push(reply((work_us * 0.6) as u64));
            work_us *= 0.4;
        }
        for (path, part) in STAGES {
            stretches.push((path, Runs, (work_us * part) as u64));
            if random.f64() < work_us * part * self.frozen_share / MEAN_FREEZE_US {
                stretches.push((path, Freezes, exponential(random, MEAN_FREEZE_US) as u64));
            }
        }
        if random.f64() < QUEUEING_CALLS {
            let length_us = exponential(random, self.queueing * self.median_us) as u64;
            stretches.push((STAGES[2].0, Queues(OTHER_PROCESS), length_us));
        }
        let is_planted = self.tail != Tail::None && random.f64() < self.frequency;
        if is_planted {
            // Its mean is that of the size.
            let spread = log_normal(random, 0.2) / (0.2_f64.powi(2) / 2.0).exp();
            stretches
                .extend(self.tail.stretches(self.median_us * (self.size - 1.0) * spread, random));
        }
        let idle_us = exponential(random, self.idling * self.median_us) as u64;
        stretches.push(("main epoll_wait", Sleeps(ObjectKind::Events, None), idle_us));
        (stretches, is_planted)
    }

    /// The mean duration of a call without the tail, and what the tail adds to that, in medians.
    fn means(&self) -> (f64, f64) {
        ((self.sigma.powi(2) / 2.0).exp(), self.frequency * (self.size - 1.0))
    }

    /// Whether the tail has 3 times the median and 2% of the time.
    fn is_notable(&self) -> bool {
        let (usual, extra) = self.means();
        self.tail != Tail::None && self.size >= 3.0 && extra >= 0.02 * (usual + extra)
    }

    /// Whether such a tail also has 20 calls within the time limit.
    fn must_be_found(&self) -> bool {
        let (usual, extra) = self.means();
        let cycle_ns = (usual + extra + self.idling) * self.median_us * US as f64;
        self.is_notable() && self.frequency * self.time_limit_ns as f64 / cycle_ns >= 20.0
    }

    /// Also says whether any planted call came before the search ended.
    fn search(&self) -> (Searched, bool) {
        let mut random = Rng::with_seed(!self.seed);
        let setup =
            Setup { time_limit_ns: self.time_limit_ns, sample_cost_ns: 30 * US, ..OF_HANDLE };
        let mut has_shown = false;
        let searched = search(setup, |_| {
            let (stretches, is_planted) = self.request(&mut random);
            has_shown |= is_planted;
            stretches
        });
        (searched, has_shown)
    }

    fn outcome(&self, answer: &Answer, has_shown: bool) -> Outcome {
        let is_wrong = |(rank, cause): (usize, &Cause)| {
            !self.tail.is(cause) && (rank == 0 || cause.share >= 0.2)
        };
        match answer.verdict {
            Verdict::Found if answer.causes.iter().enumerate().any(is_wrong) => Outcome::WrongCause,
            Verdict::Found => Outcome::Found,
            Verdict::Steady if self.is_notable() && has_shown => Outcome::FalseSteady,
            Verdict::Steady => Outcome::Steady,
            Verdict::Unsure(_) => Outcome::Unsure,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Found,
    Steady,
    Unsure,
    WrongCause,
    FalseSteady,
}

#[derive(Default)]
struct Score {
    runs: u64,
    /// The runs whose tail must be found, and those of them in which it was.
    due: u64,
    found: u64,
    wrong: u64,
    /// The runs without a tail that had all their time, and those of them that were called steady.
    healthy: u64,
    steady: u64,
}

impl Score {
    fn add(&mut self, scenario: &Scenario, outcome: Outcome) {
        let is_healthy =
            scenario.tail == Tail::None && scenario.time_limit_ns == FROM_PID.time_limit_ns;
        self.runs += 1;
        self.due += u64::from(scenario.must_be_found());
        self.found += u64::from(scenario.must_be_found() && outcome == Outcome::Found);
        self.wrong += u64::from(matches!(outcome, Outcome::WrongCause | Outcome::FalseSteady));
        self.healthy += u64::from(is_healthy);
        self.steady += u64::from(is_healthy && outcome == Outcome::Steady);
    }

    fn is_good(&self) -> bool {
        self.found * 100 >= self.due * 95
            && self.wrong * 100 <= self.runs
            && self.steady * 100 >= self.healthy * 80
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { runs, due, found, wrong, healthy, steady } = self;
        write!(
            out,
            "{found} of {due} found | {wrong} of {runs} wrong | {steady} of {healthy} steady"
        )
    }
}

/// All that a reader would notice of an answer.
fn gist(answer: &Answer) -> String {
    let causes = answer.causes.iter().map(|cause| (cause.kind, cause.frames()[0].0.name.clone()));
    format!("{:?} {:?}", answer.verdict, Vec::from_iter(causes))
}

/// Each number halved and doubled, by name.
fn variants() -> Vec<(String, Tuning)> {
    let mut variants = Vec::new();
    let mut usual = TUNING;
    for index in 0..usual.numbers().len() {
        for factor in [0.5, 2.0] {
            let mut tuning = TUNING;
            let (name, number) = &mut tuning.numbers()[index];
            **number *= factor;
            variants.push((format!("{name} x {factor}"), tuning));
        }
    }
    variants
}

struct Run {
    scenario: Scenario,
    /// With the usual tuning, and then with each variant.
    results: Vec<(Outcome, String)>,
}

/// Each variant judges the recording that the usual search has made.
fn sweep(runs: u64, variants: &[(String, Tuning)]) -> (Score, Vec<Run>) {
    let scenarios = Vec::from_iter((0..runs).map(Scenario::new));
    let runs = map_on_cores(&scenarios, |scenario| {
        let (searched, has_shown) = scenario.search();
        let others =
            variants.iter().map(|(_, tuning)| why::answer(&searched.profile, tuning).unwrap());
        let answers = [searched.answer.clone()].into_iter().chain(others);
        let results =
            answers.map(|answer| (scenario.outcome(&answer, has_shown), gist(&answer))).collect();
        Run { scenario: *scenario, results }
    });
    let mut score = Score::default();
    for Run { scenario, results } in &runs {
        let (outcome, gist) = &results[0];
        score.add(scenario, *outcome);
        let is_missed = scenario.must_be_found() && *outcome != Outcome::Found;
        if is_missed || matches!(outcome, Outcome::WrongCause | Outcome::FalseSteady) {
            println!("{outcome:?}: {gist}: {scenario:.3?}");
        }
    }
    (score, runs)
}

#[test]
fn random_tails_are_found_and_none_is_invented() {
    let (score, _) = sweep(QUICK_RUNS, &[]);
    println!("{score}");
    assert!(score.is_good(), "{score}");
}

#[test]
#[ignore = "the long form, which `cargo xtask bench tuning` runs"]
fn every_tuning_number_changes_some_answer() {
    let variants = variants();
    let (score, runs) = sweep(LONG_RUNS, &variants);
    println!("| as it is | {score} | |");
    let mut changes = Vec::new();
    for (index, (name, _)) in (1..).zip(&variants) {
        let mut score = Score::default();
        for run in &runs {
            score.add(&run.scenario, run.results[index].0);
        }
        let changed = runs.iter().filter(|run| run.results[index].1 != run.results[0].1).count();
        println!("| {name} | {score} | {changed} answers change |");
        changes.push(changed);
    }
    assert!(score.is_good(), "{score}");
    assert!(changes.chunks(2).all(|both| both[0] + both[1] > 0), "a number changes nothing");
}
