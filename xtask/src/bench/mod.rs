//! Measures datool beside the floor, bpftrace and uftrace. `docs/performance.md` has the method.
//!
//! It traces only its own programs. Times are never tests: they are printed, and nothing fails on them.

mod calls;
mod client;
mod jumps;
mod kubernetes;
mod languages;
mod load;
mod node;
mod run;
mod search;
mod servers;
mod stacks;
mod tails;
mod watch;
mod why;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache_dir, install, repository, test::end_to_end};

type Section = fn() -> Result<()>;

const SECTIONS: [(&str, Section); 30] = [
    ("calls", calls::traced_calls),
    ("jumps", jumps::calls),
    ("programs", jumps::whole_programs),
    ("values", calls::values),
    ("bystanders", calls::bystanders),
    ("compensation", calls::compensation),
    ("waits", stacks::cost),
    ("switches", stacks::switches),
    ("unwinding", stacks::beside_perf),
    ("agreement", languages::agreement),
    ("languages", languages::cost),
    ("churn", languages::memory),
    ("why", why::cost),
    ("pinned", why::cost_on_one_cpu),
    ("counting", why::counting),
    ("worst", tails::worst_requests),
    ("stalls", tails::stalls),
    ("scale", tails::scale),
    ("watch", watch::cost),
    ("node", node::many_servers),
    ("busy", node::flat_out),
    ("start", load::start_up),
    ("list", load::listing),
    ("flood", load::flood),
    ("cores", load::cores),
    ("html", load::html),
    ("memory", load::memory),
    ("threads", load::short_threads),
    ("paths", load::call_paths),
    ("text", load::tracefs_text),
];

/// Builds everything as the user, then measures as root.
pub(crate) fn run(sh: &Shell, sections: &[String]) -> Result<()> {
    // These long forms of tests run only on request, and need none of the measuring tools.
    let is_asked = |name: &str| sections.iter().any(|section| section == name);
    if is_asked("signals") {
        end_to_end(sh, Some("signals::no_signal"), &["DATOOL_ROUNDS=100"])?;
    }
    if is_asked("tuning") {
        cmd!(sh, "cargo test --locked --package datool --lib sweep:: -- --ignored --nocapture")
            .run()?;
    }
    if is_asked("servers") {
        real_servers(sh)?;
    }
    if is_asked("versions") {
        languages::other_versions(sh)?;
    }
    if is_asked("kubernetes") {
        kubernetes::run(sh)?;
    }
    let is_done = |section: &String| {
        ["signals", "tuning", "servers", "versions", "kubernetes"].contains(&section.as_str())
    };
    if !sections.is_empty() && sections.iter().all(is_done) {
        return Ok(());
    }
    let servers =
        ["libpython3.11-testsuite", "postgresql-15", "python3.11", "redis-server", "redis-tools"];
    install::debian_packages(sh, &["bpftrace", "g++", "libllvm22", "linux-perf", "uftrace"])?;
    install::debian_packages(sh, &servers)?;
    install::debian_packages(sh, &["iproute2", "nginx", "nodejs", "openjdk-17-jdk-headless"])?;
    install::debian_packages(sh, &["busybox-static", "gunicorn", "python3-flask"])?;
    let release = build_release(sh)?;
    for section in sections {
        match &**section {
            "planted" => {
                end_to_end(sh, Some("host::planted"), &["DATOOL_ALL_PROBLEMS=1", &release])?
            }
            "soak" => end_to_end(sh, Some("host::watch::memory"), &["DATOOL_SOAK=1", &release])?,
            "connections" => {
                end_to_end(sh, Some("host::requests::scale"), &["DATOOL_CONNECTIONS=1", &release])?
            }
            "generated" => {
                end_to_end(sh, Some("host::jumps::generated"), &["DATOOL_ROUNDS=20", &release])?
            }
            "harm" => {
                for test in ["host::copiers::why_picks", "host::mishaps::why_does_not_stall"] {
                    end_to_end(sh, Some(test), &["DATOOL_ROUNDS=50", &release])?;
                }
            }
            "signatures" => {
                end_to_end(sh, Some("host::debug_info::generated"), &["DATOOL_ROUNDS=1", &release])?
            }
            "spark" => watch::spark(sh)?,
            _ => {}
        }
    }
    let dir = sh.create_dir(cache_dir().join("bench"))?;
    let flags = [
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
        "-fcf-protection=branch",
        "-mmanual-endbr",
    ];
    for name in ["work", "many", "wide", "floor"] {
        cmd!(sh, "gcc {flags...} xtask/bench/{name}.c -o {dir}/{name}").quiet().run()?;
    }
    cmd!(sh, "g++ {flags...} -x c++ xtask/bench/work.c -o {dir}/work-cpp").quiet().run()?;
    cmd!(sh, "rustc --edition=2024 -O -Dwarnings xtask/bench/work.rs -o {dir}/work-rust")
        .quiet()
        .run()?;
    install::load_client(sh, &dir)?;
    if sections.is_empty() || is_asked("counting") {
        // Older ones have no raw tracepoints, and so would need tracefs.
        install::debian_tree(sh, ["trixie", "amd64"], &["bpftrace"], &dir.join("trixie"))?;
    }
    if sections.is_empty() || is_asked("agreement") || is_asked("languages") {
        languages::install_workloads(sh, &dir)?;
    }
    sh.copy_file(repository().join("target/release/datool"), &dir)?;
    sh.change_dir(dir);
    let in_own_network = ["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    let measure =
        install::as_root(sh, "unshare").args(in_own_network).arg(std::env::current_exe()?);
    Ok(measure.arg("measure").args(sections).run()?)
}

/// Returns the setting that makes the tests use the release build.
fn build_release(sh: &Shell) -> Result<String> {
    cmd!(sh, "cargo build --locked --release --package datool").run()?;
    Ok(format!("DATOOL_X86_64={}/target/release/datool", repository().display()))
}

/// Asks `why` about every case in `tests/servers/`.
fn real_servers(sh: &Shell) -> Result<()> {
    install::debian_packages(
        sh,
        &["haproxy", "memcached", "php8.2-fpm", "puma", "python3-aiohttp"],
    )?;
    let mut settings = vec!["DATOOL_ALL_SERVERS=1".to_owned(), build_release(sh)?];
    // `sudo` would drop them from the environment.
    for name in ["DATOOL_ONLY", "DATOOL_ROUNDS", "DATOOL_KEEP"] {
        if let Ok(value) = std::env::var(name) {
            settings.push(format!("{name}={value}"));
        }
    }
    let settings: Vec<&str> = settings.iter().map(String::as_str).collect();
    end_to_end(sh, Some("host::real_servers"), &settings)
}

/// Runs in the directory with the programs.
pub(crate) fn measure(sections: &[String]) -> Result<()> {
    println!("| Measure | Result |\n|---|---|");
    let is_wanted =
        |name: &str| sections.is_empty() || sections.iter().any(|wanted| wanted == name);
    SECTIONS.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, section)| section())?;
    // It takes 20 minutes, so it runs only on request.
    if sections.iter().any(|wanted| wanted == "healthy") { node::healthy() } else { Ok(()) }
}

fn row(measure: &str, result: &str) {
    println!("| {measure} | {result} |");
}
