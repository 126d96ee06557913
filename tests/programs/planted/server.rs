//! A worker with a planted problem, which the argument names. It runs until it is killed.

use std::{
    hint::black_box,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

static SESSIONS: Mutex<u64> = Mutex::new(0);

#[inline(always)]
fn spin_us(us: u64) -> u64 {
    (0..us * 400).fold(1_u64, |state, _| black_box(state.wrapping_mul(6_364_136_223_846_793_005) ^ 1))
}

trait Codec {
    fn encode(&self) -> u64;
}

struct Plain;
struct Packed;

impl Codec for Plain {
    #[inline(never)]
    fn encode(&self) -> u64 {
        spin_us(80)
    }
}

impl Codec for Packed {
    #[inline(never)]
    fn encode(&self) -> u64 {
        build_dictionary() + 1
    }
}

#[inline(never)]
fn build_dictionary() -> u64 {
    spin_us(9000)
}

#[inline(never)]
fn touch_session() -> u64 {
    *SESSIONS.lock().unwrap()
}

#[inline(never)]
fn expire_sessions() -> u64 {
    spin_us(20_000)
}

#[inline(never)]
fn retry_later() -> u64 {
    thread::sleep(Duration::from_millis(10));
    black_box(1)
}

#[inline(never)]
fn validate_field(field: u64) -> u64 {
    spin_us(15) + field
}

#[inline(never)]
fn respond(problem: &str, number: u64) -> u64 {
    let is = |name: &str| problem == name && number.is_multiple_of(59);
    let codec: &dyn Codec = if is("dynamic") { &Packed } else { &Plain };
    let fields = (0..if is("more_calls") { 600 } else { 2 }).map(|it| validate_field(black_box(it)));
    let total = fields.fold(0, u64::wrapping_add) ^ black_box(codec).encode() ^ touch_session();
    total ^ if is("sleep") { retry_later() } else { 0 }
}

fn main() {
    let problem = std::env::args().nth(1).unwrap();
    if problem == "lock" {
        let reap = || loop {
            thread::sleep(Duration::from_millis(170));
            let mut sessions = SESSIONS.lock().unwrap();
            *sessions = expire_sessions();
        };
        thread::Builder::new().name("reaper".into()).spawn(reap).unwrap();
    }
    let (requests, queue) = mpsc::channel();
    thread::spawn(move || queue.iter().for_each(|number| _ = black_box(respond(&problem, number))));
    std::fs::write("ready", "").unwrap();
    for number in 1.. {
        requests.send(number).unwrap();
        thread::sleep(Duration::from_millis(1));
    }
}
