//! A place to run scripts: this machine, or a guest that boots when it is first needed.

use std::{fs::File, process::Command, sync::Mutex, time::Duration};

use super::{
    Report,
    guest::Guest,
    programs::{built_for, scratch, setting},
};

/// Only for a script that hangs.
pub(super) const TIMEOUT: Duration = Duration::from_secs(300);
const SOAK_TIMEOUT: Duration = Duration::from_secs(2400);

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) struct Machine {
    pub(crate) name: &'static str,
    /// Whether each command that a script traces gets jump probes.
    pub(crate) uses_jumps: bool,
    /// Also keeps a machine to one script at a time.
    guest: Mutex<Option<Guest>>,
}

impl Machine {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, uses_jumps: false, guest: Mutex::new(None) }
    }

    pub(crate) fn host_with_jumps() -> Self {
        Self { uses_jumps: true, ..Self::new("host") }
    }

    pub(crate) fn run(&self, script: &str) -> Output {
        let mut slot = self.guest.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if self.uses_jumps {
            return run_here(&format!("PATH=$TOOLS/with_jumps:$PATH\n{script}"));
        }
        if self.name == "host" {
            return run_here(script);
        }
        // A guest that hangs is dropped, so the next test gets a new one.
        let mut guest = slot.take().unwrap_or_else(|| Guest::boot(self.name));
        let output = guest.run(script);
        *slot = Some(guest);
        output
    }

    pub(crate) fn shut_down(&self) {
        self.guest.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
    }

    /// What a script prints, which must succeed.
    #[track_caller]
    pub(crate) fn stdout(&self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.run(script);
        assert_eq!(status, 0, "{script}\n{stdout}\n{stderr}");
        stdout
    }

    /// The JSON report that a script prints.
    #[track_caller]
    pub(crate) fn report(&self, script: &str) -> Report {
        Report::parse(&self.stdout(script))
    }

    /// Any other JSON that a script prints.
    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> serde_json::Value {
        let text = self.stdout(script);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text:.2000}"))
    }

    /// Traces a command, and checks that it prints the same and ends the same as without datool.
    ///
    /// The command must work by itself, since two equal crashes would prove nothing. The shell has the statuses from
    /// 126 on for a command that could not start, or that a signal has ended.
    #[track_caller]
    pub(crate) fn trace(&self, flags: &str, command: &str) -> Report {
        self.report(&format!(
            "plain_status=0; {command} >plain || plain_status=$?; echo $plain_status >>plain
            [ $plain_status -lt 126 ] || {{ echo 'the command fails even without datool' >&2; exit 1; }}
            datool trace --format json --report report {flags} -- {command} >traced && echo 0 >>traced || echo $? >>traced
            cmp plain traced >&2 || {{ tail -n 5 plain traced >&2; exit 1; }}
            cat report"
        ))
    }

    /// Traces a program that is running already, until it exits.
    #[track_caller]
    pub(crate) fn attach(&self, flags: &str, command: &str) -> Report {
        self.report(&format!("start {command}; attach -p $PID {flags}; touch go; collect"))
    }

    /// Checks that a script fails with one message that has this cause and a remedy.
    #[track_caller]
    pub(crate) fn refuses(&self, script: &str, status: i32, cause: &str) {
        let output = self.run(script);
        let lines: Vec<&str> = output.stderr.lines().collect();
        let has_form = matches!(lines[..], [error, help] if error.starts_with("error: ") && help.starts_with("help: "));
        assert!(
            output.status == status && has_form && output.stderr.contains(cause),
            "{script}\n{output:#?}"
        );
        assert_eq!(output.stdout, "");
    }
}

fn run_here(script: &str) -> Output {
    let script = format!("{}\n{script}", include_str!("prelude.sh"));
    let directory = tempfile::tempdir_in(scratch()).unwrap();
    let [stdout, stderr] = [".stdout", ".stderr"].map(|name| directory.path().join(name));
    let programs = built_for("x86_64");
    let timeout = if std::env::var_os("DATOOL_SOAK").is_some() { SOAK_TIMEOUT } else { TIMEOUT };
    // `timeout` gives the script a process group of its own; whatever is left in it is ended.
    let status = Command::new("sh")
        .args(["-c", r#"timeout "$0" sh -c "$1" & wait $!; status=$?; kill -KILL -$! 2>/dev/null; exit $status"#])
        .args([&timeout.as_secs().to_string(), &script])
        .current_dir(&directory)
        .env_clear()
        .env("P", programs)
        .env("TOOLS", concat!(env!("CARGO_MANIFEST_DIR"), "/tools"))
        .env("SOURCES", concat!(env!("CARGO_MANIFEST_DIR"), "/programs"))
        .env("SERVERS", concat!(env!("CARGO_MANIFEST_DIR"), "/servers"))
        .env("LANGUAGES", concat!(env!("CARGO_MANIFEST_DIR"), "/languages"))
        .env("DEBIAN_NODE", setting("DATOOL_DEBIAN_NODE"))
        .env("PYTHONPATH", setting("DATOOL_PYTHON"))
        .env("RUSTC", setting("DATOOL_RUSTC"))
        .env("PACKAGES", setting("DATOOL_PACKAGES"))
        .env("TOKIO_SERVER", setting("DATOOL_TOKIO_SERVER"))
        .env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()))
        .stdout(File::create(&stdout).unwrap())
        .stderr(File::create(&stderr).unwrap())
        .status()
        .unwrap();
    let [stdout, stderr] = [stdout, stderr]
        .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
    Output { status: status.code().unwrap_or(-1), stdout, stderr }
}
