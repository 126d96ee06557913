//! Pairs entries with exits on one stack: a thread's, a fiber's or a goroutine's.
//!
//! Either half of a call can be missing. A half without a partner is counted as incomplete and
//! kept out of the percentiles: a duration is never guessed. Halves pair only at the same stack
//! position, and a frame is given up as soon as code runs above it.

mod between;
mod frame;
mod prelude;
mod regions;

use self::{
    between::Fresh,
    frame::{Frame, Level},
    prelude::Prelude,
};
use super::{
    Detail, Outcome, Reason, Span, StackId, Wait,
    functions::{FunctionId, SiteFacts},
    grow,
    ledger::{Ended, Ledger, Spent},
    tree::{Label, MAX_TREE_DEPTH, NodeId},
};
use crate::event::{Call, FunctionKind, Role, Step};

/// Functions that tail-call each other in a loop would otherwise pile up frames for ever.
const MAX_CHAINED: u8 = 64;

/// A stack's clocks at one moment.
#[derive(Clone, Copy)]
struct Moment {
    time_ns: u64,
    off_cpu_ns: u64,
}

pub(super) struct Stack {
    frames: Vec<Frame>,
    /// Its thread is the one whose tree gets the calls, and `root` is that tree.
    id: StackId,
    root: NodeId,
    prelude: Option<Prelude>,
    /// The last moment at which all frames were known to be there.
    seen: Moment,
    /// Since `seen`. This belongs to whichever frames the next call event leaves standing.
    fresh: Option<Fresh>,
    /// What has happened directly in the open calls, each with the number of frames up to its own.
    /// Most calls have no entry here.
    details: Vec<(usize, Detail)>,
}

impl Stack {
    /// A stack that is known to be empty.
    pub(super) fn new(id: StackId, root: NodeId, time_ns: u64) -> Self {
        let seen = Moment { time_ns, off_cpu_ns: 0 };
        Self { frames: Vec::new(), id, root, prelude: None, seen, fresh: None, details: Vec::new() }
    }

    /// Admits that the stack may hold calls whose entries were not seen.
    pub(super) fn begin_unknown(&mut self, time_ns: u64, is_first: bool, ledger: &mut Ledger) {
        self.advance(time_ns, ledger);
        self.prelude =
            Some(Prelude::new(self.seen.time_ns, self.seen.off_cpu_ns, is_first, ledger));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn is_in_syscall(&self) -> bool {
        self.frames
            .iter()
            .rev()
            .take_while(|frame| frame.level != Level::User)
            .any(|frame| frame.level == Level::Syscall)
    }

    pub(super) fn open_calls(&self) -> impl Iterator<Item = FunctionId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.function)
    }

    pub(super) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.node)
    }

    /// Whether its outermost call lies above this position.
    pub(super) fn reaches_above(&self, position: u64) -> bool {
        self.frames.first().is_some_and(|outermost| outermost.position > position)
    }

    pub(super) fn seen_ns(&self) -> u64 {
        self.seen.time_ns
    }

    /// Confirms that the frames on the stack lasted until now.
    #[inline(always)]
    pub(super) fn advance(&mut self, time_ns: u64, ledger: &mut Ledger) {
        if self.fresh.is_some() {
            self.settle(time_ns, ledger);
        }
        self.seen.time_ns = self.seen.time_ns.max(time_ns);
    }

    #[cold]
    fn give_up_top(&mut self, ledger: &mut Ledger) {
        if let Some(reason) = self.frames.last().map(Frame::vanishing_reason) {
            self.pop(Outcome::Incomplete(reason), ledger);
        }
    }

    /// Without positions, only the entry of a function that is open shows that its return was lost.
    #[cold]
    fn give_up_namesake(&mut self, level: Level, call: &Call, ledger: &mut Ledger) {
        let stale =
            self.frames.iter().rposition(|frame| frame.site == call.site && frame.level == level);
        while stale.is_some_and(|stale| self.frames.len() > stale) {
            self.pop(Outcome::Incomplete(Reason::ReturnMissed), ledger);
        }
    }

    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        ledger: &mut Ledger,
    ) {
        let level = Level::of(site, call);
        if site.never_recurses {
            self.give_up_namesake(level, call, ledger);
        }
        while let Some(top) = self.frames.last() {
            if top.is_region {
                self.give_up_regions(level, call, ledger);
                break;
            }
            if !top.is_left_by(level, call.position) && !top.is_replaced_by(level, call) {
                break;
            }
            self.give_up_top(ledger);
        }
        self.advance(time_ns, ledger);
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
                grow(&mut top.in_children.cost_around_ns, site.cost_ns.map(u64::from).iter().sum());
                ledger.stray_helper_calls += u64::from(site.role == Role::Helper && !goes_on);
                return;
            }
            chained = if goes_on { top.chained + 1 } else { 0 };
        }
        if chained > MAX_CHAINED {
            chained -= 1;
            self.pop(Outcome::Jumped, ledger);
        }
        if site.role != Role::Helper {
            self.push(call, site, chained, ledger);
            if site.is_entry_only {
                self.pop(Outcome::Incomplete(Reason::NoReturnProbe), ledger);
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, call: &Call, site: SiteFacts, chained: u8, ledger: &mut Ledger) {
        let level = Level::of(site, call);
        let parent =
            match (self.frames.get(MAX_TREE_DEPTH - 1).or(self.frames.last()), &mut self.prelude) {
                (Some(frame), _) => frame.node,
                (None, Some(prelude)) => {
                    prelude.saw(level, call.position);
                    prelude.root
                }
                (None, None) => self.root,
            };
        let node =
            ledger.tree.child(parent, Label { function: site.function, context: call.context });

        if call.goroutine != 0 && level == Level::User {
            ledger.tree.totals(node).is_go = true;
        }
        self.push_node(node, call, site, chained, ledger);
        if let Some(spans) = &mut ledger.spans
            && let Some(frame) = self.frames.last().filter(|frame| frame.selected)
        {
            spans.push(Span::Entry(frame.entry(self.id, self.frames.len() - 1)));
        }
    }

    #[inline(always)]
    fn push_node(
        &mut self,
        node: NodeId,
        call: &Call,
        site: SiteFacts,
        chained: u8,
        ledger: &Ledger,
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
            in_children: Spent::default(),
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

            selected: !ledger.has_focus
                || caller.is_some_and(|caller| caller.selected)
                || self.prelude.as_ref().is_some_and(Prelude::is_in_focus)
                || ledger.functions.tallies[site.function as usize].is_focus,
        });
    }

    /// Takes a return or a jump.
    #[inline(always)]
    pub(super) fn leave(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        ledger: &mut Ledger,
    ) {
        let level = Level::of(site, call);
        let own = self.find(level, call);
        while let Some(top) = self.frames.last()
            && own.map_or(top.is_left_by(level, call.position), |own| self.frames.len() > own + 1)
        {
            self.give_up_top(ledger);
        }
        self.advance(time_ns, ledger);
        match own {
            Some(own) if call.step == Step::Continue => self.frames[own].continuing = true,
            Some(own) => {
                let outcome = match call.step {
                    Step::Return => Outcome::Returned(call.value),
                    _ => Outcome::Jumped,
                };
                let chained = self.frames[own].chained;
                if ledger.is_plain && own < MAX_TREE_DEPTH {
                    self.pop_as::<true>(outcome, ledger);
                } else {
                    self.pop(outcome, ledger);
                }
                for _ in 0..chained {
                    self.pop(outcome, ledger);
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
            None => self.orphan(call, site, ledger),
        }
    }

    #[inline(always)]
    fn find(&self, level: Level, call: &Call) -> Option<usize> {
        let mut candidates = self.frames.iter().enumerate().rev().take(MAX_TREE_DEPTH * 100);
        candidates
            .find(|(_, frame)| frame.level < level || frame.is_ended_by(level, call))
            .and_then(|(index, frame)| (frame.level == level).then_some(index))
    }

    /// Books an exit that has no entry.
    #[cold]
    fn orphan(&mut self, call: &Call, site: SiteFacts, ledger: &mut Ledger) {
        let level = Level::of(site, call);
        let is_after_loss = self.prelude.as_ref().is_some_and(|prelude| !prelude.is_first);
        let reason = if is_after_loss { Reason::EventsLost } else { Reason::EntryNotSeen };
        let holds_itself = |prelude: &Prelude| {
            site.never_recurses && ledger.tree.holds(prelude.root, site.function)
        };
        let adopts = self.frames.is_empty() && !self.prelude.as_ref().is_some_and(holds_itself);
        let Some(mut prelude) =
            self.prelude.take_if(|prelude| adopts && prelude.fits_inside(level, call.position))
        else {
            self.push(call, site, 0, ledger);
            self.pop(Outcome::Incomplete(reason), ledger);
            return;
        };
        if prelude.is_first {
            ledger.windows[self.id.thread].open_after(self.seen.time_ns);
        }
        if ledger.functions.tallies[site.function as usize].is_focus {
            prelude.note_focus(ledger);
        }
        self.push_node(prelude.root, call, site, 0, ledger);
        let frame = &mut self.frames[0];
        frame.start_ns = prelude.start_ns;
        frame.off_cpu_at_start_ns = prelude.off_cpu_at_start_ns;
        frame.in_children = prelude.in_children;
        frame.was_entered = false;
        frame.selected |= prelude.is_in_focus();
        self.details.iter_mut().for_each(|(frames, _)| *frames = 1);

        let spent = self.pop(Outcome::Incomplete(reason), ledger);
        let root = ledger.tree.new_root();
        let label = Label { function: site.function, context: call.context };
        ledger.tree.attach(root, label, prelude.root);
        prelude.step_out(root, spent);
        prelude.saw(level, call.position);
        self.prelude = Some(prelude);
    }

    /// Ends the top frame at the moment when it was last seen.
    #[inline(never)]
    fn pop(&mut self, outcome: Outcome, ledger: &mut Ledger) -> Spent {
        self.pop_as::<false>(outcome, ledger)
    }

    #[inline(always)]
    fn pop_as<const PLAIN: bool>(&mut self, outcome: Outcome, ledger: &mut Ledger) -> Spent {
        let Some(frame) = self.frames.pop() else { return Spent::default() };
        let detail = self.details.last().filter(|(frames, _)| *frames > self.frames.len());
        let call = Ended {
            unknown_ns: detail.map_or(0, |(_, detail)| detail.waits.ns(Wait::Unknown)),
            stack: self.id,
            depth: self.frames.len(),
            was_entered: frame.was_entered,
            function: frame.function,
            node: frame.node,
            start_ns: frame.start_ns,
            spent: Spent {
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
            self.book_detail(Some(frame.node).filter(|_| PLAIN || !ledger.drops(&call)), ledger);
        }
        let spent = ledger.book::<PLAIN>(&call);
        match (self.frames.last_mut(), &mut self.prelude) {
            (Some(caller), _) => caller.in_children.add(spent),
            (None, Some(prelude)) => prelude.in_children.add(spent),
            (None, None) => {}
        }
        spent
    }

    /// Ends every open call as incomplete, and leaves the stack known to be empty.
    pub(super) fn close(&mut self, reason: Reason, time_ns: u64, ledger: &mut Ledger) {
        self.advance(time_ns, ledger);
        if let Some(outermost) = self.frames.first()
            && matches!(reason, Reason::StillRunning | Reason::ThreadExited)
        {
            ledger.windows[self.id.thread].close_before(outermost.start_ns);
        }
        while let Some(top) = self.frames.last() {
            // Its return was never going to come, whatever happened since.
            let is_too_deep = top.vanishing_reason() == Reason::TooDeep;
            self.pop(
                Outcome::Incomplete(if is_too_deep { Reason::TooDeep } else { reason }),
                ledger,
            );
        }
        self.book_detail(Some(self.root), ledger);
        if let Some(prelude) = self.prelude.take() {
            ledger.tree.merge(prelude.root, self.root);
        }
    }
}
