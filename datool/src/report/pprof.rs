//! A gzipped `perftools.profiles.Profile`, as `go tool pprof` reads it.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::{
    View, caveats,
    flame::{self, Figures, Frame, Kind},
    printable,
};
use crate::analysis::{self, Wait};

const SAMPLE_TYPES: [(&str, &str); 5] = [
    ("calls", "count"),
    ("cpu", "nanoseconds"),
    ("off_cpu", "nanoseconds"),
    ("wall", "nanoseconds"),
    ("unknown", "nanoseconds"),
];

const SAMPLES_AT_ONCE: usize = 1024;

/// All texts are indexes into `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Keeps pprof from looking for a binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    locations: HashMap<flame::Label, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }

    /// Each has a function of its own, with the same id.
    fn location(&mut self, label: &flame::Label) -> u64 {
        if let Some(known) = self.locations.get(label) {
            return *known;
        }
        let id = self.locations.len() as u64 + 1;
        let name = self.string(&if label.1 == Kind::Kernel {
            format!("{} [kernel]", label.0)
        } else {
            label.0.clone()
        });
        self.profile.functions.push(Function { id, name });
        self.profile.locations.push(Location {
            id,
            mapping: 1,
            lines: vec![Line { function: id }],
        });
        self.locations.insert(label.clone(), id);
        id
    }

    fn add(&mut self, path: &[flame::Label], frame: &Figures) {
        let [(thread, _), frames @ ..] = path else { return };
        let Some((_, kind)) = frames.last().filter(|_| frame.own_ns > 0 || frame.calls > 0) else {
            return;
        };
        let [cpu_ns, off_cpu_ns, unknown_ns] = match kind {
            Kind::OffCpu(Wait::Unknown) => [0, 0, frame.own_ns],
            Kind::OffCpu(_) => [0, frame.own_ns, 0],
            _ => [frame.own_ns, 0, 0],
        };
        let sample = Sample {
            locations: frames.iter().rev().map(|label| self.location(label)).collect(),
            values: [frame.calls, cpu_ns, off_cpu_ns, frame.own_ns, unknown_ns].map(signed).into(),
            labels: vec![Label { key: self.string("thread"), text: self.string(thread) }],
        };
        self.profile.samples.push(sample);
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn write(
    source: &analysis::Profile,
    view: &View,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (root, mut builder) = (Frame::of(source, view), Builder::default());
    builder.string("");
    for (name, unit) in SAMPLE_TYPES {
        let value_type = ValueType { name: builder.string(name), unit: builder.string(unit) };

        builder.profile.sample_types.push(value_type);
    }
    builder.profile.default_sample_type =
        builder.string(if flame::has_only_samples(source) { "cpu" } else { "wall" });
    builder.profile.comments = caveats::all(source)
        .iter()
        .map(|text| builder.string(&format!("warning: {}", printable(text))))
        .collect();
    if source.sampling.hz.is_some() {
        let remark = builder
            .string("time on the CPU is shared out among functions by samples, and is an estimate");
        builder.profile.comments.push(remark);
    }
    builder.profile.duration_ns = signed(source.duration_ns);
    builder.profile.mappings.push(Mapping { id: 1, has_functions: true });
    let (mut packed, mut outcome) = (GzEncoder::new(out, Compression::default()), Ok(()));
    root.walk(&mut |path, figures| {
        builder.add(path, figures);
        // Messages that follow each other read as one.
        if builder.profile.samples.len() == SAMPLES_AT_ONCE && outcome.is_ok() {
            let samples = std::mem::take(&mut builder.profile.samples);
            outcome = packed.write_all(&Profile { samples, ..Profile::default() }.encode_to_vec());
        }
        outcome.is_ok()
    });
    outcome?;
    packed.write_all(&builder.profile.encode_to_vec())?;
    packed.finish().map(drop)
}
