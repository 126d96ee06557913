//! Keeps one worker running for each tracer, and takes in what they tell.

mod reload;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use nix::sys::signal::{SIGKILL, SIGTERM};
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::{Sender, channel},
};

use super::{
    change::{Target, Targets},
    dumping::log_dump,
    http::Server,
    metrics::Metrics,
    protocol::{Assignment, Figures, HEARTBEAT, Order, Update},
    tracer::{DEAD_SILENCE, Tracer},
    worker::{Message, News, Worker, WorkerId},
};
use crate::{
    capture::now_ns,
    phrases::some_of,
    session::{UsageError, watch_config::Settings},
};

/// A worker takes over so long after its order, by when its gate is open and its forerunner has heard of it.
const HAND_OVER_LEAD_NS: u64 = 750_000_000;

/// A config whose workers are starting.
struct Change {
    listen: SocketAddr,
    targets: Targets,
    start_ticks: u64,
    deadline: Instant,
    /// Only if the port is new.
    server: Option<Server>,
    /// The names of the running tracers that stay.
    kept: Vec<String>,
    tracers: BTreeMap<String, Tracer>,
}

/// A worker that has not exited.
struct Live {
    /// That of its tracer.
    name: String,
    error: Option<anyhow::Error>,
}

struct Service {
    metrics: Arc<Mutex<Metrics>>,
    server: Option<Server>,
    targets: Targets,
    /// By their names.
    tracers: BTreeMap<String, Tracer>,
    /// The workers that have handed over, and wait for what was open by then. Each has the time when it began to.
    retiring: Vec<(Worker, Instant)>,
    /// The worker that has started a command. It stays until that ends, to tell its status.
    launcher: Option<WorkerId>,
    change: Option<Change>,
    /// Another address with the server's port, which it must first give up.
    next_address: Option<SocketAddr>,
    news: Sender<Message>,
    live: HashMap<WorkerId, Live>,
    /// That of `-t`, and when it is over.
    duration: Option<Duration>,
    end: Option<Instant>,
    is_announced: bool,
    is_stopping: bool,
    /// A command's exit status, or why it could not begin.
    outcome: Result<u8>,
}

/// Returns an exit status. `read` gives the settings, first and at each SIGHUP.
pub(crate) fn run(first: Settings, read: impl Fn() -> Result<Settings, UsageError>) -> Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(first, read))
}

async fn serve(first: Settings, read: impl Fn() -> Result<Settings, UsageError>) -> Result<u8> {
    let kinds = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
        SignalKind::user_defined1(),
    ];
    let [interrupt, terminate, hang_up, user] = kinds.map(signal);
    let (mut interrupt, mut terminate, mut hang_up, mut user) =
        (interrupt?, terminate?, hang_up?, user?);
    let (news, mut inbox) = channel(64);
    let mut service = Service {
        metrics: Arc::new(Mutex::new(Metrics::new())),
        server: None,
        targets: BTreeMap::new(),
        tracers: BTreeMap::new(),
        retiring: Vec::new(),
        launcher: None,
        change: None,
        next_address: None,
        news,
        live: HashMap::new(),
        duration: first.duration,
        end: None,
        is_announced: false,
        is_stopping: false,
        outcome: Ok(0),
    };
    if let Err(error) = service.propose(first).await {
        service.refuse(error);
    }
    while !service.live.is_empty() || !service.tracers.is_empty() {
        let due = service.tracers.values().filter_map(|tracer| tracer.restart).chain(service.end);
        let next = due.fold(Instant::now() + 2 * HEARTBEAT, Instant::min);
        tokio::select! {
            biased;
            _ = interrupt.recv() => service.stop(),
            _ = terminate.recv() => {
                service.workers().filter(|it| Some(it.id) == service.launcher).for_each(|it| it.signal(SIGTERM));
                service.stop();
            }
            _ = hang_up.recv(), if service.change.is_none() && !service.is_stopping => {
                if let Err(error) = async { service.propose(read()?).await }.await {
                    service.refuse(error);
                }
            }
            _ = user.recv() => service.tracers.values().flat_map(|it| &it.current).for_each(|it| it.order(Order::Dump)),
            Some(message) = inbox.recv() => service.take(message),
            () = tokio::time::sleep_until(next.into()) => {}
        }
        service.commit_if_ready();
        service.move_server().await;
        service.keep_house();
    }
    service.outcome
}

impl Service {
    /// Those that trace, or have traced.
    fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.tracers
            .values()
            .flat_map(|tracer| &tracer.current)
            .chain(self.retiring.iter().map(|(worker, _)| worker))
    }

    fn start(&mut self, assignment: Assignment) -> Result<Worker> {
        let worker = Worker::start(&assignment, self.news.clone()).map_err(|error| {
            let name = &assignment.name;
            anyhow!("cannot start a process to trace {name}: {error}\nhelp: check the limits on processes and memory")
        })?;
        self.live.insert(worker.id, Live { name: assignment.name, error: None });
        Ok(worker)
    }

    fn assignment(&self, name: &str, labels: &[String], targets: &Targets) -> Assignment {
        let is_traced = |label: &String| {
            self.tracers.values().any(|it| it.current.is_some() && it.labels.contains(label))
        };
        Assignment {
            name: name.into(),
            targets: labels.iter().map(|label| targets[label].assigned(label)).collect(),
            paid_ns: 0,
            has_forerunner: labels.iter().any(is_traced),
        }
    }

    /// Lets the tracer's next worker count from this moment on, and its present one until then.
    fn begin(&mut self, name: &str, from_ns: u64) {
        let Some(tracer) = self.tracers.get_mut(name) else { return };
        let forerunner = tracer.promote();
        if let Some(worker) = &tracer.current {
            worker.order(Order::Go { from_ns });
            if self.server.is_none() && self.targets.values().any(Target::has_command) {
                self.launcher = Some(worker.id);
            }
        }
        self.metrics.lock().count_start(name);
        self.retire(forerunner, from_ns);
    }

    fn retire(&mut self, worker: Option<Worker>, at_ns: u64) {
        worker.iter().for_each(|worker| worker.order(Order::HandOver { at_ns }));
        self.retiring.extend(worker.map(|worker| (worker, Instant::now())));
    }

    /// Gives series to the targets and the tracers that there are now, and takes them from all others.
    fn list_in_metrics(&self) {
        let live = self.targets.iter().filter(|(_, target)| !target.has_ended);
        let with_stalls = live.map(|(label, it)| (&**label, it.settings.flags.expects_dumps()));
        self.metrics
            .lock()
            .list(with_stalls.collect(), self.tracers.keys().map(|name| &**name).collect());
    }

    fn stop(&mut self) {
        (self.is_stopping, self.change, self.end) = (true, None, None);
        self.workers().for_each(|worker| worker.order(Order::Stop));
        self.tracers.retain(|_, tracer| {
            (tracer.next, tracer.restart) = (None, None);
            tracer.current.is_some()
        });
    }

    fn take(&mut self, (id, news): Message) {
        let Some(name) = self.live.get(&id).map(|live| live.name.clone()) else { return };
        let tracer = self.tracers.get_mut(&name).filter(|tracer| tracer.has(id));
        match (news, tracer) {
            (News::Exit(status), _) => self.after_exit(id, status),
            (News::Update(Update::Ready), Some(tracer)) => {
                let from_ns =
                    if tracer.current.is_some() { now_ns() + HAND_OVER_LEAD_NS } else { 0 };
                self.begin(&name, from_ns);
            }
            (News::Update(Update::Ready), None) => {
                let proposed = self.change.iter_mut().flat_map(|it| it.tracers.values_mut());
                let starting = proposed.flat_map(|tracer| &mut tracer.next);
                starting.filter(|worker| worker.id == id).for_each(|worker| worker.is_ready = true);
            }
            (News::Update(Update::Failed { text, is_usage }), _) => {
                let error = if is_usage { UsageError(text).into() } else { anyhow!(text) };
                self.live.insert(id, Live { name, error: Some(error) });
            }
            (News::Update(Update::Dumped(dumped)), _) => {
                log_dump(&dumped);
                self.metrics.lock().add_dump(&dumped);
            }
            (News::Update(Update::Figures(figures)), _) => self.take_figures(id, &name, *figures),
            (News::Update(Update::Renew { paid_ns }), Some(tracer)) => {
                if tracer.next.is_none() && !self.is_stopping {
                    self.replace(&name, paid_ns);
                }
            }
            (News::Update(Update::Renew { .. }), None) => {}
        }
    }

    fn take_figures(&mut self, id: WorkerId, name: &str, mut figures: Figures) {
        // A forerunner's last ones come after its successor has begun.
        match self.tracers.get_mut(name).filter(|tracer| tracer.is_current(id)) {
            Some(tracer) => tracer.heard = Some(Instant::now()),
            None => figures.state = None,
        }
        let mut ended = Vec::new();
        for state in figures.state.iter().flat_map(|state| &state.targets) {
            let Some(target) = self.targets.get_mut(&state.label) else { continue };
            (target.running, target.usual) = (Some(state.running.clone()), state.usual.clone());
            // A tracer of one target ends with it.
            let is_shared = self.tracers.get(name).is_some_and(|tracer| tracer.labels.len() > 1);
            if is_shared && state.processes == Some(0) && !target.settings.flags.is_lasting() {
                ended.push(state.label.clone());
            }
        }
        self.metrics.lock().add(name, figures, Instant::now());
        ended.iter().for_each(|label| self.end_target(label));
    }

    fn end_target(&mut self, label: &str) {
        let Some(target) = self.targets.get_mut(label) else { return };
        let had_ended = std::mem::replace(&mut target.has_ended, true);
        if !had_ended && !self.is_stopping && !target.has_command() {
            log::info!("{label} has exited; --name and --unit follow a target through restarts");
        }
        self.tracers.values_mut().for_each(|tracer| tracer.labels.retain(|own| own != label));
        self.tracers.retain(|_, tracer| !tracer.labels.is_empty());
        self.list_in_metrics();
    }

    fn replace(&mut self, name: &str, paid_ns: u64) {
        let Some(labels) = self.tracers.get(name).map(|tracer| tracer.labels.clone()) else {
            return;
        };
        let started =
            self.start(Assignment { paid_ns, ..self.assignment(name, &labels, &self.targets) });
        let Some(tracer) = self.tracers.get_mut(name) else { return };
        tracer.restart = None;
        if started.is_err() && tracer.current.is_none() {
            tracer.plan_restart();
        }
        tracer.next = started.inspect_err(|error| log::error!("{error:#}")).ok();
    }

    fn after_exit(&mut self, id: WorkerId, status: u8) {
        let Some(Live { name, error: stated }) = self.live.remove(&id) else { return };
        self.retiring.retain(|(worker, _)| worker.id != id);
        let has_failed = stated.is_some();
        let error = stated.unwrap_or_else(|| {
            anyhow!("its tracer ended with status {status}\nhelp: the kernel's log may say why")
        });
        if let Some(change) =
            self.change.as_ref().filter(|it| it.tracers.values().any(|it| it.has(id)))
        {
            // A shared tracer's error says which target it is about.
            let needs_label = change.targets.len() > 1 && change.targets.contains_key(&name);
            return self.refuse(if needs_label { error.context(name) } else { error });
        }
        let tracer = self.tracers.get_mut(&name).filter(|tracer| tracer.has(id));
        let is_launcher = self.launcher == Some(id);
        let Some(tracer) = tracer else {
            if is_launcher {
                self.outcome = if has_failed { Err(error) } else { Ok(status) };
            }
            return;
        };
        tracer.current.take_if(|worker| worker.id == id);
        tracer.next.take_if(|worker| worker.id == id);
        let is_lasting = |label: &String| self.targets[label].settings.flags.is_lasting();
        if is_launcher {
            self.outcome = if has_failed { Err(error) } else { Ok(status) };
        } else if tracer.current.is_some() || tracer.next.is_some() {
            if status != 0 {
                log::error!("{name}: {error:#}");
            }
            return;
        } else if !self.is_stopping && (status != 0 || tracer.labels.iter().any(is_lasting)) {
            let pause = tracer.plan_restart();
            return log::error!("{name} is not traced for {} s: {error:#}", pause.as_secs());
        }
        tracer.labels.clone().iter().for_each(|label| self.end_target(label));
    }

    fn keep_house(&mut self) {
        let now = Instant::now();
        if self.end.is_some_and(|end| now >= end) {
            self.stop();
        }
        if let Some(change) = self.change.as_ref().filter(|change| now >= change.deadline) {
            let is_late = |tracer: &&Tracer| tracer.next.iter().any(|worker| !worker.is_ready);
            let late =
                some_of(change.tracers.values().filter(is_late).flat_map(|it| &it.labels), 6);
            self.refuse(anyhow!(
                "{late} took too long to get probes\nhelp: `datool trace -v` shows what holds it up"
            ));
        }
        let due = self.tracers.iter().filter(|(_, it)| it.restart.is_some_and(|time| now >= time));
        for name in Vec::from_iter(due.map(|(name, _)| name.clone())) {
            self.replace(&name, 0);
        }
        let overdue = self.retiring.iter().filter(|(_, since)| since.elapsed() > DEAD_SILENCE);
        let hanging = self.tracers.values().filter_map(Tracer::hanging_worker);
        for worker in hanging.chain(overdue.map(|(worker, _)| worker)) {
            // A tracer's present one is replaced. A command's status would go with its launcher.
            if Some(worker.id) != self.launcher {
                worker.signal(SIGKILL);
            }
        }
        let mut metrics = self.metrics.lock();
        for tracer in self.tracers.values() {
            tracer.labels.iter().for_each(|label| metrics.set_up(label, tracer.is_working()));
        }
        let is_settled = self.tracers.values().all(|it| it.heard.is_some() && it.next.is_none());
        if let Some(server) = self
            .server
            .as_ref()
            .filter(|_| is_settled && !self.is_announced && !self.tracers.is_empty())
        {
            self.is_announced = true;
            let live = self.targets.iter().filter(|(_, target)| !target.has_ended);
            log::info!(
                "watching {}; metrics are at http://{}/metrics; press Ctrl-C to stop",
                some_of(live.map(|(label, _)| label), 6),
                server.address
            );
        }
    }
}
