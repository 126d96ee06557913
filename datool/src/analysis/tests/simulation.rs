//! A make-believe server and kernel, on which the search of `why` runs as on real ones.

use super::*;
use crate::analysis::{
    Analyzer, Pass,
    questions::why::{self, Answer, Decision, Limits, Search},
};

pub(super) const US: u64 = 1000;
pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const DATOOL_PID: u32 = 99;
const SAMPLE_HZ: u32 = 499;
pub(super) const MIN_WAIT_NS: u64 = 250 * US;

#[derive(Clone, Copy)]
pub(super) enum State {
    Runs,
    /// On this, until that process or else the clock wakes it.
    Sleeps(ObjectKind, Option<u32>),
    /// For a CPU that this process has.
    Queues(u32),
}

/// A stack, outermost first, with what the thread does there and for how many microseconds. Its leaf is a
/// new call each time. Its other frames go on from the stretch before, as far as they are the same.
pub(super) type Stretch = (&'static str, State, u64);

enum Item {
    Note(Note),
    Events(Vec<Event>),
}

#[derive(Default)]
struct Server {
    stream: Vec<Item>,
    now_ns: u64,
    /// Until the next sample.
    running_ns: u64,
    symbols: Vec<&'static str>,
    stacks: Vec<&'static str>,
    objects: Vec<ObjectKind>,
    sites: Vec<String>,
    probed: Vec<String>,
    /// A function that the user has named beside the subject.
    callee: Option<&'static str>,
    /// Each with its site, if its entry was seen.
    frames: Vec<(&'static str, Option<SiteId>)>,
}

/// The item's number, and whether it is new.
fn number<T: PartialEq>(known: &mut Vec<T>, item: T) -> (u32, bool) {
    let at = known.iter().position(|it| *it == item);
    known.extend(at.is_none().then_some(item));
    (at.unwrap_or(known.len() - 1) as u32, at.is_none())
}

impl Server {
    fn note(&mut self, note: Note) {
        self.stream.push(Item::Note(note));
    }

    fn emit(&mut self, kind: EventKind) {
        self.stream.push(Item::Events(vec![event(self.now_ns, kind)]));
    }

    fn stack(&mut self, path: &'static str) -> Sample {
        let (stack, is_new) = number(&mut self.stacks, path);
        if is_new {
            let symbols = path.rsplit(' ').map(|name| self.symbol(name)).collect();
            self.note(Note::Stack(Stack { symbols, is_whole: Some(true), ..Stack::default() }));
        }
        Sample { stack, offset_bytes: 0 }
    }

    fn symbol(&mut self, name: &'static str) -> u32 {
        let (symbol, is_new) = number(&mut self.symbols, name);
        let is_kernel = name.starts_with("sys_");
        let is_program = !is_kernel
            && !["epoll_wait", "mutex_lock", "nanosleep", "read", "send"].contains(&name);
        if is_new {
            self.note(Note::Symbol(Symbol {
                name: name.into(),
                module: if is_program { "/app" } else { "/libc.so.6" }.into(),
                is_program,
                is_kernel,
                linker_name: Some(name.into()),
                ..Symbol::default()
            }));
        }
        symbol
    }

    fn probe(&mut self, round: Round) {
        self.note(Note::ProbesChange);
        self.probed.clone_from(&round.subjects);
        self.probed.extend(self.callee.filter(|_| !round.subjects.is_empty()).map(String::from));
        for name in self.probed.clone() {
            if number(&mut self.sites, name.clone()).1 {
                self.note(Note::Site(Site::new(&name, "app", FunctionKind::User, Method::Exits)));
            }
        }
        self.frames.iter_mut().for_each(|(_, site)| *site = None);
        let probed = self.probed.clone();
        self.note(Note::Round(Round { time_ns: self.now_ns, probed, ..round }));
    }

    fn return_to(&mut self, depth: usize) {
        while self.frames.len() > depth {
            if let Some((_, Some(site))) = self.frames.pop() {
                self.emit(step(0, Step::Return, site, self.frames.len() as u64).kind);
            }
        }
    }

    fn go_through(&mut self, (path, state, length_us): Stretch) {
        let common = self.frames.iter().zip(path.split(' ')).take_while(|(old, new)| old.0 == *new);
        self.return_to(common.count());
        for name in path.split(' ').skip(self.frames.len()) {
            let is_probed = self.probed.iter().any(|it| it == name);
            let site = is_probed.then(|| number(&mut self.sites, name.into()).0);
            if let Some(site) = site {
                self.emit(step(0, Step::Enter, site, self.frames.len() as u64).kind);
            }
            self.frames.push((name, site));
        }
        let stack = self.stack(path);
        match state {
            State::Runs => self.run(stack, length_us * US),
            _ => self.wait(stack, state, length_us * US),
        }
        self.return_to(self.frames.len() - 1);
    }

    fn run(&mut self, stack: Sample, mut left_ns: u64) {
        while left_ns >= self.running_ns {
            (self.now_ns, left_ns) = (self.now_ns + self.running_ns, left_ns - self.running_ns);
            self.running_ns = SECOND / u64::from(SAMPLE_HZ);
            self.emit(EventKind::Sample(stack));
        }
        (self.now_ns, self.running_ns) = (self.now_ns + left_ns, self.running_ns - left_ns);
    }

    fn wait(&mut self, stack: Sample, state: State, length_ns: u64) {
        let preempted = matches!(state, State::Queues(_));
        let left_as = if preempted { TaskState::Runnable } else { TaskState::Sleeping };
        self.emit(EventKind::SwitchOut { other_tid: 0, state: left_as, preempted });
        self.now_ns += length_ns;
        let mut object = NO_OBJECT;
        if let State::Sleeps(kind, waker) = state {
            let is_new;
            (object, is_new) = number(&mut self.objects, kind);
            if is_new {
                let text = format!("{kind:?}");
                self.note(Note::WaitObject(WaitObject { kind, text, ended_by: None }));
            }
            let context = waker.map_or(Context::HardIrq, |_| Context::Task);
            self.emit(EventKind::Wake { other_tid: waker.unwrap_or(0), context });
            if let Some(pid) = waker {
                let stack = self.stack("main answer");
                self.emit(EventKind::Waker { other_pid: pid, other_tid: pid, stack });
            }
        }
        self.emit(EventKind::SwitchIn { other_tid: 0 });
        if let State::Queues(pid) = state {
            self.emit(EventKind::CpuHolder { other_pid: pid, other_tid: pid });
        }
        if length_ns >= MIN_WAIT_NS {
            self.emit(EventKind::WaitStack { stack, object, is_ongoing: false });
        }
    }
}

/// Those with which a trace of `why` begins, at time 0.
pub(super) fn first_notes(function: Option<&str>) -> [Note; 4] {
    let (method, sample_hz) = (Method::Exits, SAMPLE_HZ);
    let waits = Some(WaitSource { min_ns: MIN_WAIT_NS, sample_hz });
    [
        Note::Search(SearchStart {
            function: function.map(String::from),
            pids: vec![1],
            datool_pid: DATOOL_PID,
            budget_percent: 5.0,
            trace_words: vec!["-p".into(), "1".into()],
            dump: None,
        }),
        Note::Sources(Sources { waits, sample_hz: Some(sample_hz), ..Sources::default() }),
        Note::Cost(Cost { method, is_entry_stepped: false, inside_ns: 2000, outside_ns: 2000 }),
        Note::Begin { time_ns: 0 },
    ]
}

pub(super) struct Searched {
    /// From the stream alone, as that of a recording is.
    pub(super) answer: Answer,
    pub(super) decisions: Vec<Decision>,
    pub(super) elapsed_ns: u64,
}

fn play(items: &[Item], sink: &mut dyn Sink) -> std::io::Result<()> {
    items.iter().for_each(|item| match item {
        Item::Note(note) => sink.note(note),
        Item::Events(events) => sink.events(events),
    });
    Ok(())
}

/// Serves the request of each number from 1 on, until the search stops or 30 s are over.
pub(super) fn search(
    function: Option<&str>,
    limits: Limits,
    request: impl Fn(u64) -> Vec<Stretch>,
) -> Searched {
    search_with_hold_ups(function, limits, |_| false, request)
}

/// At the times for which `is_held_up`, the search gets no more of the stream.
pub(super) fn search_with_hold_ups(
    function: Option<&str>,
    limits: Limits,
    is_held_up: impl Fn(u64) -> bool,
    request: impl Fn(u64) -> Vec<Stretch>,
) -> Searched {
    search_on(Server::default(), function, limits, is_held_up, request)
}

/// The user has named `callee` with `-u`.
pub(super) fn search_with_callee(
    callee: &'static str,
    limits: Limits,
    request: impl Fn(u64) -> Vec<Stretch>,
) -> Searched {
    search_on(
        Server { callee: Some(callee), ..Server::default() },
        None,
        limits,
        |_| false,
        request,
    )
}

fn search_on(
    mut server: Server,
    function: Option<&str>,
    limits: Limits,
    is_held_up: impl Fn(u64) -> bool,
    request: impl Fn(u64) -> Vec<Stretch>,
) -> Searched {
    first_notes(function).into_iter().for_each(|note| server.note(note));
    let mut pass = Pass::new(Analyzer::new(Options::default()));
    play(&server.stream, &mut pass).unwrap();
    let (mut search, mut decisions, mut played) =
        (Search::new(limits), Vec::new(), server.stream.len());
    let (mut numbers, mut settled_ns) = (1.., 0);
    while server.now_ns < 30 * SECOND && decisions.last() != Some(&Decision::Stop) {
        let until_ns = server.now_ns + 20_000 * US;
        while server.now_ns < until_ns {
            request(numbers.next().unwrap()).into_iter().for_each(|it| server.go_through(it));
        }
        if !is_held_up(server.now_ns) {
            play(&server.stream[played..], &mut pass).unwrap();
            (played, settled_ns) = (server.stream.len(), server.now_ns);
        }
        for decision in search.step(pass.case(server.now_ns, settled_ns).unwrap()) {
            if let Decision::Round(round, _) = &decision {
                server.probe(round.clone());
            }
            decisions.push(decision);
        }
    }
    let profile = analyse(&Options::default(), |sink| play(&server.stream, sink)).unwrap();
    Searched { answer: why::answer(&profile).unwrap(), decisions, elapsed_ns: server.now_ns }
}
