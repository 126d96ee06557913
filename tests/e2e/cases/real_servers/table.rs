//! The right answer for each case in `tests/servers/cases.sh`.

use super::expected::{
    Description,
    Detail::{Doing, EndsIn, For, In, Kind, On, Via},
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
const QUEUE_BEHIND_SLEEP: Description = &[Kind("queue"), Doing("sleep")];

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
    Server { name: "gunicorn_queue", planted: &[QUEUE_BEHIND_SLEEP], effects: &[SLEEP, QUEUE] },
    Server {
        name: "gunicorn_gil",
        planted: &[&[Kind("lock")]],
        effects: &[&[Kind("code")], QUEUE],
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
        planted: &[QUEUE_BEHIND_SLEEP],
        effects: &[SLEEP, QUEUE],
    },
    Server { name: "gunicorn_helper_thread", planted: &[UPSTREAM_SLEEPS], effects: &[] },
    Server { name: "puma_sleep", planted: &[SLEEP, RUBY_TIMES_OUT], effects: &[] },
    Server { name: "tokio_mutex", planted: &[&[Kind("task")]], effects: &[SLEEP] },
    Server { name: "java_lock", planted: &[&[Kind("lock")]], effects: &[&[Kind("code")], QUEUE] },
    Server { name: "java_collector", planted: &[COLLECTOR], effects: &[QUEUE] },
    Server { name: "go_collector", planted: &[COLLECTOR], effects: &[QUEUE] },
    Server {
        name: "go_slow_upstream",
        planted: &[UPSTREAM_SLEEPS, UPSTREAM_RUBY_TIMES_OUT],
        effects: &[],
    },
    Server {
        name: "node_blocked_loop",
        planted: &[&[Kind("queue"), Doing("json")], &[Kind("code"), In("json")]],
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
