//! Names generated code from the `/tmp/perf-PID.map` that its runtime writes.
//!
//! A line is `START SIZE NAME`, in hexadecimal, and replaces the earlier ones that it overlaps. Node
//! appends as it compiles. A JVM writes the whole file when asked, or as it exits, so the addresses
//! without a name are tried again when the trace ends.
//!
//! The file is the target's to forge. Its path is resolved inside the target's root, it must be a
//! regular file of the target's own user, and its size, its names and their number are bounded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Read as _, Seek as _},
    os::{
        fd::AsRawFd as _,
        unix::fs::{FileExt as _, MetadataExt as _},
    },
};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use rustc_hash::FxHashMap;

use super::numbers::Frame;
use crate::{
    event::{Note, SourceFunction},
    phrases::some_of,
    symbols::elf::open_regular,
};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_NAME_BYTES: usize = 256;
const MAX_NAMES: usize = 500_000;
const MAX_LATE_ADDRESSES: usize = 200_000;
const UPDATE_NS: u64 = 100_000_000;

/// Each function's end and name, by its start. None overlaps another.
#[derive(Default)]
pub(super) struct Names(BTreeMap<u64, (u64, Box<str>)>);

impl Names {
    /// Takes the whole lines, and returns their length and the last of them. One that is too long, or
    /// a name too many, is an error.
    pub(super) fn read(&mut self, mut input: impl BufRead) -> io::Result<(u64, Vec<u8>)> {
        let (mut bytes, mut line, mut last) = (0, Vec::new(), Vec::new());
        loop {
            line.clear();
            let length = (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if length == MAX_LINE_BYTES || self.0.len() >= MAX_NAMES {
                return Err(io::Error::other("it has too long a line, or too many"));
            }
            if !line.ends_with(b"\n") {
                return Ok((bytes, last));
            }
            self.add(line.trim_ascii());
            bytes += length;
            std::mem::swap(&mut line, &mut last);
        }
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut fields = line.splitn(3, |byte| *byte == b' ');
        let mut number = || {
            let text = str::from_utf8(fields.next()?).ok()?;
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        let start = number()?;
        let end = start.checked_add(number().filter(|size| *size > 0)?)?;
        let name = fields.next()?.trim_ascii();
        while let Some((&old, _)) =
            self.0.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            self.0.remove(&old);
        }
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
        self.0.insert(start, (end, name.into()));
        Some(())
    }

    pub(super) fn at(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

/// What it takes to find a process's file, also after the process has gone.
struct Location {
    root: File,
    /// With the pid that the process sees for itself.
    path: String,
    uid: u32,
    started_s: i64,
}

impl Location {
    fn of_process(pid: u32) -> Option<Self> {
        let process = procfs::process::Process::new(pid as i32).ok()?;
        let status = process.status().ok()?;
        let own_pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(pid as i32);
        let since_boot_s = process.stat().ok()?.starttime / procfs::ticks_per_second();
        Some(Self {
            root: File::open(format!("/proc/{pid}/root")).ok()?,
            path: format!("/tmp/perf-{own_pid}.map"),
            uid: status.fuid,
            started_s: (procfs::boot_time_secs().ok()? + since_boot_s) as i64,
        })
    }

    fn open(&self) -> io::Result<File> {
        /// The time of the boot, and so of the start, is rounded.
        const SLACK_S: i64 = 2;
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let place = File::from(openat2(&self.root, &*self.path, how)?);
        let facts = place.metadata()?;
        let refusal = match () {
            () if !facts.is_file() => "it is not a regular file",
            () if facts.uid() != self.uid => "it belongs to another user than the process",
            () if facts.mtime() + SLACK_S < self.started_s => "it is older than the process",
            () if facts.len() > MAX_FILE_BYTES => "it is larger than 256 MiB",
            () => return open_regular(format!("/proc/self/fd/{}", place.as_raw_fd()).as_ref()),
        };
        Err(io::Error::other(refusal))
    }
}

/// The advice depends on the runtime, which shows in the process's files.
fn remedy_for(pid: u32) -> &'static str {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let has_file = |start: &str| {
        maps.lines().any(|line| line.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
    };
    if has_file("libjvm.") {
        "run the JVM with -XX:+PreserveFramePointer, and then `jcmd PID Compiler.perfmap`"
    } else if has_file("libnode.") || has_file("node") {
        "run Node with --perf-basic-prof"
    } else {
        "the frames around it still show who called it"
    }
}

#[derive(Default)]
pub(super) struct PerfMap {
    pid: u32,
    location: Option<Location>,
    /// What would make the process write a map.
    remedy: &'static str,
    names: Names,
    /// How far the file has been read, and the line before that.
    progress: (u64, Vec<u8>),
    updated_ns: Option<u64>,
    /// Its content was refused, so it is not read again.
    is_given_up: bool,
    problem: Option<io::Error>,
    /// By address.
    unnamed: FxHashMap<u64, Frame>,
}

impl PerfMap {
    pub(super) fn of_process(pid: u32) -> Self {
        Self {
            pid,
            location: Location::of_process(pid),
            remedy: remedy_for(pid),
            ..Self::default()
        }
    }

    pub(super) fn name_at(&mut self, address: u64, time_ns: u64) -> Option<&str> {
        if self.updated_ns.is_none_or(|then_ns| time_ns.saturating_sub(then_ns) > UPDATE_NS) {
            self.updated_ns = Some(time_ns);
            self.update();
        }
        self.names.at(address)
    }

    pub(super) fn name_later(&mut self, address: u64, frame: Frame) {
        if self.unnamed.len() < MAX_LATE_ADDRESSES {
            self.unnamed.insert(address, frame);
        }
    }

    fn update(&mut self) {
        if let Some(location) = self.location.as_ref().filter(|_| !self.is_given_up) {
            self.problem = location.open().and_then(|file| self.read_on(file)).err();
        }
    }

    fn read_on(&mut self, mut file: File) -> io::Result<()> {
        let (offset, last) = &mut self.progress;
        let mut now = vec![0; last.len()];
        // It has been written anew.
        if file.read_exact_at(&mut now, *offset - last.len() as u64).is_err() || now != *last {
            (*offset, *last) = (0, Vec::new());
        }
        file.seek(io::SeekFrom::Start(*offset))?;
        let rest = BufReader::new(file.take(MAX_FILE_BYTES - *offset));
        let (bytes, line) = self.names.read(rest).inspect_err(|_| self.is_given_up = true)?;
        if bytes > 0 {
            (*offset, *last) = (*offset + bytes, line);
        }
        Ok(())
    }

    /// For a process that has exited, or at the end of the trace.
    pub(super) fn finish(mut self, late: &mut LateNames) {
        if self.unnamed.is_empty() {
            return;
        }
        self.update();
        for (address, &(symbol, offset_bytes)) in &self.unnamed {
            late.notes.extend(self.names.at(*address).map(|name| {
                let functions = vec![SourceFunction { name: Some(name.into()), line: None }];
                Note::Source { symbol, offset_bytes, functions }
            }));
        }
        match self.problem.zip(self.location) {
            Some((error, Location { path, .. })) if error.kind() != io::ErrorKind::NotFound => {
                let text = format!("{path} of process {} is not used: {error}", self.pid);
                late.notes.push(Note::Warning { text });
            }
            Some(_) if self.names.0.is_empty() => {
                late.without_map.entry(self.remedy).or_default().insert(self.pid);
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct LateNames {
    /// The names that came after their stacks, and warnings of the maps that were refused.
    pub(super) notes: Vec<Note>,
    /// The processes that have no map, by what would give them one.
    without_map: BTreeMap<&'static str, BTreeSet<u32>>,
}

impl LateNames {
    pub(super) fn warning(&self) -> Option<String> {
        let mut sentences = Vec::new();
        for (remedy, pids) in &self.without_map {
            let pids = some_of(pids.iter().map(u32::to_string), 6);
            sentences.push(format!(
                "the generated code of process {pids} has no names, for want of a perf map; {remedy}"
            ));
        }
        Some(sentences.join(". ")).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::tests::seeded;

    #[test]
    fn the_lines_of_node_and_of_a_jvm_are_read_and_an_unfinished_one_is_left() {
        let whole = "1000 20 JS:*fib /a b.js:1:13\r\n0x0000000000002000 0x0000000000000010 long Hot.spin(int)\nnoise\n";
        let mut names = Names::default();
        let (bytes, _) = names.read(format!("{whole}3000 10 cu").as_bytes()).unwrap();
        assert_eq!(bytes, whole.len() as u64);
        assert_eq!(
            [0x101f, 0x1020, 0x2000, 0x3000].map(|address| names.at(address)),
            [Some("JS:*fib /a b.js:1:13"), None, Some("long Hot.spin(int)"), None]
        );
    }

    #[test]
    fn an_endless_line_is_refused() {
        assert!(Names::default().read(BufReader::new(io::repeat(b'1'))).is_err());
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn an_address_has_the_name_of_the_last_line_that_none_replaces(
            lines in prop::collection::vec((0..60_u64, 1..12_u64), 0..12),
        ) {
            let text = lines.iter().enumerate().map(|(index, (start, size))| format!("{start:x} {size:x} f{index}\n"));
            let mut names = Names::default();
            names.read(text.collect::<String>().as_bytes()).unwrap();
            let overlap = |(a, a_size): (u64, u64), (b, b_size): (u64, u64)| a < b + b_size && b < a + a_size;
            for address in 0..75 {
                let last = lines.iter().rposition(|line| overlap(*line, (address, 1)));
                let kept = last.filter(|at| !lines[at + 1..].iter().any(|later| overlap(*later, lines[*at])));
                prop_assert_eq!(names.at(address).map(String::from), kept.map(|at| format!("f{at}")));
            }
        }
    }
}
