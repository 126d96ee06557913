//! End-to-end tests: the real program, on real kernels, tracing programs with known answers.
//!
//! `cargo xtask vm [FILTER]` prepares the guests and runs these as root. A test's name starts with
//! its machine. On the host, tests trace only processes that they have started.

mod cases;
mod harness;

use std::{process::ExitCode, sync::Arc};

use harness::{EVERYWHERE, Machine};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let machines: Vec<Arc<Machine>> =
        EVERYWHERE.iter().map(|name| Arc::new(Machine::new(name))).collect();
    let mut trials = Vec::new();
    for (module, cases) in cases::ALL {
        for case in *cases {
            for machine in machines.iter().filter(|machine| case.machines.contains(&machine.name)) {
                let machine = Arc::clone(machine);
                trials.push(Trial::test(
                    format!("{}::{module}::{}", machine.name, case.name),
                    move || {
                        (case.run)(&machine);
                        Ok(())
                    },
                ));
            }
        }
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    machines.iter().for_each(|machine| machine.shut_down());
    harness::remove_scratch();
    conclusion.exit_code()
}
