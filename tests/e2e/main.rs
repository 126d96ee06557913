//! End-to-end tests: the real program, on real kernels, tracing programs with known answers.
//!
//! `cargo xtask vm [FILTER]` prepares the guests and runs these as root. A test's name starts with
//! its machine, or with `jumps` for the host with jump probes. On the host, tests trace only processes that they have started.

mod cases;
mod harness;

use std::{process::ExitCode, sync::mpsc::channel};

use harness::{Job, MACHINES, Machine};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let workers = arguments.test_threads.replace(1);
    let machines = MACHINES.iter().map(|name| Machine::new(name));
    let machines: Vec<Machine> = machines.chain([Machine::host_with_jumps()]).collect();
    let (mut trials, mut jobs) = (Vec::new(), Vec::new());
    for (module, cases) in cases::ALL {
        for case in *cases {
            for machine in machines.iter().filter(|machine| case.machines.contains(&machine.name)) {
                if machine.uses_jumps && !cases::ALSO_WITH_JUMPS.contains(module) {
                    continue;
                }
                let place = if machine.uses_jumps { "jumps" } else { machine.name };
                // The library only prints; the queue runs the tests.
                let (outcome, awaited) = channel();
                let name = format!("{place}::{module}::{}", case.name);
                let trial = Trial::test(name, move || awaited.recv()?);
                if !arguments.list && !arguments.is_filtered_out(&trial) {
                    jobs.push(Job { case, machine, outcome });
                }
                trials.push((case.is_timed, trial));
            }
        }
    }
    trials.sort_by_key(|(is_timed, _)| *is_timed);
    let conclusion = std::thread::scope(|scope| {
        scope.spawn(|| harness::run_all(jobs, workers));
        libtest_mimic::run(&arguments, trials.into_iter().map(|(_, trial)| trial).collect())
    });
    machines.iter().for_each(Machine::shut_down);
    harness::remove_scratch();
    conclusion.exit_code()
}
