//! The stacks and the requests of Debian's own servers, which are stripped and mostly have no frame pointers.

use crate::harness::*;

cases! {
    a_row_lock_in_postgresql_has_its_holder: HOST,
    the_slowest_queries_of_postgresql_have_their_sql: HOST,
    postgresql_is_timed_with_both_of_its_protocols: HOST,
    the_query_cache_of_mariadb_is_named: HOST,
    the_stacks_of_redis_postgresql_and_python_are_whole: HOST,
}

/// Each server listens only on a socket in the test's folder, and its pid is `$SERVER`.
pub(super) const REDIS: &str =
    "redis-server --port 0 --unixsocket socket --save '' --enable-debug-command local >/dev/null & SERVER=$!
     await test -S socket";

pub(super) const MARIADB: &str =
    "mkdir data; mariadbd --no-defaults --user=root --datadir=$PWD/data --socket=$PWD/socket --skip-networking \
         --skip-grant-tables --skip-innodb --default-storage-engine=Aria --query-cache-type=1 \
         --query-cache-size=64M 2>server.log & SERVER=$!
     client='--no-defaults --socket=socket'; await mariadb $client -e 'create database mysqlslap' 2>/dev/null
     mariadb $client mysqlslap -e 'create table t (n int); insert into t values (1)'";

/// `location` has the directives for every URL.
pub(super) fn nginx(location: &str) -> String {
    format!(
        r#"paths=$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${{kind}}_temp_path $PWD;"; done)
        echo "daemon off; user root; pid pid; worker_processes 2; events {{}} http {{ $paths access_log off;
            server {{ listen unix:$PWD/socket; location / {{ {location} }} }} }}" >config
        nginx -p $PWD -e errors -c config & SERVER=$!
        has_workers() {{ [ $(wc -w </proc/$SERVER/task/$SERVER/children) = 2 ]; }}; await has_workers"#
    )
}

/// `session` runs its input, and leaves its pid in a file.
pub(super) const POSTGRESQL: &str = r#"
    PATH=/usr/lib/postgresql/15/bin:$PATH; export PGHOST=$PWD PGUSER=nobody PGDATABASE=postgres
    as_nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"
    $as_nobody initdb --no-sync data >/dev/null
    $as_nobody postgres -D data -k $PWD -c listen_addresses= -c jit=off -F 2>server.log & SERVER=$!
    trap 'kill -QUIT $SERVER; wait $SERVER || true' EXIT
    await pg_isready -q
    session() { { echo "select pg_backend_pid() \g $1"; cat; } | psql -qAt >/dev/null; }
    "#;

fn a_row_lock_in_postgresql_has_its_holder(machine: &Machine) {
    let output = machine.stdout(&format!(
        "{POSTGRESQL}
         psql -qc 'create table t (n int); insert into t values (1)'
         {{ echo 'begin; update t set n = 2; select 1 \\g held'; await test -e go; sleep 0.5; echo 'commit;'; }} | session holder &
         {{ await test -e go; echo 'update t set n = 3;'; }} | session waiter &
         await test -s held; await test -s waiter
         attach -p $(cat waiter) --waits; touch go; cat holder; collect"
    ));
    let (holder, json) = output.split_once('\n').unwrap();
    let stacks = Report::parse(json).stacks;
    let wait = stacks.wait("sleep", "ProcSleep");
    assert!(wait.stack.has("XactLockTableWait") && !wait.idle && !wait.cut_short, "{wait:#?}");
    assert!(
        wait.waker().pid.to_string() == holder && wait.waker().stack.has("ProcLockWakeup"),
        "{wait:#?}"
    );
    assert!(stacks.wait("sleep", "secure_read").idle);
}

fn the_slowest_queries_of_postgresql_have_their_sql(machine: &Machine) {
    let output = machine.stdout(&format!(
        "{POSTGRESQL}
         {{ await test -e go; yes 'select 1;' | head -n 20; echo 'select pg_sleep(0.2);'; }} | session backend & CLIENT=$!
         await test -s backend
         FORMAT=text attach -p $SERVER --tree --usdt postgresql:query --arg postgresql:query=arg0:str
         touch go; wait $CLIENT; kill -INT $TRACER; collect"
    ));
    let (_, slowest) = output.split_once("Slowest calls").unwrap();
    assert!(slowest.lines().nth(3).unwrap().ends_with("\"select pg_sleep(0.2);\""), "{output}");
    let (_, groups) = slowest.split_once("P99").unwrap();
    let has_row = |calls, sql| {
        groups.lines().any(|it| it.trim_start().starts_with(calls) && it.ends_with(sql))
    };
    assert!(has_row("20 ", "\"select 1;\"") && has_row("1 ", "(0.2);\""), "{output}");
}

/// Drivers prepare their statements, and psql does not.
fn postgresql_is_timed_with_both_of_its_protocols(machine: &Machine) {
    for (protocol, parses) in [("simple", 50), ("prepared", 1)] {
        let report = machine.report(&format!(
            "{POSTGRESQL}
             printf '%s\\n' '\\shell sh wait.sh' 'select 7' >script
             echo 'touch connected; until test -e go; do sleep 0.05; done' >wait.sh
             pgbench -n -M {protocol} -f script -t 50 >/dev/null & CLIENT=$!; await test -e connected
             attach -p $SERVER --tree --usdt postgresql:query__execute,postgresql:query__parse --arg 'PortalRun=arg0[7]:str'
             touch go; wait $CLIENT; kill -INT $TRACER; collect
             datool report --by 'arg0[7]' | grep -q '^ *50 .*select 7'"
        ));
        assert_eq!(report.function("postgresql:query__execute").calls, 50, "{protocol}");
        let parsed = report.functions.iter().find(|it| it.name == "postgresql:query__parse");
        assert!(parsed.unwrap().calls <= parses, "{protocol}");
    }
}

fn the_query_cache_of_mariadb_is_named(machine: &Machine) {
    let report = machine.report(&format!(
        "{MARIADB}
         attach -p $SERVER --waits
         mariadb-slap $client --concurrency=32 --number-of-queries=60000 --query='select n from t' >/dev/null
         kill -INT $TRACER; collect"
    ));
    let wait = report.stacks.wait("sleep", "Query_cache::try_lock");
    assert!(wait.on.starts_with("futex") && !wait.idle && !wait.cut_short, "{wait:#?}");
}

fn the_stacks_of_redis_postgresql_and_python_are_whole(machine: &Machine) {
    let redis = format!(
        "{REDIS}; attach -p $SERVER --sample 2000
         redis-benchmark -s socket -q -n 30000 -t set,get,lpush,lrange_100 >/dev/null
         kill -INT $TRACER; collect"
    );
    let postgresql = format!(
        "{POSTGRESQL}
         query='select count(distinct md5(a::text)) from generate_series(1, 200000) a join generate_series(1, 200000) b on a = b;'
         {{ await test -e go; echo \"$query\"; }} | session backend &
         await test -s backend; attach -p $(cat backend) --sample 2000; touch go; collect"
    );
    let python = "datool trace --sample 2000 --format json -- /usr/bin/python3.11 -c '
import ast, asyncio, decimal, json, re, time, zlib
for _ in range(10):
    tree = ast.dump(ast.parse(open(ast.__file__).read()))
    zlib.compress(json.dumps(sorted(re.findall(\"[a-z]+\", tree), key=lambda _: time.time())).encode())'";
    for script in [&redis, &postgresql, python] {
        let stacks = machine.report(script).stacks;
        let cut: Vec<_> =
            stacks.sampled_stacks.iter().filter(|it| it.cut_short != Some(false)).collect();
        assert!(stacks.share(|it| it.cut_short == Some(false)) >= 0.99, "{script}: {cut:#?}");
    }
}
