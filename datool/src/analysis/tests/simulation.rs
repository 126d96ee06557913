//! A make-believe server and kernel, on which the search of `why` and the governor run as on real ones.

use rustc_hash::FxHashMap;

use super::*;
use crate::{
    analysis::{
        Analyzer, Pass,
        questions::{
            search::{Decision, Limits, Search},
            why::{self, Answer, TUNING},
        },
    },
    governor::{Action, Governor, Moment},
    session::Budget,
};

pub(super) const US: u64 = 1000;
pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const DATOOL_PID: u32 = 99;
const SAMPLE_HZ: u32 = 499;
const PERIOD_NS: u64 = SECOND / SAMPLE_HZ as u64;
const WAITS: WaitSource =
    WaitSource { min_ns: 1000 * US, period_ns: PERIOD_NS, sample_hz: SAMPLE_HZ };
const COST: Cost =
    Cost { method: Method::Exits, is_entry_stepped: false, inside_ns: 2000, outside_ns: 2000 };
/// How often the search gets the stream's latest events.
const STEP_NS: u64 = 20_000 * US;

#[derive(Clone, Copy)]
pub(super) enum State {
    Runs,
    /// The whole machine stands still, as when a hypervisor runs another. One sample comes at most.
    Freezes,
    /// It waits on this, until that process or else the clock wakes it.
    Sleeps(ObjectKind, Option<u32>),
    /// It waits for a CPU that this process has.
    Queues(u32),
}

/// A stack, outermost first, with what the thread does there and for how many microseconds. Its leaf is a
/// new call each time. Its other frames go on from the stretch before, as far as they are the same.
pub(super) type Stretch = (&'static str, State, u64);

enum Item {
    Note(Note),
    Events(Vec<Event>),
}

fn play(items: &[Item], sink: &mut dyn Sink) -> std::io::Result<()> {
    for item in items {
        match item {
            Item::Note(note) => sink.note(note),
            Item::Events(events) => sink.events(events),
        }
    }
    Ok(())
}

/// How a search is run.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub(super) function: Option<&'static str>,
    /// A function that the user has named with `-u`, beside the subject.
    pub(super) callee: Option<&'static str>,
    /// A function, and the helper that it may end by jumping to. The helper has probes whenever the function has.
    pub(super) tail_call: Option<[&'static str; 2]>,
    pub(super) limits: Limits,
    pub(super) time_limit_ns: u64,
    /// For how long a sample interrupts the thread.
    pub(super) sample_cost_ns: u64,
    /// At the times for which this holds, the search gets no more of the stream.
    pub(super) is_held_up: fn(u64) -> bool,
    /// At the times for which this holds, the stack of a wait has only its leaf.
    pub(super) is_ring_full: fn(u64) -> bool,
}

pub(super) const FROM_PID: Setup = Setup {
    function: None,
    callee: None,
    tail_call: None,
    limits: Limits { functions: 8, uses_all_time: false },
    time_limit_ns: 30 * SECOND,
    sample_cost_ns: 0,
    is_held_up: |_| false,
    is_ring_full: |_| false,
};
pub(super) const OF_HANDLE: Setup = Setup { function: Some("handle"), ..FROM_PID };

struct Server {
    setup: Setup,
    stream: Vec<Item>,
    /// The events since the last item.
    events: Vec<Event>,
    now_ns: u64,
    until_sample_ns: u64,
    waits: WaitSource,
    symbols: Vec<&'static str>,
    /// By path: its stack, and its frames.
    stacks: FxHashMap<&'static str, (Sample, std::rc::Rc<[&'static str]>)>,
    objects: Vec<ObjectKind>,
    sites: Vec<Site>,
    probed: Vec<(String, SiteId)>,
    /// Each with its site, if its entry was seen.
    frames: Vec<(&'static str, Option<SiteId>)>,
}

impl Server {
    fn new(setup: Setup) -> Self {
        Self {
            setup,
            stream: first_notes(setup.function).map(Item::Note).into(),
            events: Vec::new(),
            now_ns: 0,
            until_sample_ns: 0,
            waits: WAITS,
            symbols: Vec::new(),
            stacks: FxHashMap::default(),
            objects: Vec::new(),
            sites: Vec::new(),
            probed: Vec::new(),
            frames: Vec::new(),
        }
    }

    fn flush(&mut self) {
        self.stream.push(Item::Events(std::mem::take(&mut self.events)));
    }

    fn note(&mut self, note: Note) {
        self.flush();
        self.stream.push(Item::Note(note));
    }

    fn change(&mut self, change: CoverageChange) {
        self.note(Note::Coverage { time_ns: self.now_ns, change });
    }

    fn emit(&mut self, kind: EventKind) {
        self.events.push(event(self.now_ns, kind));
    }

    fn stack(&mut self, path: &'static str) -> (Sample, std::rc::Rc<[&'static str]>) {
        if let Some(known) = self.stacks.get(path) {
            return known.clone();
        }
        let symbols = path.rsplit(' ').map(|name| self.symbol(name)).collect();
        let is_whole = Some(path.contains(' '));
        self.note(Note::Stack(Stack { symbols, is_whole, ..Stack::default() }));
        let new = (
            Sample { stack: self.stacks.len() as u32, offset_bytes: 0 },
            path.split(' ').collect(),
        );
        self.stacks.entry(path).or_insert(new).clone()
    }

    fn symbol(&mut self, name: &'static str) -> u32 {
        if let Some(number) = self.symbols.iter().position(|known| *known == name) {
            return number as u32;
        }
        let is_kernel = name.starts_with("sys_");
        let is_program = !is_kernel
            && !["epoll_wait", "mutex_lock", "nanosleep", "read", "send"].contains(&name);
        self.note(Note::Symbol(Symbol {
            name: name.into(),
            module: if is_program { "/app" } else { "/libc.so.6" }.into(),
            is_program,
            is_kernel,
            linker_name: Some(name.into()),
            ..Symbol::default()
        }));
        self.symbols.push(name);
        self.symbols.len() as u32 - 1
    }

    fn object(&mut self, kind: ObjectKind) -> u32 {
        if let Some(number) = self.objects.iter().position(|known| *known == kind) {
            return number as u32;
        }
        self.note(Note::WaitObject(WaitObject { kind, text: format!("{kind:?}"), ended_by: None }));
        self.objects.push(kind);
        self.objects.len() as u32 - 1
    }

    fn site(&mut self, name: &str) -> SiteId {
        if let Some(id) = self.sites.iter().position(|site| site.name == name) {
            return id as SiteId;
        }
        let mut site = Site::new(name, "app", FunctionKind::User, Method::Exits);
        match self.setup.tail_call {
            Some([caller, helper]) if name == caller => site.tail_callees.push(helper.into()),
            Some([_, helper]) if name == helper => site.role = Role::Helper,
            _ => {}
        }
        self.note(Note::Site(site.clone()));
        self.sites.push(site);
        self.sites.len() as SiteId - 1
    }

    fn probe(&mut self, round: Round) {
        self.change(CoverageChange::ProbesChanging);
        let mut probed = round.subjects.clone();
        probed.extend(self.setup.callee.filter(|_| !round.subjects.is_empty()).map(String::from));
        self.probed = probed.iter().map(|name| (name.clone(), self.site(name))).collect();
        if let Some([caller, helper]) = self.setup.tail_call
            && probed.iter().any(|name| name == caller)
        {
            let site = self.site(helper);
            self.probed.push((helper.into(), site));
        }
        for (_, site) in &mut self.frames {
            *site = None;
        }
        self.change(CoverageChange::Round(Round { probed, ..round }));
    }

    fn return_to(&mut self, depth: usize) {
        while self.frames.len() > depth {
            if let Some((_, Some(site))) = self.frames.pop() {
                self.emit(step(0, Step::Return, site, self.frames.len() as u64).kind);
            }
        }
    }

    fn go_through(&mut self, (path, state, length_us): Stretch) {
        let (stack, names) = self.stack(path);
        let common = self.frames.iter().zip(names.iter()).take_while(|(old, new)| old.0 == **new);
        self.return_to(common.count());
        for name in &names[self.frames.len()..] {
            let site = self.probed.iter().find(|(probed, _)| probed == name).map(|(_, site)| *site);
            if let Some(site) = site {
                self.emit(step(0, Step::Enter, site, self.frames.len() as u64).kind);
            }
            self.frames.push((name, site));
        }
        let length_ns = length_us * US;
        match state {
            State::Runs => self.run(stack, length_ns),
            State::Freezes => {
                let seen_ns = length_ns.min(self.until_sample_ns);
                self.now_ns += length_ns - seen_ns;
                self.run(stack, seen_ns);
            }
            State::Sleeps(kind, waker) if (self.setup.is_ring_full)(self.now_ns) => {
                let (leaf, _) = self.stack(names[names.len() - 1]);
                self.sleep(leaf, kind, waker, length_ns);
            }
            State::Sleeps(kind, waker) => self.sleep(stack, kind, waker, length_ns),
            State::Queues(holder) => self.queue(stack, holder, length_ns),
        }
        self.return_to(self.frames.len() - 1);
    }

    fn run(&mut self, stack: Sample, mut left_ns: u64) {
        while left_ns >= self.until_sample_ns {
            self.now_ns += self.until_sample_ns;
            left_ns -= self.until_sample_ns;
            self.emit(EventKind::Sample(stack));
            self.now_ns += self.setup.sample_cost_ns;
            self.until_sample_ns = PERIOD_NS - self.setup.sample_cost_ns;
        }
        self.now_ns += left_ns;
        self.until_sample_ns -= left_ns;
    }

    /// Lets the time of a wait pass, and says whether the kernel side takes a stack for it.
    fn leave_cpu(&mut self, state: TaskState, length_ns: u64) -> bool {
        self.emit(EventKind::SwitchOut {
            other_tid: 0,
            state,
            preempted: state == TaskState::Runnable,
        });
        self.now_ns += length_ns;
        self.waits.weight_ns(self.now_ns - length_ns, self.now_ns).is_some()
    }

    fn sleep(&mut self, stack: Sample, kind: ObjectKind, waker: Option<u32>, length_ns: u64) {
        let object = self.object(kind);
        let gets_stack = self.leave_cpu(TaskState::Sleeping, length_ns);
        let context = waker.map_or(Context::HardIrq, |_| Context::Task);
        self.emit(EventKind::Wake { other_tid: waker.unwrap_or(0), context });
        if let Some(pid) = waker.filter(|_| gets_stack) {
            let (stack, _) = self.stack("main answer");
            self.emit(EventKind::Waker { other_pid: pid, other_tid: pid, stack });
        }
        self.emit(EventKind::SwitchIn { other_tid: 0 });
        if gets_stack {
            self.emit(EventKind::WaitStack { stack, object, is_ongoing: false });
        }
    }

    fn queue(&mut self, stack: Sample, holder: u32, length_ns: u64) {
        let gets_stack = self.leave_cpu(TaskState::Runnable, length_ns);
        self.emit(EventKind::SwitchIn { other_tid: 0 });
        if gets_stack {
            self.emit(EventKind::CpuHolder { other_pid: holder, other_tid: holder });
            self.emit(EventKind::WaitStack { stack, object: NO_OBJECT, is_ongoing: false });
        }
    }

    /// Serves requests for one step of the search.
    fn serve(&mut self, served: &mut u64, request: &mut impl FnMut(u64) -> Vec<Stretch>) {
        let until_ns = self.now_ns + STEP_NS;
        while self.now_ns < until_ns {
            *served += 1;
            for stretch in request(*served) {
                self.go_through(stretch);
            }
        }
        self.flush();
    }
}

/// The notes with which a trace of `why` begins, at time 0.
pub(super) fn first_notes(function: Option<&str>) -> [Note; 5] {
    [
        Note::Tracer(Tracer { pid: DATOOL_PID, trace_words: vec!["-p".into(), "1".into()] }),
        Note::Search(SearchStart {
            function: function.map(String::from),
            pids: vec![1],
            budget_percent: 5.0,
            ..SearchStart::default()
        }),
        Note::Cost(COST),
        Note::Sources(Sources {
            waits: Some(WAITS),
            sample_hz: Some(SAMPLE_HZ),
            ..Sources::default()
        }),
        Note::Begin { time_ns: 0 },
    ]
}

pub(super) struct Searched {
    /// These two come from the stream alone, as those of a recording do.
    pub(super) profile: Profile,
    pub(super) answer: Answer,
    pub(super) decisions: Vec<Decision>,
    pub(super) elapsed_ns: u64,
    stream: Vec<Item>,
}

impl Searched {
    /// Plays the stream as `trace` would have recorded it, had it probed the same functions all the time.
    pub(super) fn play_as_trace(&self, sink: &mut dyn Sink) -> std::io::Result<()> {
        for item in &self.stream {
            if !matches!(item, Item::Note(Note::Search(_) | Note::Coverage { .. })) {
                play(std::slice::from_ref(item), sink)?;
            }
        }
        Ok(())
    }
}

/// Serves the request of each number from 1 on, until the search stops or its time is over.
pub(super) fn search(setup: Setup, mut request: impl FnMut(u64) -> Vec<Stretch>) -> Searched {
    let budget = Budget {
        percent: Some(5.0),
        pauses_functions: true,
        retries: false,
        may_raise_min_wait: true,
        is_measured: false,
    };
    let mut governor = Governor::new(budget, Some(WAITS), &[COST], 1);
    let mut server = Server::new(setup);
    let mut pass = Pass::for_search(Analyzer::new(Options::default()));
    play(&server.stream, &mut pass).unwrap();
    let mut search = Search::new(setup.limits);
    let mut decisions = Vec::new();
    let (mut played, mut served, mut settled_ns) = (server.stream.len(), 0, 0);
    loop {
        let elapsed_ns = server.now_ns;
        if !(setup.is_held_up)(elapsed_ns) {
            play(&server.stream[played..], &mut pass).unwrap();
            for item in &server.stream[played..] {
                if let Item::Events(events) = item {
                    governor.count(&server.sites, events);
                }
            }
            played = server.stream.len();
            settled_ns = elapsed_ns;
        }
        for action in governor.step(Moment { elapsed_ns, settled_ns }) {
            let Action::ThinWaits(waits) = action else { panic!("{action:?}") };
            server.waits = waits;
            server.change(CoverageChange::Waits(waits));
        }
        for decision in search.step(pass.situation(elapsed_ns, settled_ns).unwrap(), &governor) {
            if let Decision::Round(round, _) = &decision {
                server.probe(round.clone());
            }
            decisions.push(decision);
        }
        if elapsed_ns >= setup.time_limit_ns || decisions.last() == Some(&Decision::Stop) {
            break;
        }
        server.serve(&mut served, &mut request);
    }
    let options = Options::default();
    let profile = analyse(&options, |sink| play(&server.stream, sink)).unwrap();
    let answer = why::answer(&profile, &TUNING).unwrap();
    Searched { profile, answer, decisions, elapsed_ns: server.now_ns, stream: server.stream }
}
