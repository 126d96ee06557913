//! A slow call on its time axis: its steps, with the stacks of its waits and samples below them.

use serde_json::{Value, json};

use super::{MAX_NAME_CHARS, Names, bar::Bar, path, shortened};
use crate::{
    analysis::{
        Profile, Wait, WaitInterval,
        questions::tail::{SlowCall, Step},
    },
    event::{Sample, Symbol},
    report::{
        below::Below,
        groups,
        stack_words::path_of,
        value_words,
        words::{self, duration},
    },
};

const MAX_BARS: usize = 300;
const DESCRIBED_WAITS: usize = 5;

struct Axis<'a> {
    profile: &'a Profile,
    slow: &'a SlowCall,
    steps: Vec<Step>,
    bars: Vec<Bar>,
}

impl<'a> Axis<'a> {
    fn depth_of(&self, step: &Step) -> usize {
        step.depth().saturating_sub(self.slow.call.entry.depth)
    }

    /// The frames of a stack below the innermost call that is shown at that moment, and the depth of the first.
    fn frames_at(
        &self,
        stack: impl Iterator<Item = &'a Symbol>,
        time_ns: u64,
    ) -> (Vec<&'a Symbol>, usize) {
        let open = self.steps.iter().filter_map(|step| match step {
            Step::Call(call) if (call.entry.start_ns..=call.end_ns).contains(&time_ns) => {
                Some((self.depth_of(step), call.entry.function))
            }
            _ => None,
        });
        let (depth, function) = open.max().unwrap_or((0, self.slow.call.entry.function));
        let below = Below::function(self.profile, function, &self.profile.functions[function].own);
        (below.frames(stack).collect(), depth + 1)
    }

    fn add_step(&mut self, step: &Step) {
        let (from_ns, mut depth) = (step.start_ns(), self.depth_of(step));
        let to_ns = from_ns.saturating_add(step.duration_ns());
        let (name, kind) = match step {
            Step::Call(call) => {
                let function = &self.profile.functions[call.entry.function];
                (value_words::call(&function.name, call.values.as_ref()), function.kind.name())
            }
            Step::Wait(wait) => {
                let stack = wait.stacks.map_or(Sample::NONE, |stacks| stacks.own);
                let user = self.profile.sampling.frames(stack).map(|(symbol, _)| symbol);
                for symbol in
                    self.frames_at(user.filter(|it| !it.is_kernel), from_ns.midpoint(to_ns)).0
                {
                    self.bars.push(Bar {
                        depth,
                        name: symbol.name.clone(),
                        kind: "user",
                        from_ns,
                        to_ns,
                        samples: 0,
                    });
                    depth += 1;
                }
                (words::wait(wait, self.profile), wait.wait.key())
            }
        };
        self.bars.push(Bar { depth, name, kind, from_ns, to_ns, samples: 0 });
    }

    /// The time around a sample, as far as the call ran without a wait.
    fn around(&self, time_ns: u64, half_ns: u64) -> [u64; 2] {
        let call = &self.slow.call;
        let mut range_ns = [
            time_ns.saturating_sub(half_ns).max(call.entry.start_ns),
            time_ns.saturating_add(half_ns).min(call.end_ns),
        ];
        for step in self
            .steps
            .iter()
            .filter(|it| matches!(it, Step::Wait(wait) if wait.wait != Wait::Unknown))
        {
            match step.start_ns() {
                start_ns if start_ns >= time_ns => range_ns[1] = range_ns[1].min(start_ns),
                start_ns => {
                    range_ns[0] =
                        range_ns[0].max(start_ns.saturating_add(step.duration_ns()).min(time_ns))
                }
            }
        }
        range_ns
    }

    /// Samples that follow each other share the bars of the frames that they have in common.
    fn add_samples(&mut self) {
        let (sampling, times) = (&self.profile.sampling, &self.slow.sample_times);
        let each =
            (self.slow.samples.values().sum::<u64>() as f64 / times.len() as f64).round() as u64;
        let half_ns = sampling.period_ns().saturating_mul(each) / 2;
        let mut previous: Vec<usize> = Vec::new();
        for &(time_ns, sample) in times {
            let [from_ns, to_ns] = self.around(time_ns, half_ns);
            let (frames, first) = self.frames_at(sampling.shown_stack(sample), time_ns);
            let mut goes_on = true;
            for (level, symbol) in frames.iter().enumerate() {
                let depth = first + level;
                let same = previous.get(level).map(|at| &mut self.bars[*at]).filter(|bar| {
                    goes_on
                        && (bar.depth, &bar.name) == (depth, &symbol.name)
                        && from_ns <= bar.to_ns.saturating_add(half_ns / 2)
                });
                if let Some(bar) = same {
                    (bar.to_ns, bar.samples) = (to_ns, bar.samples + each);
                    continue;
                }
                let kind = if symbol.is_kernel { "kernel" } else { "user" };
                previous.truncate(level);
                previous.push(self.bars.len());
                self.bars.push(Bar {
                    depth,
                    name: symbol.name.clone(),
                    kind,
                    from_ns,
                    to_ns,
                    samples: each,
                });
                goes_on = false;
            }
            previous.truncate(frames.len());
        }
    }
}

fn describe(wait: &WaitInterval, start_ns: u64, profile: &Profile) -> Option<Value> {
    let (stacks, sampling) = (wait.stacks?, &profile.sampling);
    let waker = stacks.waker.filter(|_| wait.wait != Wait::Runqueue);
    let mut lines = vec![format!("in {}", path_of(sampling, stacks.own))];
    lines.extend(waker.map(|(_, stack)| format!("its waker in {}", path_of(sampling, stack))));
    let (at, length) =
        (duration(wait.start_ns.saturating_sub(start_ns)), duration(wait.duration_ns));
    Some(
        json!({"title": format!("From {at}, for {length}: {}", words::wait(wait, profile)), "lines": lines}),
    )
}

pub(super) fn slow_call(profile: &Profile, slow: &SlowCall, names: &mut Names) -> Value {
    let (entry, steps) = (slow.call.entry, slow.with_steps());
    let mut axis = Axis { profile, slow, steps: steps.clone(), bars: Vec::new() };
    steps.iter().for_each(|step| axis.add_step(step));
    axis.add_samples();
    let mut bars = axis.bars;
    let path = slow.call.request.as_ref().map_or(&[][..], |request| &request.path);
    bars.extend(path::bars(path, profile));
    bars[1..]
        .sort_by_key(|bar| (std::cmp::Reverse(bar.to_ns.saturating_sub(bar.from_ns)), bar.depth));
    let row = |bar: &Bar| {
        let (length_ns, from_ns) =
            (bar.to_ns.saturating_sub(bar.from_ns), bar.from_ns.saturating_sub(entry.start_ns));
        json!([bar.depth, names.index(&bar.name), bar.kind, length_ns, bar.samples, from_ns])
    };
    let rows: Value = bars.iter().take(MAX_BARS).map(row).collect();
    let mut waits = Vec::from_iter(steps.iter().filter_map(|step| match step {
        Step::Wait(wait) => Some(wait),
        Step::Call(_) => None,
    }));
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.duration_ns));
    let waits = waits.iter().filter_map(|wait| describe(wait, entry.start_ns, profile));
    let waits = waits.chain(path::describe(path, entry.start_ns, profile));
    let function = &profile.functions[entry.function];
    json!({
        "function": entry.function,
        "name": names.index(&function.name),
        "at_ns": entry.start_ns.saturating_sub(profile.begin_ns),
        "duration": words::call_duration(&slow.call),
        "span_ns": slow.call.end_ns - entry.start_ns,
        "result": words::outcome(slow.call.outcome, function.return_rule),
        "thread": shortened(&groups::label(&[&profile.threads[entry.stack.thread]]), MAX_NAME_CHARS),
        "values": value_words::list(slow.call.values.as_ref()),
        "steps": rows,
        "waits": waits.take(DESCRIBED_WAITS).collect::<Value>(),
        "omitted": slow.omitted_steps + bars.len().saturating_sub(MAX_BARS) as u64,
    })
}
