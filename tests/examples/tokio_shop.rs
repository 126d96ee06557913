//! An HTTP server with keep-alive, on the address that its argument names. Every request needs a mutex,
//! and `/refresh` holds it across an await.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    net::{TcpListener, TcpStream},
    sync::Mutex,
};

const REFRESH_TIME: Duration = Duration::from_millis(40);

/// The request's first line, or `None` if the client has closed the connection.
async fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<Option<String>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Ok(None);
        }
    }
    Ok(head.lines().next().map(String::from))
}

async fn look_up_price(request: &str, price: &Mutex<u64>) -> u64 {
    let mut price = price.lock().await;
    if request.starts_with("GET /refresh ") {
        tokio::time::sleep(REFRESH_TIME).await;
        *price += 1;
    }
    *price
}

async fn serve(stream: TcpStream, price: Arc<Mutex<u64>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(request) = read_request(&mut stream).await? {
        let body = look_up_price(&request, &price).await.to_string();
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes()).await?;
    }
    Ok(())
}

async fn listen(address: &str) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    let price = Arc::new(Mutex::new(0));
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, Arc::clone(&price)));
    }
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_default();
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(listen(&address))
}
