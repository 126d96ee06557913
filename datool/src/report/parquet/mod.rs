//! Tables of single calls, waits and samples. Their columns are a contract: add to them, and rename none.
//!
//! Every row says which host and recording it is from, so that the files of many form one data set.
//! Incomplete calls have a table of their own, so that no sum or percentile can take them in by mistake.

mod table;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::UNIX_EPOCH,
};

use parquet::errors::Result;
use rustc_hash::FxHashMap;

use self::table::{
    Cell,
    Kind::{self, Integer, Text, Time},
    Table,
};
use super::{stack_words, value_words};
use crate::{
    analysis::{
        CallInterval, Entry, Interval, Outcome, Peer, Profile, SampleInterval, StackId, State,
        StateInterval, Thread, Timeline, Wait, WaitWithStack,
    },
    event::{FunctionKind, Sample},
};

type Columns = &'static [(&'static str, Kind)];

pub(crate) const FILE_NAMES: [&str; 6] = [
    "calls.parquet",
    "incomplete_calls.parquet",
    "waits.parquet",
    "samples.parquet",
    "threads.parquet",
    "arguments.parquet",
];

/// Each table begins with these, and all but that of the threads go on with the second.
const OF_THREAD: Columns =
    &[("host", Text), ("recording", Integer), ("pid", Integer), ("tid", Integer), ("comm", Text)];
const OF_MOMENT: Columns =
    &[("time", Time), ("start_ns", Integer), ("call_id", Integer), ("function", Text)];

const OF_ANY_CALL: Columns =
    &[("module", Text), ("kind", Text), ("parent_id", Integer), ("depth", Integer)];
const OF_CALL: Columns = &[
    ("duration_ns", Integer),
    ("self_ns", Integer),
    ("off_cpu_ns", Integer),
    ("self_unknown_ns", Integer),
    ("result", Integer),
    ("queue_ns", Integer),
];
const OF_INCOMPLETE_CALL: Columns = &[("at_least_ns", Integer), ("reason", Text)];
const OF_WAIT: Columns = &[
    ("duration_ns", Integer),
    ("state", Text),
    ("waker_tid", Integer),
    ("waker_comm", Text),
    ("stack", Text),
    ("waited_on", Text),
    ("waker_stack", Text),
    ("waker_doing", Text),
];
const OF_SAMPLE: Columns = &[("estimated_ns", Integer), ("symbol", Text), ("stack", Text)];
const OF_ARGUMENT: Columns =
    &[("expression", Text), ("value", Text), ("number", Integer), ("mark", Text)];
const OF_LIFE: Columns = &[
    ("started_at", Time),
    ("target", Text),
    ("events_lost", Integer),
    ("span_ns", Integer),
    ("on_cpu_ns", Integer),
    ("sleep_ns", Integer),
    ("blocked_ns", Integer),
    ("runqueue_ns", Integer),
    ("unknown_ns", Integer),
    ("switches", Integer),
    ("migrations", Integer),
];

/// A call's id and its function.
type Call = (u64, usize);

/// A wait whose stacks may yet come.
struct PendingWait {
    call: Option<Call>,
    times_ns: [u64; 2],
    wait: Wait,
    waker: Option<Peer>,
}

struct Tables<'a, W: Write + Send> {
    profile: &'a Profile,
    calls: Table<W>,
    incomplete_calls: Table<W>,
    waits: Table<W>,
    samples: Table<W>,
    arguments: Table<W>,
    /// In microseconds since 1970.
    started_at: Option<u64>,
    /// Texts that come again and again, by thread, function and stack.
    threads: Vec<[Cell; 5]>,
    functions: Vec<[Cell; 3]>,
    stacks: FxHashMap<Sample, Cell>,
    open: FxHashMap<StackId, Vec<Call>>,
    last_id: u64,
    /// By thread: the parts of its latest time off the CPU.
    pending: BTreeMap<usize, Vec<PendingWait>>,
}

/// `files` are in the order of [`FILE_NAMES`].
pub(crate) fn write<W: Write + Send>(timeline: &mut Timeline<'_>, files: Vec<W>) -> io::Result<()> {
    let (profile, mut files) = (timeline.profile, files.into_iter());
    let mut table = |parts: &[Columns]| {
        let file = files.next().expect("there is a file for each name");
        Table::new(file, &[OF_THREAD, &parts.concat()].concat())
    };
    let started_at = humantime::parse_rfc3339(&profile.origin.started_at).ok();
    let of_thread = |thread: &Thread| {
        [
            profile.origin.host.as_str().into(),
            // Two dumps can begin at one moment, but no two recordings end at one.
            profile.begin_ns.saturating_add(profile.duration_ns).into(),
            thread.pid.into(),
            thread.tid.into(),
            thread.comm.as_str().into(),
        ]
    };
    let (calls, incomplete_calls) = (
        table(&[OF_MOMENT, OF_ANY_CALL, OF_CALL])?,
        table(&[OF_MOMENT, OF_ANY_CALL, OF_INCOMPLETE_CALL])?,
    );
    let (waits, samples, threads) =
        (table(&[OF_MOMENT, OF_WAIT])?, table(&[OF_MOMENT, OF_SAMPLE])?, table(&[OF_LIFE])?);
    let mut tables = Tables {
        profile,
        calls,
        incomplete_calls,
        waits,
        samples,
        arguments: table(&[OF_MOMENT, OF_ARGUMENT])?,
        started_at: started_at
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .map(|it| it.as_micros() as u64),
        threads: profile.threads.iter().map(of_thread).collect(),
        functions: profile
            .functions
            .iter()
            .map(|it| [&*it.name, &it.module, it.kind.name()].map(Cell::from))
            .collect(),
        stacks: FxHashMap::default(),
        open: FxHashMap::default(),
        last_id: 0,
        pending: BTreeMap::new(),
    };
    let mut written = Ok(());
    timeline.each(|interval| {
        if written.is_ok() {
            written = tables.take(interval);
        }
    })?;
    Ok(written.and_then(|()| tables.finish(threads))?)
}

impl<W: Write + Send> Tables<'_, W> {
    fn take(&mut self, interval: &Interval) -> Result<()> {
        match interval {
            Interval::Entry(entry) => self.enter(entry),
            Interval::Call(call) => return self.leave(call),
            Interval::State(state) => return self.state(state),
            Interval::LongWait(wait) => return self.long_wait(wait),
            Interval::ShortWait(_) | Interval::UntimedTurns { .. } | Interval::Counted { .. } => {
                return Ok(());
            }
            // Without `--sample`, they are only there to tell what a waker did.
            Interval::Sample(sample) if self.profile.sampling.hz.is_some() => {
                return self.sample(sample);
            }
            Interval::Sample(_) | Interval::Wait(_) => {}
        }
        Ok(())
    }

    /// The cells of [`OF_THREAD`] and [`OF_MOMENT`].
    fn lead(
        &self,
        thread: usize,
        time_ns: u64,
        call: Option<Call>,
    ) -> impl Iterator<Item = Cell> + use<W> {
        let start_ns = time_ns.saturating_sub(self.profile.begin_ns);
        let time = self.started_at.map(|start| start.saturating_add(start_ns / 1000));
        let function = call.map(|(_, function)| self.functions[function][0].clone());
        self.threads[thread].clone().into_iter().chain([
            time.into(),
            start_ns.into(),
            call.map(|(id, _)| id).into(),
            function.into(),
        ])
    }

    fn innermost(&self, stack: StackId) -> Option<Call> {
        self.open.get(&stack)?.last().copied()
    }

    /// Outermost first, with a `;` between two frames.
    fn stack(&mut self, sample: Sample) -> Cell {
        let text = || {
            let mut names =
                Vec::from_iter(self.profile.sampling.shown_stack(sample).map(|it| &*it.name));
            names.reverse();
            (!names.is_empty()).then(|| names.join(";")).as_deref().into()
        };
        self.stacks.entry(sample).or_insert_with(text).clone()
    }

    fn enter(&mut self, entry: &Entry) {
        self.last_id += 1;
        self.open.entry(entry.stack).or_default().push((self.last_id, entry.function));
    }

    fn leave(&mut self, interval: &CallInterval) -> Result<()> {
        let Entry { start_ns, stack, depth, function } = interval.entry;
        if !interval.was_entered {
            self.enter(&interval.entry);
        }
        let (call, parent) = (self.open.get_mut(&stack).and_then(Vec::pop), self.innermost(stack));
        if parent.is_none() {
            self.open.remove(&stack);
        }
        for (name, value) in interval.values.iter().flat_map(|values| values.iter()) {
            let json = value_words::json(value);
            let text = (!json.is_null())
                .then(|| json.as_str().map_or_else(|| json.to_string(), String::from));
            let number = json.as_i64().map(Cell::Integer);
            let cells = [
                name.expression.as_str().into(),
                text.as_deref().into(),
                number.into(),
                value_words::mark(value).into(),
            ];
            self.arguments.row(self.lead(stack.thread, start_ns, call).chain(cells))?;
        }
        let ([_, module, kind], own) =
            (self.functions[function].clone(), &self.profile.functions[function]);
        let lead = self.lead(stack.thread, start_ns, call).chain([
            module,
            kind,
            parent.map(|(id, _)| id).into(),
            (depth as u64).into(),
        ]);
        let result = match interval.outcome {
            Outcome::Incomplete(reason) => {
                let at_least_ns = interval.is_timed().then_some(interval.duration_ns);
                return self
                    .incomplete_calls
                    .row(lead.chain([at_least_ns.into(), reason.text().into()]));
            }
            Outcome::Returned(value) => {
                own.return_rule.read(value).map(|result| Cell::Integer(result as i64))
            }
            Outcome::Jumped => None,
        };
        // An event has no duration, and a span or a request no thread whose time it could be.
        let (has_length, has_thread) =
            (own.kind != FunctionKind::Event, !own.kind.crosses_threads());
        let parts = [interval.self_ns, interval.off_cpu_ns, interval.unknown_ns]
            .map(|ns| (has_length && has_thread).then_some(ns).into());
        self.calls.row(
            lead.chain([has_length.then_some(interval.duration_ns).into()])
                .chain(parts)
                .chain([result.into(), interval.request.as_ref().map(|it| it.queue_ns).into()]),
        )
    }

    fn sample(&mut self, interval: &SampleInterval) -> Result<()> {
        let sampling = &self.profile.sampling;
        let leaf = sampling.shown_stack(interval.sample).next().map(|symbol| &*symbol.name);
        let cells = [sampling.period_ns().into(), leaf.into(), self.stack(interval.sample)];
        self.samples.row(
            self.lead(interval.thread, interval.time_ns, self.innermost(interval.calls))
                .chain(cells),
        )
    }

    /// A wait's stacks come after the thread has its CPU again, and before it next leaves it.
    fn state(&mut self, interval: &StateInterval) -> Result<()> {
        let (wait, waker) = match interval.state {
            State::Running { .. } => return self.flush_waits(interval.thread),
            State::Waiting { wait, waker } => (wait, waker),
            State::Unknown => (Wait::Unknown, None),
        };
        let call = self.innermost(StackId::own(interval.thread));
        let pending = self.pending.entry(interval.thread).or_default();
        pending.push(PendingWait {
            call,
            times_ns: [interval.start_ns, interval.end_ns],
            wait,
            waker,
        });
        if pending.len() > 4 { self.flush_waits(interval.thread) } else { Ok(()) }
    }

    fn flush_waits(&mut self, thread: usize) -> Result<()> {
        let waits = self.pending.remove(&thread).unwrap_or_default();
        waits.into_iter().try_for_each(|wait| self.wait(thread, wait, [const { Cell::Null }; 4]))
    }

    /// A goroutine's park is no state of a thread, and so comes only in this way.
    fn long_wait(&mut self, interval: &WaitWithStack) -> Result<()> {
        let is_it =
            |it: &mut PendingWait| (it.wait, it.times_ns[1]) == (interval.wait, interval.end_ns);
        let state = self
            .pending
            .get_mut(&interval.thread)
            .and_then(|waits| waits.extract_if(.., is_it).next());
        if state.is_none() && interval.wait != Wait::Parked {
            return Ok(());
        }
        let (sampling, waker) = (&self.profile.sampling, interval.waker.as_deref());
        let wait = PendingWait {
            call: self.innermost(interval.calls).or(state.as_ref().and_then(|it| it.call)),
            times_ns: state.as_ref().map_or([interval.start_ns, interval.end_ns], |it| it.times_ns),
            wait: interval.wait,
            waker: waker.map(|it| Peer::Thread(it.tid)).or(state.and_then(|it| it.waker)),
        };
        let on =
            stack_words::on(sampling, interval.wait, interval.stacks.own, interval.stacks.object);
        let doing = waker.and_then(|it| it.doing.as_ref()).map(|it| self.stack(it.stack));
        let cells = [
            self.stack(interval.stacks.own),
            on.into(),
            waker.map(|it| self.stack(it.stack)).into(),
            doing.into(),
        ];
        self.wait(interval.thread, wait, cells)
    }

    fn wait(&mut self, thread: usize, wait: PendingWait, stacks: [Cell; 4]) -> Result<()> {
        let [start_ns, end_ns] = wait.times_ns;
        let tid = if let Some(Peer::Thread(tid @ 1..)) = wait.waker { Some(tid) } else { None };
        let comm = tid.and_then(|tid| self.profile.peer_names.get(&tid)).map(String::as_str);
        let cells = [
            end_ns.saturating_sub(start_ns).into(),
            wait.wait.key().into(),
            tid.into(),
            comm.into(),
        ];
        self.waits.row(self.lead(thread, start_ns, wait.call).chain(cells).chain(stacks))
    }

    fn finish(mut self, mut threads: Table<W>) -> Result<()> {
        for (index, Thread { sched, .. }) in self.profile.threads.iter().enumerate() {
            self.flush_waits(index)?;
            let whole = [
                self.started_at.into(),
                self.profile.origin.target.as_str().into(),
                self.profile.lost.into(),
            ];
            let times_ns = [sched.total_ns(), sched.on_cpu_ns]
                .into_iter()
                .chain(Wait::ALL.map(|wait| sched.waits.ns(wait)));
            let figures = times_ns
                .chain([sched.unknown_ns, sched.switches, sched.migrations])
                .map(Cell::from);
            threads.row(self.threads[index].clone().into_iter().chain(whole).chain(figures))?;
        }
        [self.calls, self.incomplete_calls, self.waits, self.samples, threads, self.arguments]
            .into_iter()
            .try_for_each(Table::finish)
    }
}
