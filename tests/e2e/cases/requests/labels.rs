//! `--labels`, and what a recording holds without it.

use super::{parse, run};
use crate::{cases::page, harness::*};

cases! {
    labels_name_the_path_the_command_and_the_query: HOST,
    hostile_labels_stay_text: HOST,
    no_payload_is_recorded_unless_asked_for: HOST,
}

fn labels_name_the_path_the_command_and_the_query(machine: &Machine) {
    let [http, redis, postgresql] = run(
        machine,
        r#"by_label() { finish >/dev/null; datool report --by label --format json; }
        spawn_ready known_server loop 127.0.0.1:8000; attach -p $PID --requests --labels
        client_steps open 127.0.0.1:8000 get /users/17/cart get '/users/4/cart?token=secret' get /nap
        by_label; next

        serve redis 127.0.0.1:6379 PING redis-server --bind 127.0.0.1 --save ''
        attach -p $SERVER --requests --labels
        load_client --requests 3 redis 127.0.0.1:6379 'set key secret' >/dev/null
        load_client --requests 5 redis 127.0.0.1:6379 'GET key' >/dev/null
        by_label; next

        start_postgresql; attach -p $SERVER --tree --requests --labels
        psql -q -c 'select * from accounts where id = 1' -c 'select * from accounts where id = 22' \
            -c "select 'secret'" >/dev/null
        by_label"#,
    );
    assert_eq!(groups(&parse(&http)), [("GET /nap", 1), ("GET /users/{id}/cart", 2)]);
    assert_eq!(groups(&parse(&redis)), [("GET", 5), ("SET", 3)]);
    // The turns in which a client logs in have no label.
    let mut postgresql = parse(&postgresql);
    postgresql["groups"].as_array_mut().unwrap().retain(|group| group["value"].is_string());
    assert_eq!(groups(&postgresql), [("select * from accounts where id = ?", 2), ("select ?", 1)]);
}

/// A label ends at a space or a semicolon, so these have none.
const HOSTILE: &str = r#"
    spawn_ready known_server loop 127.0.0.1:8000; attach -p $PID --requests --labels --waits
    client_steps open 127.0.0.1:8000 get "$(printf '/\033[2J\a\302\233m')" \
        get '/</script><img/src=x/id=injected>' get "$(printf '/\377\376"')"
    finish >/dev/null
    datool report --by label --format json >groups.json
    { datool report; datool report --by label; datool report --slowest 3; } >text
    datool report -o report.html
    iconv -f UTF-8 -t UTF-8 groups.json text report.html >/dev/null
    cat groups.json; next; cat text; next"#;

fn hostile_labels_stay_text(machine: &Machine) {
    let [json, text, seen] = run(machine, &format!("{HOSTILE}\n{}", page::reading("request")));
    let markup = "GET /</script><img/src=x/id=injected>";
    assert_eq!(
        groups(&parse(&json)),
        [("GET /\x1b[2J\x07\u{9b}m", 1), (markup, 1), ("GET /\u{fffd}\u{fffd}\"", 1)]
    );
    assert!(text.contains(markup) && text.contains("[2J"), "{text}");
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
    let seen = parse(&seen);
    assert!(seen["injected"] == 0 && seen["text"].as_str().unwrap().contains(markup), "{seen:#}");
}

fn no_payload_is_recorded_unless_asked_for(machine: &Machine) {
    let [plain, labelled] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:8000
         record() {
             attach -p $PID --requests --waits --sample 499 $*
             ask 127.0.0.1:8000 20 '/private-path?private-token'; ask 127.0.0.1:8000 2 /nap; finish >/dev/null
             python3 $TOOLS/chunks.py datool.data | zstd -dc | strings
         }
         record; next; record --labels",
    );
    assert!(plain.contains("requests on 127.0.0.1:8000"), "{plain}");
    for payload in ["private-", "GET /", "HTTP/1.1"] {
        assert!(!plain.contains(payload), "{payload}: {plain}");
    }
    // A label is kept in pieces, which can split a longer word.
    assert!(labelled.contains("GET /") && !labelled.contains("token"), "{labelled}");
}
