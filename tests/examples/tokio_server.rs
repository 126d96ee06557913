//! An HTTP server for the tests of spans, on the local socket that its argument names. Every twentieth
//! request holds a mutex across an await of 100 ms, and so delays all the others.

use std::{hint::black_box, io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{UnixListener, UnixStream},
    sync::Mutex,
};

#[derive(Default)]
struct Request {
    path: String,
    response: String,
}

#[inline(never)]
fn parse_request(request: &mut Request, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    black_box(request).path = text.split(' ').nth(1).unwrap_or_default().into();
}

#[inline(never)]
fn render_response(request: &mut Request) {
    let request = black_box(request);
    request.response = format!("HTTP/1.0 200 OK\r\n\r\n{}", request.path);
}

async fn serve(mut stream: UnixStream, served: Arc<Mutex<u64>>) -> io::Result<()> {
    let (mut request, mut bytes) = (Request::default(), [0; 1024]);
    let length = stream.read(&mut bytes).await?;
    parse_request(&mut request, &bytes[..length]);
    let mut served = served.lock().await;
    *served += 1;
    if served.is_multiple_of(20) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    drop(served);
    render_response(&mut request);
    stream.write_all(request.response.as_bytes()).await
}

fn main() -> io::Result<()> {
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(async {
        let (listener, served) =
            (UnixListener::bind(std::env::args().nth(1).unwrap_or_default())?, Arc::default());
        loop {
            // As a trait object, the future keeps a function of its own.
            let task: std::pin::Pin<Box<dyn Future<Output = _> + Send>> =
                Box::pin(serve(listener.accept().await?.0, Arc::clone(&served)));
            tokio::spawn(black_box(task));
        }
    })
}
