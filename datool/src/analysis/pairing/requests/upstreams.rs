//! What traced processes ask of other servers, and which request each answer was for.
//!
//! Nothing in the kernel says for which request an event loop asks its upstream. But a request can only have
//! waited for a question that was sent after it was read, and answered before it went on. So each request, in
//! the order in which they end, takes the longest such questions that no other has taken.

use std::{cmp::Reverse, collections::VecDeque};

use rustc_hash::FxHashMap;

use super::turn::{Read, Touch, TurnId};
use crate::{
    analysis::Segment,
    event::{SiteId, Transfer},
};

/// The most questions that are remembered, and the most reads of answers in each process.
const MAX_QUESTIONS: usize = 1 << 15;
/// A request chooses among so many of the latest reads.
const MAX_CANDIDATES: usize = 2048;

/// A message of at most this size that gets no answer is a goodbye, as to PostgreSQL or MySQL.
const GOODBYE_BYTES: u16 = 5;

/// One turn of a connection to an upstream.
struct Question {
    site: SiteId,
    /// The latest write or read.
    last: Touch,
    first_write: Touch,
    last_write_ns: u64,
    has_answer: bool,
    /// From this moment on no request waits for an answer that has not come.
    given_up_ns: u64,
    /// Several requests share a question if they write to one connection before its first answer comes.
    shares: usize,
    /// How many reads and writes the process had made for its own clients by the last write.
    served_at_write: u64,
    taken_by: Vec<TurnId>,
    /// The path of the upstream's own request, if the upstream is traced.
    path: Vec<Segment>,
}

/// A read of an answer that had to be waited for.
#[derive(Clone, Copy)]
pub(super) struct Exchange {
    pub(super) link: u32,
    pub(super) site: SiteId,
    /// When the wait began: at the question, or at the last read of its answer.
    pub(super) since: Touch,
    pub(super) arrived_ns: u64,
    pub(super) read: Touch,
    pub(super) sender_pid: u32,
}

#[derive(Default)]
pub(super) struct Upstreams {
    /// By their links.
    questions: FxHashMap<u32, Question>,
    /// Each connection's latest question.
    link_by_socket: FxHashMap<u32, u32>,
    /// By process, in the order of their reads.
    exchanges: FxHashMap<u32, VecDeque<Exchange>>,
    /// By thread: when it asked each question, and its link.
    asked: FxHashMap<u32, VecDeque<(u64, u32)>>,
    /// The upstreams that have answered, and whether any of their answers came from this host.
    is_local_by_site: FxHashMap<SiteId, bool>,
}

impl Upstreams {
    /// `served` counts the reads and writes that the process has made for its own clients.
    pub(super) fn write(&mut self, touch: Touch, transfer: Transfer, served: u64) {
        if let Some(open) = self.question_on(transfer.socket).filter(|open| !open.has_answer) {
            open.shares += usize::from(open.served_at_write != served);
            open.served_at_write = served;
            open.last_write_ns = touch.time_ns;
            open.last = touch;
            return;
        }
        if self.questions.len() >= MAX_QUESTIONS {
            self.forget_older_half();
        }
        let question = Question {
            site: transfer.site,
            last: touch,
            first_write: touch,
            last_write_ns: touch.time_ns,
            has_answer: false,
            given_up_ns: if transfer.bytes <= GOODBYE_BYTES { touch.time_ns } else { u64::MAX },
            shares: 1,
            served_at_write: served,
            taken_by: Vec::new(),
            path: Vec::new(),
        };
        self.questions.insert(transfer.link, question);
        self.link_by_socket.insert(transfer.socket, transfer.link);
        self.asked.entry(touch.tid).or_default().push_back((touch.time_ns, transfer.link));
    }

    fn question_on(&mut self, socket: u32) -> Option<&mut Question> {
        self.questions.get_mut(self.link_by_socket.get(&socket)?)
    }

    pub(super) fn read(&mut self, Read { touch, arrived_ns, transfer, .. }: Read) {
        let Transfer { site, socket, sender_pid, .. } = transfer;
        *self.is_local_by_site.entry(site).or_default() |= sender_pid != 0;
        let Some(&link) = self.link_by_socket.get(&socket) else { return };
        let Some(question) = self.questions.get_mut(&link) else { return };
        let is_first_shared = question.shares > 1 && !question.has_answer;
        let since = if is_first_shared { question.first_write } else { question.last };
        question.has_answer = true;
        question.last = touch;
        if let Some(arrived_ns) = arrived_ns.filter(|ns| *ns > since.time_ns) {
            let exchanges = self.exchanges.entry(touch.pid).or_default();
            if exchanges.len() == MAX_QUESTIONS {
                exchanges.pop_front();
            }
            exchanges.push_back(Exchange {
                link,
                site,
                since,
                arrived_ns,
                read: touch,
                sender_pid,
            });
        }
    }

    /// The answer can still come, since a client may shut down only its own side.
    pub(super) fn close(&mut self, socket: u32, time_ns: u64) {
        if let Some(question) = self.question_on(socket) {
            question.given_up_ns = question.given_up_ns.min(time_ns);
        }
    }

    pub(super) fn forget_socket(&mut self, socket: u32) {
        self.link_by_socket.remove(&socket);
    }

    pub(super) fn is_remote(&self, site: SiteId) -> bool {
        self.is_local_by_site.get(&site) == Some(&false)
    }

    /// Whether the server that has got this question has ever answered one.
    pub(super) fn is_to_answering_server(&self, link: u32) -> bool {
        self.questions.get(&link).is_some_and(|it| self.is_local_by_site.contains_key(&it.site))
    }

    /// The process that has asked the question with this link.
    pub(super) fn asker_of(&self, link: u32) -> Option<u32> {
        self.questions.get(&link).filter(|_| link != 0).map(|question| question.first_write.pid)
    }

    /// Keeps more of the path of a request, if a traced process has sent that.
    pub(super) fn add_path(&mut self, link: u32, segments: &[Segment], most_segments: usize) {
        if let Some(question) = self.questions.get_mut(&link).filter(|_| link != 0)
            && question.path.len() < most_segments
        {
            question.path.extend_from_slice(segments);
        }
    }

    pub(super) fn path_of(&self, link: u32) -> &[Segment] {
        self.questions.get(&link).map_or(&[], |question| &question.path)
    }

    /// Whether the upstream is traced, and its path does not reach the answer yet.
    pub(super) fn lacks_end_of_path(&self, exchange: &Exchange) -> bool {
        self.path_of(exchange.link).last().is_some_and(|last| last.end_ns < exchange.arrived_ns)
    }

    /// Frees the path up to the answer that a request has just used, unless others share that.
    pub(super) fn forget_path(&mut self, exchange: &Exchange) {
        if let Some(question) = self.questions.get_mut(&exchange.link).filter(|it| it.shares == 1) {
            question.path.retain(|segment| segment.end_ns > exchange.read.time_ns);
            question.path.shrink_to_fit();
        }
    }

    /// Takes the exchanges that a request has waited for between two of its touches, in order. It was first read
    /// at `first_read_ns`. Only those that `may_be_its` allows are candidates.
    pub(super) fn take(
        &mut self,
        turn: TurnId,
        first_read_ns: u64,
        [from, to]: [Touch; 2],
        may_be_its: impl Fn(&Exchange) -> bool,
    ) -> Vec<Exchange> {
        let Some(all) = self.exchanges.get(&to.pid) else { return Vec::new() };
        let after = all.partition_point(|exchange| exchange.read.time_ns <= to.time_ns);
        let mut candidates = Vec::new();
        let latest = all.range(..after).rev().take_while(|it| it.read.time_ns > from.time_ns);
        for exchange in latest.filter(|it| may_be_its(it)).take(MAX_CANDIDATES) {
            let since = exchange.since.at(exchange.since.time_ns.max(from.time_ns));
            let arrived_ns = exchange.arrived_ns.max(since.time_ns);
            candidates.push(Exchange { since, arrived_ns, ..*exchange });
        }
        candidates.sort_by_key(|it| Reverse(it.read.time_ns.saturating_sub(it.since.time_ns)));
        let mut taken: Vec<Exchange> = Vec::new();
        for exchange in candidates {
            let place = taken.partition_point(|it| it.read.time_ns <= exchange.since.time_ns);
            let fits =
                taken.get(place).is_none_or(|next| next.since.time_ns >= exchange.read.time_ns);
            let question = self.questions.get_mut(&exchange.link);
            if let Some(question) = question.filter(|it| fits && it.last_write_ns >= first_read_ns)
            {
                if !question.taken_by.contains(&turn) && question.taken_by.len() < question.shares {
                    question.taken_by.push(turn);
                }
                if question.taken_by.contains(&turn) {
                    taken.insert(place, exchange);
                }
            }
        }
        taken
    }

    /// When the thread next asked an upstream after this moment, and that question's link.
    pub(super) fn next_question(&self, after: Touch) -> Option<(u64, u32)> {
        let asked = self.asked.get(&after.tid)?;
        asked.get(asked.partition_point(|(ns, _)| *ns < after.time_ns)).copied()
    }

    /// Takes the wait for a question between these moments, if it has no answer and is no other request's.
    pub(super) fn take_unanswered(
        &mut self,
        turn: TurnId,
        link: u32,
        [since, to]: [Touch; 2],
    ) -> Option<Exchange> {
        let question = self.questions.get_mut(&link)?;
        let end = to.at(to.time_ns.min(question.given_up_ns));
        if question.has_answer || !question.taken_by.is_empty() || end.time_ns <= since.time_ns {
            return None;
        }
        question.taken_by.push(turn);
        let site = question.site;
        Some(Exchange { link, site, since, arrived_ns: end.time_ns, read: end, sender_pid: 0 })
    }

    /// A question whose answer is still awaited stays for as long as there is room.
    pub(super) fn forget_until(&mut self, time_ns: u64) {
        self.keep_questions(|it| {
            it.last.time_ns > time_ns || (!it.has_answer && it.given_up_ns > time_ns)
        });
        self.exchanges.retain(|_, exchanges| {
            exchanges.drain(..exchanges.partition_point(|it| it.read.time_ns <= time_ns));
            !exchanges.is_empty()
        });
    }

    pub(super) fn forget_questions(&mut self) {
        self.keep_questions(|_| false);
    }

    fn forget_older_half(&mut self) {
        let mut times_ns = Vec::from_iter(self.questions.values().map(|it| it.last.time_ns));
        let (_, &mut median_ns, _) = times_ns.select_nth_unstable(MAX_QUESTIONS / 2);
        self.keep_questions(|question| question.last.time_ns > median_ns);
    }

    fn keep_questions(&mut self, is_kept: impl Fn(&Question) -> bool) {
        self.questions.retain(|_, question| is_kept(question));
        self.link_by_socket.retain(|_, link| self.questions.contains_key(link));
        self.asked.retain(|_, asked| {
            let is_known =
                |ns, link| self.questions.get(&link).is_some_and(|it| it.first_write.time_ns == ns);
            asked.retain(|&(ns, link)| is_known(ns, link));
            !asked.is_empty()
        });
    }
}
