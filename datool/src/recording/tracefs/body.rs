//! What a line says after its stamp, in each of the ways that the kernel and trace-cmd print it.

use memchr::{memchr, memmem};

use super::fields::{decimal, hexadecimal, id, pop_word, split, split_last};
use crate::event::TaskState;

#[derive(Debug, PartialEq)]
pub(super) enum Body<'a> {
    Entry {
        name: &'a [u8],
        address: &'a [u8],
    },
    Return {
        name: &'a [u8],
        /// The function's and its caller's. The kernel and trace-cmd print them in opposite orders.
        addresses: [&'a [u8]; 2],
        value: u64,
    },
    Switch {
        comm: &'a [u8],
        state: TaskState,
        preempted: bool,
        next_comm: &'a [u8],
        next_tid: u32,
    },
    Wake {
        comm: &'a [u8],
        tid: u32,
        stage: WakeStage,
    },
    /// Some other tracepoint.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WakeStage {
    /// `sched_waking`, which runs in the waker.
    Begins,
    /// `sched_wakeup`, which follows it, perhaps on the woken thread's CPU.
    Ends,
}

#[inline]
pub(super) fn parse(text: &[u8]) -> Option<Body<'_>> {
    let mut text = text.trim_ascii_start();
    if text.starts_with(b"(+") {
        text = split(text, b')')?.1.trim_ascii_start();
    }
    let (name, details) = split(text, b':').unwrap_or_default();
    let details = details.trim_ascii_start();
    match name {
        b"sched_switch" => kernel_switch(details).or_else(|| trace_cmd_switch(details)),
        b"sched_waking" => wake(details, WakeStage::Begins),
        b"sched_wakeup" => wake(details, WakeStage::Ends),
        _ if details.starts_with(b"(") => probe(name, &details[1..]),
        _ => Some(raw_probe(name, details).unwrap_or(Body::Other)),
    }
}

/// `ADDRESS)`, or `ADDRESS <- ADDRESS) arg1=RESULT`
#[inline]
fn probe<'a>(name: &'a [u8], details: &'a [u8]) -> Option<Body<'a>> {
    let (place, arguments) = details.split_at(memchr(b')', details)?);
    let Some((first, second)) = memchr(b'<', place).map(|at| place.split_at(at)) else {
        return Some(Body::Entry { name, address: place });
    };
    let addresses = [first.trim_ascii_end(), second.strip_prefix(b"<- ")?];
    Some(Body::Return { name, addresses, value: result(arguments)? })
}

/// `__probe_ip=ADDRESS`, or `__probe_func=ADDRESS __probe_ret_ip=ADDRESS arg1=RESULT`
fn raw_probe<'a>(name: &'a [u8], details: &'a [u8]) -> Option<Body<'a>> {
    if let Some(address) = field(details, b"__probe_ip=") {
        return Some(Body::Entry { name, address });
    }
    let addresses = [field(details, b"__probe_func=")?, field(details, b"__probe_ret_ip=")?];
    Some(Body::Return { name, addresses, value: result(details)? })
}

#[inline]
fn field<'a>(details: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    details.split(|byte| *byte == b' ').find_map(|word| word.strip_prefix(key))
}

#[inline]
fn result(arguments: &[u8]) -> Option<u64> {
    match field(arguments, b"arg1=") {
        None => Some(0),
        Some([b'0', b'x', digits @ ..]) => hexadecimal(digits),
        Some(signed) => Some(str::from_utf8(signed).ok()?.parse::<i128>().ok()? as u64),
    }
}

/// The state, and whether the thread was preempted. Raw text has the kernel's bits for letters.
fn state(text: &[u8]) -> Option<(TaskState, bool)> {
    const IDLE_BEFORE_4_14: u64 = 0x402;
    let state = match (text.first()?, decimal(text)) {
        (_, Some(bits)) if bits & 0xff == 0 => return Some((TaskState::Runnable, bits != 0)),
        (_, Some(bits)) if bits & 0x30 != 0 => TaskState::Dead,
        (_, Some(bits)) if bits & 0xc != 0 => TaskState::Stopped,
        (_, Some(bits)) if bits & IDLE_BEFORE_4_14 == 2 => TaskState::Blocked,
        (b'R', _) => TaskState::Runnable,
        (b'D', _) => TaskState::Blocked,
        (b'T' | b't', _) => TaskState::Stopped,
        (b'X' | b'x' | b'Z', _) => TaskState::Dead,
        _ => TaskState::Sleeping,
    };
    Some((state, text.ends_with(b"+")))
}

fn switch<'a>(
    comm: &'a [u8],
    letters: &[u8],
    next_comm: &'a [u8],
    next_tid: &[u8],
) -> Option<Body<'a>> {
    let (state, preempted) = state(letters)?;
    Some(Body::Switch { comm, state, preempted, next_comm, next_tid: id(next_tid)? })
}

/// `trace-cmd report -w` ends a switch with the woken thread's latency.
#[inline]
fn without_latency(details: &[u8]) -> &[u8] {
    let start = details.ends_with(b" usecs").then(|| memmem::rfind(details, b" Latency: "));
    &details[..start.flatten().unwrap_or(details.len())]
}

/// `prev_comm=C prev_pid=P prev_prio=N prev_state=S [==>] next_comm=C next_pid=P next_prio=N`
fn kernel_switch(details: &[u8]) -> Option<Body<'_>> {
    /// Before this, anything may be part of the first name.
    const LONGEST_COMM: usize = 16;
    const NEXT: &[u8] = b" next_comm=";
    let mut details = without_latency(details).strip_prefix(b"prev_comm=")?;
    pop_word(&mut details)?.strip_prefix(b"next_prio=")?;
    let next_tid = pop_word(&mut details)?.strip_prefix(b"next_pid=")?;
    // No other field after the name has an `x`.
    let next = LONGEST_COMM + memchr(b'x', details.get(LONGEST_COMM..)?)? - 3;
    let (previous, next_comm) = (&details[..next], details[next..].strip_prefix(NEXT)?);
    let mut previous = previous.strip_suffix(b" ==>").unwrap_or(previous);
    let state = pop_word(&mut previous)?.strip_prefix(b"prev_state=")?;
    pop_word(&mut previous)?;
    pop_word(&mut previous)?;
    switch(previous, state, next_comm, next_tid)
}

/// `C:P [N] S ==> C:P [N]`
fn trace_cmd_switch(details: &[u8]) -> Option<Body<'_>> {
    let details = without_latency(details);
    memmem::find_iter(details, b" ==> ").find_map(|arrow| {
        let (mut previous, mut next) = (&details[..arrow], &details[arrow + 5..]);
        let state = pop_word(&mut previous)?;
        for side in [&mut previous, &mut next] {
            pop_word(side)?.strip_prefix(b"[")?.strip_suffix(b"]")?;
        }
        let (next_comm, next_tid) = split_last(next, b':')?;
        switch(split_last(previous, b':')?.0, state, next_comm, next_tid)
    })
}

/// `comm=C pid=P prio=N ...`, or `C:P [N] ...`
fn wake(details: &[u8], stage: WakeStage) -> Option<Body<'_>> {
    let named = || {
        let rest = details.strip_prefix(b"comm=")?;
        let (comm, fields) = rest.split_at(memmem::rfind(rest, b" pid=")?);
        Some((comm, field(fields, b"pid=")?))
    };
    let (comm, tid) =
        named().or_else(|| split_last(&details[..memmem::rfind(details, b" [")?], b':'))?;
    Some(Body::Wake { comm, tid: id(tid)?, stage })
}
