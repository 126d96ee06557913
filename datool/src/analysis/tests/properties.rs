//! Random call trees, with events cut and dropped.

use std::ops::Range;

use super::*;
use crate::{analysis::questions::recent::Recent, session::CutCalls};

#[derive(Clone, Debug)]
enum Work {
    Sleep,
    /// An unwound call has no return, and neither has any call that it is still in.
    Call {
        site: SiteId,
        is_unwound: bool,
        inside: Vec<Work>,
    },
}

fn any_work() -> impl Strategy<Value = Vec<Work>> {
    let work = Just(Work::Sleep).prop_recursive(6, 80, 4, |inner| {
        (0..4_u32, prop::bool::weighted(0.1), prop::collection::vec(inner, 0..4))
            .prop_map(|(site, is_unwound, inside)| Work::Call { site, is_unwound, inside })
    });
    prop::collection::vec(work, 1..8)
}

/// The events of some work, and the calls that an analysis should find in them.
#[derive(Default)]
struct Truth {
    events: Vec<Event>,
    /// Each call that returns, with the indexes of its entry and its return.
    calls: Vec<(SiteId, usize, usize)>,
}

impl Truth {
    /// The time of the next event. The steps are uneven, so that no two calls are likely to last
    /// equally long.
    fn next_ns(&self) -> u64 {
        let count = self.events.len() as u64;
        count * 1000 + count * count * 7919 % 997
    }

    fn run(&mut self, work: &[Work], depth: u64) {
        for item in work {
            let Work::Call { site, is_unwound, inside } = item else {
                self.events.extend(sleep(self.next_ns(), self.next_ns() + 500));
                continue;
            };
            let entry = self.events.len();
            self.events.push(step(self.next_ns(), Step::Enter, *site, depth));
            self.run(inside, depth + 1);
            if !is_unwound {
                self.calls.push((*site, entry, self.events.len()));
                self.events.push(step(self.next_ns(), Step::Return, *site, depth));
            }
        }
    }

    /// The events within `seen`, with a loss in place of each that `is_lost` picks.
    fn damaged(&self, seen: Range<usize>, is_lost: impl Fn(usize) -> bool) -> Vec<Event> {
        let keep_or_lose = |index: usize| match self.events[index] {
            Event { time_ns, .. } if is_lost(index) => event(time_ns, EventKind::Loss { count: 1 }),
            whole => whole,
        };
        seen.map(keep_or_lose).collect()
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn exactly_the_whole_calls_are_complete(
        work in any_work(),
        cuts in any::<[prop::sample::Index; 2]>(),
        lost in prop::collection::vec(0..200_usize, 0..6),
    ) {
        let mut truth = Truth::default();
        truth.run(&work, 0);
        let count = truth.events.len();
        let seen = cuts[0].index(count / 3 + 1)..count - cuts[1].index(count / 3 + 1);
        let events = truth.damaged(seen.clone(), |index| lost.contains(&index));
        let kept = profile_of(&events, &Options::default());
        let dropped = profile_of(&events, &Options { cut_calls: CutCalls::Drop, ..Options::default() });
        for (site, name) in (0..).zip(["a", "b", "c", "d"]) {
            let whole = truth.calls.iter().filter(|&&(called, entry, exit)| {
                called == site && (entry..=exit).all(|index| seen.contains(&index) && !lost.contains(&index))
            });
            let durations: Vec<u64> = whole.map(|&(_, entry, exit)| truth.events[exit].time_ns - truth.events[entry].time_ns).collect();
            let found = kept.function(name).all.unwrap_or_default();
            prop_assert_eq!((found.calls, found.sum_ns), (durations.len() as u64, durations.iter().sum()));
            if let Some(found) = dropped.function(name).all {
                prop_assert!([found.min_ns, found.p50_ns, found.max_ns].iter().all(|ns| durations.contains(ns)));
            }
            let counted = |function: &Function| function.calls() + function.incomplete_calls();
            prop_assert_eq!(counted(kept.function(name)), counted(dropped.function(name)));
        }
        if let (Some(thread), Some(first), Some(last)) = (kept.threads.first(), events.first(), events.last()) {
            prop_assert_eq!(thread.sched.total_ns(), last.time_ns - first.time_ns);
            prop_assert!(total_ns(&thread.tree) <= thread.sched.total_ns());
        }
    }

    #[test]
    fn a_focus_shows_its_part_of_the_whole_tree(mut events in any_events(0..12_u64), drops: bool) {
        spread_out(&mut events);
        let whole = Options { cut_calls: if drops { CutCalls::Drop } else { CutCalls::Keep }, ..Options::default() };
        let [whole, part] = [&whole, &Options { under: Some("b".into()), ..whole.clone() }].map(|options| {
            let profile = profile_of(&events, options);
            let b = profile.function("b");
            (b.total_ns, b.self_ns, b.all, b.incomplete.clone())
        });
        prop_assert_eq!(whole, part);
    }

    #[test]
    fn a_live_view_ends_with_the_figures_of_the_whole_trace(mut events in any_events(0..12_u64)) {
        spread_out(&mut events);
        let mut recent = Recent::new(Options::default());
        feed(&[], &mut recent).unwrap();
        for slice in events.chunks(7) {
            recent.events(slice);
            recent.end_slice(1, 2);
        }
        let [live, whole] = [recent.finish(), profile_of(&events, &Options::default())]
            .map(|Profile { functions, whole, warnings, .. }| format!("{functions:?} {whole:?} {warnings:?}"));
        prop_assert_eq!(live, whole);
    }

    #[test]
    fn the_identities_survive_any_events(mut events in any_events(0..12_u64), is_sorted: bool, drops: bool, focuses: bool, compensate: bool) {
        if is_sorted {
            spread_out(&mut events);
        }
        let cut_calls = if drops { CutCalls::Drop } else { CutCalls::Keep };
        profile_of(&events, &Options { cut_calls, compensate, under: focuses.then(|| "b".into()), ..Options::default() });
    }
}
