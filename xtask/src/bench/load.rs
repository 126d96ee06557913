//! Start-up, throughput and memory.

use std::{
    fs::{self, File},
    io::{BufWriter, Write as _},
};

use anyhow::Result;

use super::{
    row,
    run::{medians, run},
};

pub(super) fn start_up() -> Result<()> {
    let [few, many] =
        ["f0[01]??", "f????"].map(|pattern| format!("./datool trace -u '{pattern}' -- ./many"));
    let [few, many] = medians(5, [&few, &many], |run| Ok(run.seconds))?;
    let theirs =
        run("bpftrace -c ./many -e 'uprobe:./many:f00*,uprobe:./many:f01* { @ = count() }
        uretprobe:./many:f00*,uretprobe:./many:f01* { @ = count() }'")?;
    let result = format!("{few:.2} s (bpftrace: {:.0} s)", theirs.seconds);
    row("Start, trace and exit with 200 functions", &result);
    row("The same with 5,000", &format!("{many:.2} s"));
    Ok(())
}

pub(super) fn flood() -> Result<()> {
    for (flags, mode, what) in
        [("-u branch", "branch", "a function"), ("--syscalls", "syscall", "a system call")]
    {
        let live = run(&format!("./datool trace {flags} --format json -- ./work {mode} -10 2"))?;
        let (events, lost) = (live.figure("/events/received")?, live.figure("/events/lost")?);
        let result = format!("{lost} of {:.0} million events lost", (events + lost) / 1e6);
        row(&format!("Two threads call {what} flat out for 10 s"), &result);
        let bytes = fs::metadata("datool.data")?.len() as f64 / events;
        row("Size of that recording", &format!("{bytes:.2} bytes an event"));
        let [seconds] = medians(3, ["taskset 1 ./datool report"], |run| Ok(run.seconds))?;
        let rate = events / seconds / 1e6;
        row("Its analysis, on one core", &format!("{rate:.1} million events a second"));
    }
    Ok(())
}

/// Two runs side by side show what two cores can give at most: they may be threads of one.
pub(super) fn cores() -> Result<()> {
    run("./datool trace -q --syscalls -- ./work syscall 5000000 2")?;
    let commands = [
        "taskset 1 ./datool report",
        "sh -c 'taskset 1 ./datool report & taskset 2 ./datool report; wait'",
        "taskset 3 ./datool report",
        "taskset 3 ./datool report --format html",
        "taskset 3 ./datool report --slowest 10",
        "taskset 3 ./datool report --explain getppid",
    ];
    let [one, side_by_side, two, others @ ..] = medians(7, commands, |run| Ok(run.seconds))?;
    let result = format!(
        "{:.2} × as fast (two separate runs: {:.2} ×)",
        one / two,
        2.0 * one / side_by_side
    );
    row("Analysis on two cores, against one", &result);
    let [html, slowest, explain] = others.map(|seconds| seconds / two);
    let result = format!("{html:.2}, {slowest:.2} and {explain:.2} × the time of text");
    row("HTML, `--slowest` and `--explain`", &result);
    Ok(())
}

pub(super) fn listing() -> Result<()> {
    let command = "./datool list /usr/lib/x86_64-linux-gnu/libLLVM.so.22.1";
    let [seconds] = medians(5, [command], |run| Ok(run.seconds))?;
    let functions = fs::read_to_string("stdout")?.lines().count() - 1;
    row(&format!("Listing the {functions} functions of libLLVM 22"), &format!("{seconds:.2} s"));
    Ok(())
}

/// More functions, paths and threads than the page shows, so that every list is as long as it gets.
pub(super) fn html() -> Result<()> {
    run("./datool trace -q -u 'f????' -- ./many 101 all")?;
    let events = run("./datool report --format json --depth 1")?.figure("/events/received")?;
    let page = run("./datool report --per-thread -o report.html")?;
    let megabytes = fs::metadata("report.html")?.len() as f64 / 1e6;
    row(
        &format!("HTML for {:.0} million events of 5,000 functions in 101 threads", events / 1e6),
        &format!("{megabytes:.2} MB, in {:.1} s", page.seconds),
    );
    Ok(())
}

pub(super) fn memory() -> Result<()> {
    let trace = |calls: u64| run(&format!("./datool trace --syscalls -- ./work syscall {calls}"));
    let (short, long) = (trace(5_000_000)?.megabytes, trace(50_000_000)?.megabytes);
    let result = format!("{short:.1} MB and {long:.1} MB");
    row("Memory for 10 and 100 million events, beside the rings", &result);
    let wide = run("./datool trace -u 'f00??' -- ./many 1000")?.megabytes;
    row("1,000 threads that each call 100 functions", &format!("{wide:.0} MB"));
    Ok(())
}

pub(super) fn short_threads() -> Result<()> {
    let report = |threads: u32| -> Result<f64> {
        run(&format!("./datool trace -q -u left -- ./wide threads {threads}"))?;
        Ok(run("./datool report")?.megabytes)
    };
    let (few, many) = (report(20_000)?, report(200_000)?);
    let result = format!("{few:.0} MB and {many:.0} MB");
    row("Text for 20,000 and 200,000 short threads", &result);
    Ok(())
}

pub(super) fn call_paths() -> Result<()> {
    run("./datool trace -q -u left,right -- ./wide paths 19")?;
    let (mut most, mut costliest) = (0.0, "");
    for format in
        ["text", "json", "csv", "html", "flamegraph", "folded", "pprof", "perfetto", "da-tool"]
    {
        let output = if format == "da-tool" { "results" } else { "report" };
        let megabytes = run(&format!("./datool report --format {format} -o {output}"))?.megabytes;
        if megabytes > most {
            (most, costliest) = (megabytes, format);
        }
    }
    fs::remove_dir_all("results")?;
    let result = format!("{most:.0} MB, for {costliest}");
    row("A million call paths, in the costliest format", &result);
    Ok(())
}

/// Six lines for each round: two nested calls and a sleep, as a kernel prints them.
fn write_text(lines: u64) -> Result<()> {
    const EVENTS: [&str; 6] = [
        "u0_poll_once: (0x564be4333179)",
        "udp_recvmsg: (udp_recvmsg+0x0/0x4c0)",
        "sched_switch: prev_comm=rx prev_pid=141 prev_prio=120 prev_state=S ==> next_comm=swapper/1 next_pid=0 next_prio=120",
        "sched_switch: prev_comm=swapper/1 prev_pid=0 prev_prio=120 prev_state=R ==> next_comm=rx next_pid=141 next_prio=120",
        "udp_recvmsg__return: (inet_recvmsg+0x5a/0x130 <- udp_recvmsg) arg1=0x20",
        "u0_poll_once__return: (0x564be4333440 <- 0x564be4333179) arg1=0x20",
    ];
    let mut out = BufWriter::new(File::create("text")?);
    for line in 0..lines {
        let (us, task) =
            (line * 50 + line * line % 47, if line % 6 == 3 { "<idle>-0" } else { "rx-141" });
        let event = EVENTS[line as usize % 6];
        writeln!(
            out,
            "{task:>20}     [001] d..2. {:5}.{:06}: {event}",
            us / 1_000_000,
            us % 1_000_000
        )?;
    }
    Ok(out.flush()?)
}

pub(super) fn tracefs_text() -> Result<()> {
    const LINES: u64 = 6_000_000;
    write_text(LINES / 10)?;
    let short = run("./datool report text")?.megabytes;
    write_text(LINES)?;
    let long = run("./datool report text")?.megabytes;
    let commands = ["./datool report text", "./datool report text --format da-tool -o results"];
    let [plain, legacy] = medians(3, commands, |run| Ok(LINES as f64 / run.seconds / 1e6))?;
    fs::remove_file("text")?;
    let result = format!("{plain:.1} million lines a second; {legacy:.1} into da-tool's files");
    row("Reading tracefs text", &result);
    let result = format!("{short:.1} MB and {long:.1} MB");
    row("Memory for 0.6 and 6 million lines", &result);
    Ok(())
}
