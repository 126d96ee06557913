//! Finds out whether a file's signal handlers may unwind the stack, by a throw or by ending their thread.
//!
//! A handler is a function whose address is given to `sigaction` or its like, or to a wrapper around that.
//! From there, direct calls are followed.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use rustc_hash::FxHashMap;

use super::{
    Flow, Instruction, decode,
    pointers::{self, Use},
    remapping::{calls_of, is_in_libc, targets},
};
use crate::symbols::elf::Elf;

const INSTALLERS: [&str; 5] = ["sigaction", "signal", "sigset", "bsd_signal", "__sysv_signal"];
const UNWINDERS: [&str; 5] = [
    "__cxa_throw",
    "__cxa_rethrow",
    "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE",
    "pthread_exit",
    "thrd_exit",
];
/// Only an instruction of the thread's own raises these.
const FAULTS: [i32; 4] = [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV];

/// Of wrappers around an installer.
const MAX_WRAPPERS: usize = 3;
/// A handler that means to unwind does so within this many calls. Further down, nearly all of C++ can throw,
/// as when it runs out of memory.
const MAX_CALLS: usize = 3;
/// A handler that calls one of these reports a crash. It means to unwind only if it does so itself.
const ENDERS: [&str; 5] = ["_exit", "_Exit", "abort", "kill", "raise"];

/// Where a thread can be when a handler unwinds its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::symbols) enum Unwinding {
    Never,
    AtFaults,
    Anywhere,
}

impl Unwinding {
    pub(in crate::symbols) fn of(file: &Elf) -> Self {
        let (installers, unwinders) = (targets(file, &INSTALLERS), targets(file, &UNWINDERS));
        if installers.is_empty() || unwinders.is_empty() {
            return Self::Never;
        }
        let enders = targets(file, &ENDERS);
        let unwinds = |handler: u64| {
            let is_for_crashes = reaches(file, handler, &enders, 1);
            let unwinds =
                reaches(file, handler, &unwinders, if is_for_crashes { 1 } else { MAX_CALLS });
            if unwinds {
                log::debug!("the signal handler at {handler:#x} in {} may unwind", file.name);
            }
            unwinds
        };
        let mut worst = Self::Never;
        let mut judged = BTreeSet::new();
        for (installer, call) in calls_of(file, &installers) {
            let is_fault = call.first_argument.is_some_and(|it| FAULTS.contains(&(it as i32)));
            let danger = if is_fault { Self::AtFaults } else { Self::Anywhere };
            let Some(installing) = file.extent_of(call.address) else { continue };
            if danger > worst
                && !is_in_libc(file, call.address)
                && judged.insert((installing.start, call.target, danger))
                && handlers_of(file, installing, (installer, call.target)).into_iter().any(unwinds)
            {
                worst = danger;
            }
        }
        worst
    }
}

fn instructions_of(file: &Elf, function: Range<u64>) -> Vec<Instruction> {
    decode(file, function).unwrap_or_default()
}

/// The functions that `installing` hands to an installer, which is given by its name and by the address that
/// is called. If there are none, `installing` is a wrapper, and its callers tell.
fn handlers_of(file: &Elf, installing: Range<u64>, (installer, target): (&str, u64)) -> Vec<u64> {
    let is_function =
        |address: &u64| file.extent_of(*address).is_some_and(|it| it.start == *address);
    let mut functions = vec![installing];
    let mut installers = FxHashMap::from_iter([(target, ())]);
    for wrappers in 0..=MAX_WRAPPERS {
        let takes_struct = wrappers == 0 && installer == "sigaction";
        let installs = |found: &Use| match found {
            Use::Passed { callee, .. } => installers.contains_key(callee),
            Use::Kept => takes_struct,
            Use::Read | Use::Called => false,
        };
        let mut handlers = Vec::new();
        for instruction in functions.iter().flat_map(|it| instructions_of(file, it.clone())) {
            if let Some(function) = instruction.reference.filter(is_function)
                && pointers::uses_of_result(file, instruction.address).iter().any(installs)
            {
                handlers.push(function);
            }
        }
        if !handlers.is_empty() || functions.is_empty() {
            return handlers;
        }
        installers = functions.iter().map(|function| (function.start, ())).collect();
        let calls = calls_of(file, &installers).into_iter();
        functions = calls.filter_map(|(_, call)| file.extent_of(call.address)).collect();
        functions.dedup();
    }
    Vec::new()
}

/// Whether a function can come to one of the targets by at most so many calls, and any number of jumps.
fn reaches(file: &Elf, start: u64, targets: &FxHashMap<u64, &str>, most_calls: usize) -> bool {
    let mut reached = BTreeSet::new();
    // In the order of their calls.
    let mut pending = VecDeque::from([(start, 0)]);
    while let Some((address, calls)) = pending.pop_front() {
        if targets.contains_key(&address) {
            return true;
        }
        if calls == most_calls {
            continue;
        }
        let function = file.extent_of(address).filter(|_| !file.is_stub(address));
        let Some(function) = function.filter(|function| reached.insert(function.start)) else {
            continue;
        };
        for instruction in instructions_of(file, function.clone()) {
            let next = match instruction.flow {
                Flow::Call(Some(to)) | Flow::Jump(to) | Flow::Branch(to, _) => Some(to),
                // Through the slot of an imported function.
                Flow::Call(None) | Flow::JumpPointer => instruction.reference,
                _ => None,
            };
            let Some(next) = next.filter(|next| !function.contains(next)) else { continue };
            if matches!(instruction.flow, Flow::Call(_)) {
                pending.push_back((next, calls + 1));
            } else {
                pending.push_front((next, calls));
            }
        }
    }
    false
}
