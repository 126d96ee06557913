//! Requests that are timed from one function to another.

use crate::harness::*;

cases! {
    requests_are_matched_across_threads: &["host", "5.10", "arm64"],
    a_go_function_whose_stack_grows_starts_one_request: &["host", "arm64"],
    a_span_needs_both_its_functions: HOST,
    the_p99_of_nginx_is_its_clients: HOST => timed,
    the_p99_of_a_tokio_server_is_its_clients: HOST => timed,
}

fn requests_are_matched_across_threads(machine: &Machine) {
    for keys in [
        "accept_request(arg0)..answer_request(arg1)",
        "accept_request(request->id)..answer_request(request->id)",
    ] {
        let text = machine.stdout(&format!(
            "datool trace --span 'web={keys}' --arg 'web=request->url' --format json --report report -- requests >/dev/null
             cat report"
        ));
        let report = Report::parse(&text);
        let span = report.function("web");
        assert!(
            span.kind == "span" && span.calls == 20 && span.latency_ns.unwrap().min >= 20_000_000,
            "{span:?}"
        );
        assert_eq!(
            span.incomplete_reasons,
            [("entry not seen".into(), 1), ("thread exited".into(), 1)].into()
        );
        assert_eq!(groups(&text.parse().unwrap()), [("/rare", 5), ("/usual", 15)]);
    }
}

fn a_go_function_whose_stack_grows_starts_one_request(machine: &Machine) {
    let report =
        machine.trace("--span 'web=main.accept(request)..main.reply(request)'", "arguments-go");
    let span = report.function("web");
    assert!(
        span.calls == 10 && span.incomplete == 0 && span.latency_ns.unwrap().min >= 2_000_000,
        "{span:?}"
    );
}

fn a_span_needs_both_its_functions(machine: &Machine) {
    let script =
        "datool trace --span 'web=accept_request(arg0)..answer_requests(arg1)' -- requests";
    machine.refuses(script, 1, "did you mean `answer_request`");
    let report =
        machine.trace("--span 'web=accept_request(arg0)..answer_request(arg0)'", "requests");
    report.assert_warns("found no partner");
}

/// `start` leaves the pid of a server in `$SERVER`, which listens on `socket`.
fn assert_p99_is_the_clients(machine: &Machine, start: &str, flags: &str) -> Report {
    let output = machine.stdout(&format!(
        "{start}; await test -S socket; attach -p $SERVER {flags}
         python3 $TOOLS/web.py client socket; kill -INT $TRACER; collect"
    ));
    let (clients, json) = output.split_once('\n').unwrap();
    let report = Report::parse(json);
    let span = report.function("request");
    let ratio = span.latency_ns.unwrap().p99 as f64 / clients.parse::<f64>().unwrap();
    assert!(span.calls == 200 && (0.9..1.1).contains(&ratio), "{clients}: {span:?}");
    report
}

fn the_p99_of_nginx_is_its_clients(machine: &Machine) {
    let start = format!(
        "python3 $TOOLS/web.py upstream upstream & await test -S upstream; {}",
        super::servers::nginx("proxy_pass http://unix:$PWD/upstream;")
    );
    let flags =
        "--tree --span 'request=ngx_http_process_request(arg0)..ngx_http_free_request(arg0)'";
    assert_p99_is_the_clients(machine, &start, flags);
}

fn the_p99_of_a_tokio_server_is_its_clients(machine: &Machine) {
    let flags = "-u 'tokio_server::serve::{{closure}}' \
                 --span 'request=tokio_server::parse_request(arg0)..tokio_server::render_response(arg0)'";
    assert_p99_is_the_clients(machine, "$TOKIO_SERVER socket & SERVER=$!", flags)
        .assert_warns("single polls");
}
