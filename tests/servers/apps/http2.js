// Both sides of HTTP/2 without TLS: http2.js serve|load PORT
// The server creates the file `ready` once it listens, and the client once it has a reply.
'use strict';
const fs = require('fs');
const http2 = require('http2');

const STREAMS = 8;
const PAUSE_MS = 5;

function serve(port) {
  const server = http2.createServer((_, response) => response.end('ok'));
  server.listen(port, '127.0.0.1', () => fs.writeFileSync('ready', ''));
}

function keepAsking(session) {
  const stream = session.request({ ':path': '/' });
  stream.on('end', () => setTimeout(keepAsking, PAUSE_MS, session));
  stream.resume();
}

function load(port) {
  const session = http2.connect(`http://127.0.0.1:${port}`);
  session.request({ ':path': '/' }).on('response', () => fs.writeFileSync('ready', ''));
  for (let index = 0; index < STREAMS; index++) {
    keepAsking(session);
  }
}

const [side, port] = process.argv.slice(2);
({ serve, load })[side](Number(port));
