//! The right answer for each case in `tests/servers/cases.sh`.

use super::expected::{
    Description,
    Detail::{At, Doing, DoingAt, EndsIn, For, In, Kind, On, Via},
    Server,
};

/// The cases of the ordinary tests.
pub(super) const QUICK: [&str; 5] = [
    "nginx_slow_upstream",
    "nginx_gunicorn_row_lock",
    "gunicorn_queue",
    "tokio_mutex",
    "healthy_go",
];

const QUEUE: Description = &[Kind("queue")];
const SLEEP: Description = &[Kind("sleep")];
const COLLECTOR: Description = &[Kind("garbage_collection")];
const SLOW_CLIENT: Description = &[Kind("network"), On("client")];
const UPSTREAM_SLEEPS: Description = &[Kind("reply"), Via(&[":8081"]), EndsIn("sleep")];
const UPSTREAM_QUEUE: Description = &[Kind("reply"), EndsIn("queue")];

/// Ruby sleeps by waiting, with a time limit, for something that never comes.
const RUBY_TIMES_OUT: Description = &[Kind("timeout")];
const UPSTREAM_RUBY_TIMES_OUT: Description = &[Kind("reply"), Via(&[":8081"]), EndsIn("timeout")];

pub(super) const SERVERS: &[Server] = &[
    Server { name: "nginx_slow_upstream", planted: &[UPSTREAM_SLEEPS], effects: &[] },
    Server {
        name: "nginx_gunicorn_row_lock",
        planted: &[&[Kind("reply"), Via(&[":8081", ":5432"]), EndsIn("lock"), In("procsleep")]],
        effects: &[UPSTREAM_QUEUE],
    },
    Server {
        name: "nginx_tls",
        planted: &[UPSTREAM_SLEEPS, UPSTREAM_RUBY_TIMES_OUT],
        effects: &[],
    },
    Server { name: "nginx_tls_one_shot", planted: &[UPSTREAM_SLEEPS], effects: &[] },
    Server { name: "nginx_slow_reader", planted: &[SLOW_CLIENT], effects: &[] },
    Server { name: "nginx_slow_sender", planted: &[SLOW_CLIENT], effects: &[] },
    Server {
        name: "nginx_php_slow_script",
        planted: &[&[Kind("reply"), Via(&["php.socket"]), EndsIn("code")]],
        effects: &[],
    },
    Server {
        name: "nginx_upstream_nagle",
        planted: &[&[Kind("network"), Via(&[":8081"]), On("acknowledge")]],
        effects: &[],
    },
    Server {
        name: "nginx_upstream_timeout",
        planted: &[&[Kind("reply"), Via(&[":8081"])]],
        effects: &[],
    },
    Server { name: "haproxy_slow_upstream", planted: &[UPSTREAM_SLEEPS], effects: &[] },
    Server {
        name: "gunicorn_queue",
        planted: &[&[Kind("queue"), Doing("wait"), DoingAt("time.sleep")]],
        effects: &[SLEEP, QUEUE],
    },
    Server {
        name: "gunicorn_slow_function",
        planted: &[&[Kind("code"), In("checksum"), At("total * 31")]],
        effects: &[],
    },
    Server {
        name: "gunicorn_collector",
        planted: &[COLLECTOR, &[Kind("queue"), Doing("garbage collection")]],
        effects: &[QUEUE],
    },
    Server {
        name: "gunicorn_gil",
        planted: &[&[Kind("lock"), On("GIL"), Doing("report"), DoingAt("number * number")]],
        effects: &[&[Kind("code")], &[Kind("lock"), On("GIL")], QUEUE],
    },
    Server {
        name: "gunicorn_new_connections",
        planted: &[&[Kind("reply"), Via(&[":5432"]), In("pg_sleep")]],
        effects: &[&[Kind("reply"), Via(&[":5432"])]],
    },
    Server {
        name: "python_nagle",
        planted: &[&[Kind("network"), On("acknowledge")]],
        effects: &[],
    },
    Server {
        name: "aiohttp_blocked_loop",
        planted: &[&[Kind("queue"), Doing("block"), DoingAt("time.sleep")]],
        effects: &[SLEEP, QUEUE],
    },
    Server { name: "gunicorn_helper_thread", planted: &[UPSTREAM_SLEEPS], effects: &[] },
    Server { name: "puma_sleep", planted: &[SLEEP, RUBY_TIMES_OUT], effects: &[] },
    Server { name: "tokio_mutex", planted: &[&[Kind("task")]], effects: &[SLEEP] },
    Server {
        name: "java_lock",
        planted: &[&[
            Kind("lock"),
            In("shop.lookup"),
            Doing("shop.reindex"),
            DoingAt("Arrays.sort"),
        ]],
        effects: &[&[Kind("code")], QUEUE],
    },
    Server {
        name: "java_slow_method",
        planted: &[&[Kind("code"), In("shop.export"), At("20_000_000")]],
        effects: &[],
    },
    Server {
        name: "java_reentrant_lock",
        planted: &[&[Kind("lock"), At("STOCK.lock"), Doing("shop.restock"), DoingAt("parkNanos")]],
        effects: &[SLEEP, &[Kind("timeout"), In("shop.restock")], QUEUE],
    },
    Server {
        name: "java_thread_dumps",
        planted: &[&[Kind("stopped"), Doing("vm_threaddump")]],
        effects: &[QUEUE],
    },
    Server { name: "java_collector", planted: &[COLLECTOR], effects: &[QUEUE] },
    Server { name: "go_collector", planted: &[COLLECTOR], effects: &[QUEUE] },
    Server {
        name: "go_slow_upstream",
        planted: &[UPSTREAM_SLEEPS, UPSTREAM_RUBY_TIMES_OUT],
        effects: &[],
    },
    Server {
        name: "node_blocked_loop",
        planted: &[&[Kind("queue"), DoingAt("JSON.parse")], &[Kind("code"), At("JSON.parse")]],
        effects: &[QUEUE],
    },
    Server {
        name: "node_slow_function",
        planted: &[&[Kind("queue"), Doing("checksum"), DoingAt("total * 31")]],
        effects: &[&[Kind("code"), In("checksum")], QUEUE],
    },
    Server {
        name: "node_collector",
        planted: &[COLLECTOR, &[Kind("queue"), Doing("collectgarbage")]],
        effects: &[QUEUE],
    },
    Server {
        name: "node_child",
        planted: &[&[Kind("reply"), For("sleep")]],
        effects: &[&[Kind("task")], QUEUE],
    },
    Server { name: "node_timer", planted: &[SLEEP], effects: &[] },
    Server {
        name: "node_thread_pool",
        planted: &[&[Kind("task")], &[Kind("code"), In("pbkdf2")]],
        effects: &[],
    },
    Server {
        name: "postgresql_row_lock",
        planted: &[&[Kind("lock"), In("procsleep"), For("postgres")]],
        // The holder's `pg_sleep` is a wait with a time limit.
        effects: &[SLEEP, &[Kind("timeout"), In("pg_sleep")]],
    },
    Server {
        name: "redis_slow_command",
        planted: &[&[Kind("queue"), Doing("keyscommand")], &[Kind("code"), In("keyscommand")]],
        effects: &[QUEUE],
    },
    Server { name: "redis_stopped", planted: &[&[Kind("stopped")]], effects: &[QUEUE] },
    Server {
        name: "memcached_neighbour",
        planted: &[&[Kind("neighbour"), For("python3")]],
        effects: &[QUEUE],
    },
    Server { name: "healthy_gunicorn", planted: &[], effects: &[] },
    Server { name: "healthy_go", planted: &[], effects: &[] },
    Server { name: "healthy_java", planted: &[], effects: &[] },
    Server { name: "healthy_postgresql", planted: &[], effects: &[] },
    Server { name: "healthy_node", planted: &[], effects: &[] },
];
