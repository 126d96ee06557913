//! Calls each function once, with arguments that the tests know.

use std::hint::black_box;

struct Request {
    id: u32,
    url: String,
}

#[inline(never)]
fn route(weight: f64, path: &str, depth: i32, request: &Request, is_last: bool) -> usize {
    black_box((weight, path, depth, request, request.id, &request.url, is_last));
    path.len()
}

#[inline(never)]
fn render(owned: String, number: u64) -> String {
    black_box(number);
    owned + "!"
}

fn main() {
    let (path, request) = (String::from("/a/b, and more"), Request { id: 9, url: "/index".into() });
    // Through pointers, so that the optimiser keeps their parameters.
    black_box(route as fn(_, _, _, _, _) -> _)(0.5, &path[..4], -2, &request, true);
    println!("{}", black_box(render as fn(_, _) -> _)("page".into(), u64::MAX));
}
