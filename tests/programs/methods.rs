//! Calls each kind of Rust function 10 times; `twice` has two instances.

use std::hint::black_box;

struct Till(u32);

struct Shelf<T>(Vec<T>);

impl Till {
    #[inline(never)]
    fn ring(&mut self, cents: u32) {
        self.0 += black_box(cents);
    }
}

impl<T> Shelf<T> {
    #[inline(never)]
    fn stock(&mut self, item: T) {
        self.0.push(item);
    }
}

trait Tidy {
    #[inline(never)]
    fn sweep(&self) {
        black_box(self);
    }
}

impl Tidy for Till {}

#[inline(never)]
fn twice<T: Copy>(value: T) -> [T; 2] {
    black_box([value; 2])
}

fn main() {
    let (mut till, mut shelf) = (Till(0), Shelf(Vec::new()));
    for round in 0..10 {
        till.ring(round);
        till.sweep();
        shelf.stock(round);
        twice(round);
        twice(f64::from(round));
    }
    println!("{} {}", till.0, shelf.0.len());
}
