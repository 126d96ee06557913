//! Keeps one worker running for each target, and takes a new config whole or not at all.
//!
//! A worker first attaches with its gate closed. Only when all that a config needs are ready do the old
//! ones stop, and each new one begins when its forerunner has counted its last call.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use nix::sys::signal::SIGTERM;
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::{Sender, channel},
};

use super::{
    Assignment, Handover, Order, Update,
    http::Server,
    metrics::Metrics,
    protocol::{Dumped, HEARTBEAT},
    target::Target,
    worker::{Message, News, Worker, WorkerId},
};
use crate::{
    capture::ticks_since_boot,
    phrases::some_of,
    report::occasion_of_dump,
    session::{
        UsageError,
        watch_config::{Settings, TargetSettings},
    },
};

/// A config whose workers are not all ready by then is refused.
const START_LIMIT: Duration = Duration::from_secs(300);

/// A config whose workers are starting.
struct Change {
    settings: Settings,
    start_ticks: u64,
    deadline: Instant,
    /// Only if the port is new.
    server: Option<Server>,
    workers: BTreeMap<String, Worker>,
}

struct Service {
    metrics: Arc<Mutex<Metrics>>,
    server: Option<Server>,
    targets: BTreeMap<String, Target>,
    /// Those whose processes have exited. Their pids may be others' by now.
    ended: BTreeMap<String, TargetSettings>,
    change: Option<Change>,
    /// Another address with the server's port, which it must first give up.
    next_address: Option<SocketAddr>,
    news: Sender<Message>,
    /// All that have not exited, with the error of each that has failed.
    live: HashMap<WorkerId, Option<anyhow::Error>>,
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
        ended: BTreeMap::new(),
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
    while !service.live.is_empty() || !service.targets.is_empty() {
        let due = service.targets.values().filter_map(|target| target.restart).chain(service.end);
        let next = due.fold(Instant::now() + 2 * HEARTBEAT, Instant::min);
        tokio::select! {
            biased;
            _ = interrupt.recv() => service.stop(),
            _ = terminate.recv() => {
                service.targets.values().flat_map(|target| &target.current).for_each(|worker| worker.signal(SIGTERM));
                service.stop();
            }
            _ = hang_up.recv(), if service.change.is_none() && !service.is_stopping => {
                if let Err(error) = async { service.propose(read()?).await }.await {
                    service.refuse(error);
                }
            }
            _ = user.recv() => service.targets.values().flat_map(|it| &it.current).for_each(|it| it.order(Order::Dump)),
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
    fn start(
        &mut self,
        label: &str,
        settings: &TargetSettings,
        first_start_ticks: Option<u64>,
        handover: Handover,
    ) -> Result<Worker> {
        let assignment =
            Assignment { socket: -1, label: label.into(), first_start_ticks, handover };
        let worker = Worker::start(settings, assignment, self.news.clone())
            .map_err(|error| anyhow!("cannot start a process to trace {label}: {error}\nhelp: check the limits on processes and memory"))?;
        self.live.insert(worker.id, None);
        Ok(worker)
    }

    async fn propose(&mut self, settings: Settings) -> Result<()> {
        let is_same = |label: &String, new: &TargetSettings| {
            let old = self.targets.get(label).map(|target| &target.settings);
            old.is_some_and(|old| (&old.words, &old.plan) == (&new.words, &new.plan))
                || self
                    .ended
                    .get(label)
                    .is_some_and(|old| old.flags.trace.pid == new.flags.trace.pid)
        };
        let changed =
            Vec::from_iter(settings.targets.iter().filter(|(label, new)| !is_same(label, new)));
        let mut all =
            self.targets.values().map(|target| &target.settings).chain(settings.targets.values());
        if self.server.is_some()
            && !changed.is_empty()
            && all.any(|it| !it.flags.trace.command.is_empty())
        {
            anyhow::bail!(
                "a command cannot come or change while datool runs\nhelp: start datool again"
            );
        }
        let server = match self.server.as_ref().map(|server| server.wanted.port()) {
            Some(port) if port == settings.listen.port() => None,
            _ => Some(Server::start(settings.listen, Arc::clone(&self.metrics)).await?),
        };
        let (start_ticks, mut workers) = (ticks_since_boot(), BTreeMap::new());
        for (label, target) in changed {
            workers.insert(label.clone(), self.start(label, target, None, Handover::default())?);
        }
        self.change = Some(Change {
            settings,
            start_ticks,
            deadline: Instant::now() + START_LIMIT,
            server,
            workers,
        });
        Ok(())
    }

    fn refuse(&mut self, error: anyhow::Error) {
        self.change = None;
        if self.server.is_none() {
            self.outcome = Err(error);
        } else {
            self.metrics.lock().is_config_valid.set(0);
            log::error!("the old config stays in force: {error:#}");
        }
    }

    fn commit_if_ready(&mut self) {
        let Some(Change { mut settings, start_ticks, server, workers, .. }) =
            self.change.take_if(|change| change.workers.values().all(|worker| worker.is_ready))
        else {
            return;
        };
        let mut metrics = self.metrics.lock();
        for (label, _) in
            self.targets.extract_if(.., |label, _| !settings.targets.contains_key(label))
        {
            metrics.remove_target(&label);
        }
        for (label, worker) in workers {
            let Some(settings) = settings.targets.remove(&label) else { continue };
            self.ended.remove(&label);
            let mut target =
                Target::new(settings, start_ticks, worker, self.targets.remove(&label));
            target.hand_over(&label, &metrics);
            self.targets.insert(label, target);
        }
        self.ended.retain(|label, _| settings.targets.contains_key(label));
        metrics.is_config_valid.set(1);
        (self.server, self.is_announced) = (server.or(self.server.take()), false);
        self.next_address =
            self.server.as_ref().filter(|it| it.wanted != settings.listen).map(|_| settings.listen);
        self.end =
            self.end.or(self.duration.and_then(|duration| Instant::now().checked_add(duration)));
    }

    async fn move_server(&mut self) {
        let Some((address, server)) = self.next_address.take().zip(self.server.as_mut()) else {
            return;
        };
        if let Err(error) = server.move_to(address, &self.metrics).await {
            self.metrics.lock().is_config_valid.set(0);
            log::error!("the new config is in force, but for its address: {error:#}");
        }
    }

    fn stop(&mut self) {
        (self.is_stopping, self.change, self.end) = (true, None, None);
        self.targets.retain(|_, target| {
            (target.next, target.restart) = (None, None);
            target.current.iter().for_each(|worker| worker.order(Order::Stop));
            target.current.is_some()
        });
    }

    fn take(&mut self, (id, label, news): Message) {
        let update = match news {
            News::Exit(status) => return self.after_exit(id, &label, status),
            News::Update(update) => update,
        };
        let proposed = self.change.as_mut().and_then(|change| change.workers.get_mut(&label));
        let (mut metrics, mut target) = (self.metrics.lock(), self.targets.get_mut(&label));
        let is_current =
            target.as_ref().is_some_and(|it| it.current.as_ref().is_some_and(|it| it.id == id));
        match (update, &mut target) {
            (Update::Ready, _) => {
                let starting =
                    proposed.into_iter().chain(target.as_mut().and_then(|it| it.next.as_mut()));
                starting.filter(|worker| worker.id == id).for_each(|worker| worker.is_ready = true);
            }
            (Update::Failed { text, is_usage }, _) => {
                self.live.insert(
                    id,
                    Some(if is_usage { UsageError(text).into() } else { anyhow!(text) }),
                );
            }
            (Update::Dumped(dumped), target) => {
                log_dump(&label, &dumped);
                target.iter().for_each(|_| metrics.add_dump(&label, &dumped));
            }
            (Update::Figures(figures), Some(target)) => {
                // A forerunner's last ones come after its successor has begun.
                target.heard = target.heard.max(is_current.then(Instant::now));
                metrics.add(&label, figures, Instant::now());
            }
            (Update::Stopped, Some(target))
                if is_current && target.next.as_ref().is_some_and(|it| it.is_ready) =>
            {
                target.current = None;
            }
            (Update::Renew(handover), Some(target))
                if is_current && target.next.is_none() && !self.is_stopping =>
            {
                drop(metrics);
                return self.replace(&label, handover);
            }
            _ => {}
        }
        target.into_iter().for_each(|target| target.hand_over(&label, &metrics));
    }

    fn replace(&mut self, label: &str, handover: Handover) {
        let Some(mut target) = self.targets.remove(label) else { return };
        let started = self.start(label, &target.settings, Some(target.start_ticks), handover);
        target.restart = None;
        if started.is_err() && target.current.is_none() {
            target.plan_restart();
        }
        target.next = started.inspect_err(|error| log::error!("{error:#}")).ok();
        self.targets.insert(label.into(), target);
    }

    fn after_exit(&mut self, id: WorkerId, label: &str, status: u8) {
        let stated = self.live.remove(&id).flatten();
        let has_failed = stated.is_some();
        let error = stated.unwrap_or_else(|| {
            anyhow!("its tracer ended with status {status}\nhelp: the kernel's log may say why")
        });
        if let Some(change) =
            self.change.as_ref().filter(|it| it.workers.values().any(|worker| worker.id == id))
        {
            let has_several = change.settings.targets.len() > 1;
            return self.refuse(if has_several { error.context(label.to_owned()) } else { error });
        }
        let Some(target) = self.targets.get_mut(label) else { return };
        let is_it = |worker: &mut Worker| worker.id == id;
        if target.current.take_if(is_it).or(target.next.take_if(is_it)).is_none() {
            return;
        }
        let has_other = target.current.is_some() || target.next.is_some();
        if target.has_command() {
            self.outcome = if has_failed { Err(error) } else { Ok(status) };
        } else if has_other {
            target.hand_over(label, &self.metrics.lock());
            if status != 0 {
                log::error!("{label}: {error:#}");
            }
            return;
        } else if !self.is_stopping && (status != 0 || target.settings.flags.is_lasting()) {
            let pause = target.plan_restart();
            return log::error!("{label} is not traced for {} s: {error:#}", pause.as_secs());
        } else if !self.is_stopping {
            log::info!("{label} has exited; --name and --unit follow a target through restarts");
        }
        self.ended.extend(self.targets.remove(label).map(|target| (label.into(), target.settings)));
        self.metrics.lock().remove_target(label);
    }

    fn keep_house(&mut self) {
        let now = Instant::now();
        if self.end.is_some_and(|end| now >= end) {
            self.stop();
        }
        if let Some(change) = self.change.as_ref().filter(|change| now >= change.deadline) {
            let late = some_of(
                change.workers.iter().filter(|(_, it)| !it.is_ready).map(|(label, _)| label),
                6,
            );
            self.refuse(anyhow!(
                "{late} took too long to get probes\nhelp: `datool trace -v` shows what holds it up"
            ));
        }
        let is_due = |(_, target): &(_, &Target)| target.restart.is_some_and(|time| now >= time);
        for label in Vec::from_iter(
            self.targets.iter().filter(is_due).map(|(label, _)| String::clone(label)),
        ) {
            self.replace(&label, Handover::default());
        }
        let mut metrics = self.metrics.lock();
        metrics.expire(now);
        for (label, target) in &self.targets {
            metrics.set_up(label, target.check());
        }
        let is_settled = self.targets.values().all(|it| it.heard.is_some() && it.next.is_none());
        if let Some(server) = self
            .server
            .as_ref()
            .filter(|_| is_settled && !self.is_announced && !self.targets.is_empty())
        {
            self.is_announced = true;
            let labels = some_of(self.targets.keys(), 6);
            log::info!(
                "watching {labels}; metrics are at http://{}/metrics; press Ctrl-C to stop",
                server.address
            );
        }
    }
}

fn log_dump(label: &str, Dumped { occasion, function, file, .. }: &Dumped) {
    let occasion = occasion_of_dump(*occasion, function);
    match file {
        Ok(path) => log::info!(
            "{label}: {occasion}; for the cause: datool report {}",
            shlex::try_quote(path).unwrap_or_default()
        ),
        Err(error) => {
            log::warn!("{label}: {occasion}, and its dump is lost: {error}; make room in --dumps")
        }
    }
}
