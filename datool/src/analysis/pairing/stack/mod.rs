//! Pairs entries with exits on one stack: a thread's, a fiber's or a goroutine's.
//!
//! Either half of a call can be missing. A half without a partner is counted as incomplete and
//! kept out of the percentiles: a duration is never guessed. Halves pair only at the same stack
//! position, and a frame is given up as soon as code runs above it.

mod frame;
mod pending;
mod regions;
mod unknown_caller;

use self::{
    frame::{Frame, Level},
    pending::Pending,
    unknown_caller::UnknownCaller,
};
use crate::{
    analysis::{
        Detail, Interval, Outcome, Reason, StackId, Values, Wait, add_saturating,
        totals::{
            aggregator::{Aggregator, Ended, Times},
            functions::{FunctionId, SiteFacts},
            tree::{Label, MAX_TREE_DEPTH, NodeId},
        },
    },
    event::{Call, FunctionKind, Role, Step},
};

/// Functions that tail-call each other in a loop would otherwise pile up frames for ever.
const MAX_CHAINED: u8 = 64;

/// A stack's clocks at one moment.
#[derive(Clone, Copy)]
struct Moment {
    time_ns: u64,
    off_cpu_ns: u64,
}

pub(in crate::analysis) struct Stack {
    frames: Vec<Frame>,
    /// Its thread is the one whose tree gets the calls, and `root` is that tree.
    pub(super) id: StackId,
    root: NodeId,
    unknown_caller: Option<UnknownCaller>,
    /// The last moment at which all frames were known to be there.
    seen: Moment,
    /// Since `seen`. This belongs to whichever frames the next call event leaves standing.
    pending: Option<Pending>,
    /// What has happened directly in the open calls, each with the number of frames up to its own.
    /// Most calls have no entry here.
    details: Vec<(usize, Detail)>,
    /// Likewise their values, if intervals are wanted.
    values: Vec<(usize, Values)>,
}

impl Stack {
    /// A stack that is known to be empty.
    pub(in crate::analysis) fn new(id: StackId, root: NodeId, time_ns: u64) -> Self {
        let seen = Moment { time_ns, off_cpu_ns: 0 };
        Self {
            frames: Vec::new(),
            id,
            root,
            unknown_caller: None,
            seen,
            pending: None,
            details: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Admits that the stack may hold calls whose entries were not seen.
    pub(in crate::analysis) fn begin_unknown(
        &mut self,
        time_ns: u64,
        is_first: bool,
        aggregator: &mut Aggregator,
    ) {
        self.advance(time_ns, aggregator);
        self.unknown_caller =
            Some(UnknownCaller::new(self.seen.time_ns, self.seen.off_cpu_ns, is_first, aggregator));
    }

    pub(in crate::analysis) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether a call is open that is neither a system call nor an interrupt.
    pub(in crate::analysis) fn is_in_function(&self) -> bool {
        self.frames.iter().any(|frame| matches!(frame.level, Level::User | Level::Kernel))
    }

    /// Whether `--under` lets what happens now count.
    pub(in crate::analysis) fn is_selected(&self, aggregator: &Aggregator) -> bool {
        !aggregator.has_focus
            || self.frames.last().is_some_and(|top| top.selected)
            || self.unknown_caller.as_ref().is_some_and(UnknownCaller::is_in_focus)
    }

    pub(in crate::analysis) fn is_in_syscall(&self) -> bool {
        self.frames
            .iter()
            .rev()
            .take_while(|frame| frame.level != Level::User)
            .any(|frame| frame.level == Level::Syscall)
    }

    pub(in crate::analysis) fn open_calls(&self) -> impl Iterator<Item = FunctionId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.function)
    }

    pub(in crate::analysis) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.node)
    }

    /// Whether its outermost call lies above this position.
    pub(in crate::analysis) fn reaches_above(&self, position: u64) -> bool {
        self.frames.first().is_some_and(|outermost| outermost.position > position)
    }

    pub(in crate::analysis) fn seen_ns(&self) -> u64 {
        self.seen.time_ns
    }

    /// Confirms that the frames on the stack lasted until now.
    #[inline(always)]
    pub(in crate::analysis) fn advance(&mut self, time_ns: u64, aggregator: &mut Aggregator) {
        if self.pending.is_some() {
            self.settle(time_ns, aggregator);
        }
        self.seen.time_ns = self.seen.time_ns.max(time_ns);
    }

    #[cold]
    fn give_up_top(&mut self, aggregator: &mut Aggregator) {
        if let Some(reason) = self.frames.last().map(Frame::vanishing_reason) {
            self.pop(Outcome::Incomplete(reason), aggregator);
        }
    }

    /// Without positions, only the entry of a function that is open shows that its return was lost.
    #[cold]
    fn give_up_namesake(&mut self, level: Level, call: &Call, aggregator: &mut Aggregator) {
        let stale =
            self.frames.iter().rposition(|frame| frame.site == call.site && frame.level == level);
        while stale.is_some_and(|stale| self.frames.len() > stale) {
            self.pop(Outcome::Incomplete(Reason::ReturnMissed), aggregator);
        }
    }

    #[inline(always)]
    pub(in crate::analysis) fn enter(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let level = Level::of(site, call);
        if site.never_recurses {
            self.give_up_namesake(level, call, aggregator);
        }
        while let Some(top) = self.frames.last() {
            if top.is_region {
                self.give_up_regions(level, call, aggregator);
                break;
            }
            if !top.is_left_by(level, call.position) && !top.is_replaced_by(level, call) {
                break;
            }
            self.give_up_top(aggregator);
        }
        self.advance(time_ns, aggregator);
        let mut chained = 0;
        if let Some(top) = self.frames.last_mut() {
            let is_inner_half =
                site.role == Role::Part && top.function == site.function && !top.is_part;
            top.is_part |= is_inner_half;
            let goes_on = top.continuing && top.is_at(level, call.position);
            let is_loop = goes_on && top.site == call.site;
            top.continuing &= !goes_on;
            if is_loop || is_inner_half || site.role == Role::Helper {
                top.site = if goes_on { call.site } else { top.site };
                // It gets no frame, but its probes have slowed this call.
                add_saturating(
                    &mut top.in_children.cost_around_ns,
                    site.cost_ns.map(u64::from).iter().sum(),
                );
                aggregator.stray_helper_calls += u64::from(site.role == Role::Helper && !goes_on);
                return;
            }
            chained = if goes_on { top.chained + 1 } else { 0 };
        }
        if chained > MAX_CHAINED {
            chained -= 1;
            self.pop(Outcome::Jumped, aggregator);
        }
        if site.role != Role::Helper {
            self.push(call, site, chained, aggregator);
            if site.is_entry_only {
                let is_whole = site.kind == FunctionKind::Event;
                self.pop(
                    if is_whole {
                        Outcome::Returned(0)
                    } else {
                        Outcome::Incomplete(Reason::NoReturnProbe)
                    },
                    aggregator,
                );
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, call: &Call, site: SiteFacts, chained: u8, aggregator: &mut Aggregator) {
        let level = Level::of(site, call);
        let parent = match (
            self.frames.get(MAX_TREE_DEPTH - 1).or(self.frames.last()),
            &mut self.unknown_caller,
        ) {
            (Some(frame), _) => frame.node,
            (None, Some(unknown_caller)) => {
                unknown_caller.saw(level, call.position);
                unknown_caller.root
            }
            (None, None) => self.root,
        };
        if site.never_recurses
            && let Some(caller) = &mut self.unknown_caller
        {
            caller.ruled_out.insert(site.function);
        }
        let node =
            aggregator.tree.child(parent, Label { function: site.function, context: call.context });

        if call.goroutine != 0 && level == Level::User {
            aggregator.tree.totals(node).is_go = true;
        }
        self.push_node(node, call, site, chained, aggregator);
        if let Some(intervals) = &mut aggregator.intervals
            && let Some(frame) = self.frames.last().filter(|frame| frame.selected)
        {
            Interval::append(intervals, || {
                Interval::Entry(frame.entry(self.id, self.frames.len() - 1))
            });
            self.values.extend(aggregator.values.take().map(|values| (self.frames.len(), values)));
        }
    }

    #[inline(always)]
    fn push_node(
        &mut self,
        node: NodeId,
        call: &Call,
        site: SiteFacts,
        chained: u8,
        aggregator: &Aggregator,
    ) {
        let caller = self.frames.last();
        self.frames.push(Frame {
            function: site.function,
            site: call.site,
            node,
            level: Level::of(site, call),
            position: call.position,
            start_ns: self.seen.time_ns,
            off_cpu_at_start_ns: self.seen.off_cpu_ns,
            in_children: Times::default(),
            cost_ns: site.cost_ns,
            trampolines: caller.map_or(0, |caller| caller.trampolines)
                + u32::from(site.has_trampoline),
            chained,
            continuing: false,
            has_trampoline: site.has_trampoline,
            unseen_tail_calls: site.unseen_tail_calls,
            is_part: site.role == Role::Part,
            is_region: site.kind == FunctionKind::Region,
            has_ended: false,
            was_entered: true,

            selected: !aggregator.has_focus
                || caller.is_some_and(|caller| caller.selected)
                || self.unknown_caller.as_ref().is_some_and(UnknownCaller::is_in_focus)
                || aggregator.functions.totals[site.function as usize].is_focus,
        });
    }

    /// Takes a return or a jump.
    #[inline(always)]
    pub(in crate::analysis) fn leave(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let level = Level::of(site, call);
        let own = self.find(level, call);
        while let Some(top) = self.frames.last()
            && own.map_or(top.is_left_by(level, call.position), |own| self.frames.len() > own + 1)
        {
            self.give_up_top(aggregator);
        }
        self.advance(time_ns, aggregator);
        match own {
            Some(own) if call.step == Step::Continue => self.frames[own].continuing = true,
            Some(own) => {
                let outcome = match call.step {
                    Step::Return => Outcome::Returned(call.value),
                    _ => Outcome::Jumped,
                };
                let chained = self.frames[own].chained;
                let is_plain = aggregator.is_plain && own < MAX_TREE_DEPTH;
                if is_plain && aggregator.intervals.is_none() {
                    self.pop_as::<true, false>(outcome, aggregator);
                } else {
                    self.take_second_reading(aggregator);
                    if is_plain {
                        self.pop_plain_with_span(outcome, aggregator);
                    } else {
                        self.pop(outcome, aggregator);
                    }
                }
                for _ in 0..chained {
                    self.pop(outcome, aggregator);
                }
            }
            None if site.role == Role::Part && call.step != Step::Continue => {
                if let Some(whole) =
                    self.frames.last_mut().filter(|top| top.function == site.function)
                {
                    whole.is_part = false;
                }
            }
            // Helpers, parts and shared code also run for callers that have no frame here, and a
            // call that continues will come by again.
            None if site.role != Role::Function || call.shared || call.step == Step::Continue => {}
            None => self.orphan(call, site, aggregator),
        }
    }

    /// A system call's strings are read again at its exit, by when the kernel has paged them in.
    #[inline(always)]
    fn take_second_reading(&mut self, aggregator: &mut Aggregator) {
        if let Some(later) = aggregator.values.take()
            && let Some((_, values)) =
                self.values.last_mut().filter(|(frames, _)| *frames == self.frames.len())
            && later.count_known() > values.count_known()
        {
            *values = later;
        }
    }

    #[inline(always)]
    fn find(&self, level: Level, call: &Call) -> Option<usize> {
        if self.frames.last().is_some_and(|top| top.is_ended_by(level, call)) {
            return Some(self.frames.len() - 1);
        }
        self.find_below_top(level, call)
    }

    #[cold]
    fn find_below_top(&self, level: Level, call: &Call) -> Option<usize> {
        let mut candidates = self.frames.iter().enumerate().rev().take(MAX_TREE_DEPTH * 100);
        candidates
            .find(|(_, frame)| frame.level < level || frame.is_ended_by(level, call))
            .and_then(|(index, frame)| (frame.level == level).then_some(index))
    }

    /// Books an exit that has no entry.
    #[cold]
    fn orphan(&mut self, call: &Call, site: SiteFacts, aggregator: &mut Aggregator) {
        let level = Level::of(site, call);
        let is_after_loss =
            self.unknown_caller.as_ref().is_some_and(|unknown_caller| !unknown_caller.is_first);
        let reason = if is_after_loss { Reason::EventsLost } else { Reason::EntryNotSeen };
        let holds_itself = |caller: &UnknownCaller| caller.ruled_out.contains(&site.function);
        let adopts =
            self.frames.is_empty() && !self.unknown_caller.as_ref().is_some_and(holds_itself);
        let Some(mut unknown_caller) = self
            .unknown_caller
            .take_if(|unknown_caller| adopts && unknown_caller.fits_inside(level, call.position))
        else {
            self.push(call, site, 0, aggregator);
            self.pop(Outcome::Incomplete(reason), aggregator);
            return;
        };
        if unknown_caller.is_first {
            aggregator.open_window(self.id.thread, self.seen.time_ns);
        }
        if aggregator.functions.totals[site.function as usize].is_focus {
            unknown_caller.note_focus(aggregator);
        }
        self.push_node(unknown_caller.root, call, site, 0, aggregator);
        let frame = &mut self.frames[0];
        frame.start_ns = unknown_caller.start_ns;
        frame.off_cpu_at_start_ns = unknown_caller.off_cpu_at_start_ns;
        frame.in_children = unknown_caller.in_children;
        frame.was_entered = false;
        frame.selected |= unknown_caller.is_in_focus();
        self.details.iter_mut().for_each(|(frames, _)| *frames = 1);

        let spent = self.pop(Outcome::Incomplete(reason), aggregator);
        let root = aggregator.tree.new_root();
        let label = Label { function: site.function, context: call.context };
        aggregator.tree.attach(root, label, unknown_caller.root);
        unknown_caller.step_out(root, spent);
        unknown_caller.ruled_out.extend(site.never_recurses.then_some(site.function));
        unknown_caller.saw(level, call.position);
        self.unknown_caller = Some(unknown_caller);
    }

    /// Ends the top frame at the moment when it was last seen.
    #[inline(never)]
    fn pop(&mut self, outcome: Outcome, aggregator: &mut Aggregator) -> Times {
        self.pop_as::<false, true>(outcome, aggregator)
    }

    #[inline(never)]
    fn pop_plain_with_span(&mut self, outcome: Outcome, aggregator: &mut Aggregator) {
        self.pop_as::<true, true>(outcome, aggregator);
    }

    /// The two promises are those of [`Aggregator::record`].
    #[inline(always)]
    fn pop_as<const PLAIN: bool, const SPANS: bool>(
        &mut self,
        outcome: Outcome,
        aggregator: &mut Aggregator,
    ) -> Times {
        let Some(frame) = self.frames.pop() else { return Times::default() };
        let detail = self.details.last().filter(|(frames, _)| *frames > self.frames.len());
        let call = Ended {
            unknown_ns: detail.map_or(0, |(_, detail)| detail.waits.ns(Wait::Unknown)),
            values: if SPANS {
                self.values.pop_if(|(frames, _)| *frames > self.frames.len()).map(|(_, it)| it)
            } else {
                None
            },
            stack: self.id,
            depth: self.frames.len(),
            was_entered: frame.was_entered,
            function: frame.function,
            node: frame.node,
            start_ns: frame.start_ns,
            spent: Times {
                total_ns: self.seen.time_ns - frame.start_ns,
                off_cpu_ns: self.seen.off_cpu_ns - frame.off_cpu_at_start_ns,
                cost_ns: frame.cost_ns[0].into(),
                cost_around_ns: frame.cost_ns[1].into(),
            },
            in_children: frame.in_children,
            outcome,

            selected: frame.selected,
        };
        if detail.is_some() {
            self.record_detail(
                Some(frame.node).filter(|_| PLAIN || !aggregator.drops(&call)),
                aggregator,
            );
        }
        let spent = aggregator.record::<PLAIN, SPANS>(&call);
        match (self.frames.last_mut(), &mut self.unknown_caller) {
            (Some(caller), _) => caller.in_children.add(spent),
            (None, Some(unknown_caller)) => unknown_caller.in_children.add(spent),
            (None, None) => {}
        }
        spent
    }

    /// Ends every open call as incomplete, and leaves the stack known to be empty.
    pub(in crate::analysis) fn close(
        &mut self,
        reason: Reason,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        self.advance(time_ns, aggregator);
        if let Some(outermost) = self.frames.first()
            && matches!(reason, Reason::StillRunning | Reason::ThreadExited)
        {
            aggregator.close_window(self.id.thread, outermost.start_ns);
        }
        while let Some(top) = self.frames.last() {
            // Its return was never going to come, whatever happened since.
            let is_too_deep = top.vanishing_reason() == Reason::TooDeep;
            self.pop(
                Outcome::Incomplete(if is_too_deep { Reason::TooDeep } else { reason }),
                aggregator,
            );
        }
        self.record_detail(Some(self.root), aggregator);
        if let Some(unknown_caller) = self.unknown_caller.take() {
            aggregator.tree.merge(unknown_caller.root, self.root);
        }
    }
}
