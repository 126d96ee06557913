//! The parsers, as functions of bytes that must never panic. For the fuzz targets and the tests.

use std::io;

use clap::ValueEnum as _;

use crate::{
    analysis::{Options, Questions, Timeline, analyse},
    event::Sink,
    recording::{self, ReadError},
    report::{self, View},
    session::{Config, CutCalls, Format, watch_config::Tables},
};

pub fn config(bytes: &[u8]) {
    drop(Config::parse(bytes));
    drop(Tables::parse(bytes));
}

pub fn dwarf(bytes: &[u8]) {
    crate::symbols::fuzzing::dwarf(bytes);
}

pub fn cpython(bytes: &[u8]) {
    crate::symbols::fuzzing::cpython(bytes);
}

pub fn hotspot(bytes: &[u8]) {
    crate::symbols::fuzzing::hotspot(bytes);
}

pub fn v8(bytes: &[u8]) {
    crate::symbols::fuzzing::v8(bytes);
}

pub fn perf_map(bytes: &[u8]) {
    crate::symbols::fuzzing::perf_map(bytes);
}

pub fn unwind_table(bytes: &[u8]) {
    crate::symbols::fuzzing::unwind_table(bytes);
}

pub fn text(bytes: &[u8]) {
    let mut file = Vec::new();
    if let Ok(fixups) = recording::import_text(bytes, None, &mut file) {
        report_all(|sink| recording::replay(&file[..], &mut fixups.applied_to(sink)));
    }
}

/// Takes the bytes as a file, and as the content of chunks, which no fuzzer could checksum.
pub fn recording(bytes: &[u8]) {
    for file in [bytes, &recording::sealed(bytes)] {
        report_all(|sink| recording::replay(file, sink));
    }
}

fn report_all(mut replay: impl FnMut(&mut dyn Sink) -> Result<(), ReadError>) {
    let Ok(plain) = analyse(&Options::default(), &mut replay) else { return };
    let name = plain.functions.first().map(|function| function.name.clone());
    let questions =
        Questions { explain: name.clone(), histogram: name, ..Questions::of_format(Format::Html) };
    let for_da_tool = |cut_calls| Options { cut_calls, is_for_da_tool: true, ..Options::default() };
    let others = [
        Options { questions, ..Options::default() },
        for_da_tool(CutCalls::Keep),
        for_da_tool(CutCalls::Drop),
    ]
    .map(|options| analyse(&options, &mut replay));
    for profile in others.iter().flatten().chain([&plain]) {
        let is_for_da_tool = profile.options().is_for_da_tool;
        for &format in
            Format::value_variants().iter().filter(|format| format.is_da_tool() == is_for_da_tool)
        {
            let mut timeline =
                Timeline::new(profile, |sink| replay(sink).map_err(io::Error::other));
            let view = View::new(format);
            drop(report::write(&mut timeline, &view, &mut io::sink()));
            if format == Format::Parquet {
                drop(report::write_parquet(
                    &mut timeline,
                    report::PARQUET_FILES.map(|_| io::sink()).into(),
                ));
            }
            for name in report::DA_TOOL_FILES.iter().filter(|_| is_for_da_tool) {
                drop(report::write_da_tool_file(profile, &view, name, &mut io::sink()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use crate::analysis::tests::seeded;

    const TEXT: &str = "# entries-in-buffer/entries-written: 6/15   #P:2
        a b-7 (  7) [001] d..2. 1.000001: sched_switch: prev_comm=a prev_pid=7 prev_prio=1 prev_state=S ==> next_comm=b next_pid=8 next_prio=1
        b-8 [001] ..s1 1.000002000: u0_f: (0x55)
        CPU:1 [LOST 5 EVENTS]
        b-8 [001] 1.000003: u0_f__return: (0x1 <- 0x55) arg1=0xffffffea
        b-8 [001] 1.000004: sched_switch: b:8 [120] R ==> a:7 [120]\n";
    const TOML: &str = "pid = [1, 0x2]\nuser = 'a,b'\nduration = 1.5\nbuffer-size = '4M'\n[return-type]\nf = 'int'\n";
    const LEGACY: &str = "k,a,b # c\ns,sched_switch\nu,/d/,app,f,g\nu,u0_f\np,12\n";

    /// Samples with pieces replaced by bytes, extreme numbers and pieces of themselves.
    fn mutations(samples: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
        let extremes = prop::sample::select(
            &["18446744073709551615", "4294967295", "2147483646", "0", "-1", "\u{feff}", "é"][..],
        );
        let piece =
            prop_oneof![prop::collection::vec(any::<u8>(), 0..3), extremes.prop_map(Vec::from)];
        let edits = prop::collection::vec(
            (any::<Index>(), 0..6_usize, piece, any::<Option<Index>>()),
            0..6,
        );
        (prop::sample::select(samples), edits).prop_map(|(sample, edits)| {
            let mut bytes = Vec::from(sample);
            for (at, length, piece, copy_from) in edits {
                let at = at.index(bytes.len());
                let piece =
                    copy_from.map_or(piece, |from| bytes[from.index(bytes.len())..].to_vec());
                bytes.splice(at..(at + length).min(bytes.len()), piece);
            }
            bytes
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_text_panics(bytes in mutations(&[TEXT])) {
            super::text(&bytes);
        }

        #[test]
        fn no_config_panics(bytes in mutations(&[TOML, LEGACY])) {
            super::config(&bytes);
        }

        #[test]
        fn no_recording_panics(bytes in prop::collection::vec(prop_oneof![0..8_u8, any::<u8>()], 0..200)) {
            super::recording(&bytes);
        }
    }
}
