//! 30 calls of guard > relay > fragile. Every third panics through `relay`.

use std::{hint::black_box, panic};

#[inline(never)]
fn fragile(round: u32) -> u32 {
    assert!(!black_box(round).is_multiple_of(3));
    round
}

#[inline(never)]
fn relay(round: u32) -> u32 {
    black_box(fragile(round)) + 1
}

#[inline(never)]
fn guard(round: u32) -> u32 {
    panic::catch_unwind(|| relay(round)).unwrap_or(0)
}

fn main() {
    panic::set_hook(Box::new(|_| print!("!")));
    let results: Vec<u32> = (0..black_box(30)).map(guard).collect();
    println!("{results:?}");
}
