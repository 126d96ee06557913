//! The benchmark's workload in Rust: `work-rust NAME COUNT`. It prints its nanoseconds for one call.

use std::{hint::black_box, time::Instant};

#[inline(never)]
fn tally(counts: &mut [u64], value: u64) -> u64 {
    counts[value as usize % 8] += 1;
    counts[0]
}

fn main() {
    let calls: u64 = std::env::args().nth(2).and_then(|count| count.parse().ok()).expect("a count");
    let (mut counts, start) = ([0; 8], Instant::now());
    for value in 0..calls {
        black_box(tally(black_box(&mut counts[..]), value));
    }
    println!("ns {:.2}", start.elapsed().as_nanos() as f64 / calls as f64);
}
