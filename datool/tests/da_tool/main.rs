//! datool in da-tool's place, on saved traces. Needs no root.

mod configs;
mod faults;
mod golden;
mod texts;

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

fn golden(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../tests/golden", file].iter().collect()
}

fn golden_bytes(file: &str) -> Vec<u8> {
    fs::read(golden(file)).unwrap()
}

struct Run {
    directory: TempDir,
    status: i32,
    stdout: String,
    stderr: String,
}

/// Runs datool in a new directory that holds these files. The first is also its standard input.
fn datool(arguments: &str, files: &[(&str, &[u8])]) -> Run {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    let output = Command::new(env!("CARGO_BIN_EXE_datool"))
        .args(arguments.split_whitespace())
        .current_dir(&directory)
        .stdin(fs::File::open(directory.path().join(files[0].0)).unwrap())
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { directory, status: output.status.code().unwrap(), stdout, stderr }
}

/// da-tool's tree and files for a trace.
#[track_caller]
fn as_da_tool(trace: impl AsRef<[u8]>, flags: &str) -> Run {
    let run = datool(
        &format!("report trace --format da-tool -o out {flags}"),
        &[("trace", trace.as_ref())],
    );
    assert_eq!(run.status, 0, "{}", run.stderr);
    run
}

#[track_caller]
fn as_json(trace: impl AsRef<[u8]>, flags: &str) -> Value {
    let run = datool(&format!("report trace --format json {flags}"), &[("trace", trace.as_ref())]);
    serde_json::from_str(&run.stdout).expect(&run.stderr)
}

#[track_caller]
fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["functions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|function| function["name"] == name)
        .unwrap()
}

impl Run {
    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join("out").join(name)).unwrap()
    }

    /// One thread's paths from `func_delay_stack`, each with its calls, global and local delay.
    fn paths(&self, tid: u32) -> BTreeMap<String, [u64; 3]> {
        let path = |line: &str| {
            let (path, figures) = line.strip_prefix(&format!("pid_{tid};"))?.split_once(' ')?;
            let fields: Vec<&str> = figures.split(',').collect();
            let figure = |index: usize| fields.get(index)?.trim().parse().ok();
            Some((path.replace("u0_", ""), [figure(14)?, figure(8)?, figure(2)?]))
        };
        self.file("func_delay_stack").lines().filter_map(path).collect()
    }

    #[track_caller]
    fn assert_paths(&self, tid: u32, expected: &[(&str, [u64; 3])]) {
        assert_eq!(
            self.paths(tid),
            expected.iter().map(|(path, figures)| (path.to_string(), *figures)).collect()
        );
    }

    /// The calls and the sum of global delay of a function, from `summary_delay.csv`.
    #[track_caller]
    fn delay(&self, tid: u32, name: &str) -> (u64, u64) {
        let table = self.file("summary_delay.csv");
        let row = table
            .lines()
            .find_map(|row| row.strip_prefix(&format!(",{tid},{name},")))
            .expect(&table);
        let fields: Vec<&str> = row.split(',').collect();
        (fields[0].parse().unwrap(), fields[2].parse().unwrap())
    }

    #[track_caller]
    fn assert_warns(&self, text: &str) {
        assert!(self.stderr.contains(text), "{}", self.stderr);
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, cause: &str) {
        assert!(
            self.status == status && self.stderr.contains(cause) && self.stdout.is_empty(),
            "{}",
            self.stderr
        );
    }
}
