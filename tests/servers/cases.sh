# The cases: each function starts some servers and a client. `e2e/cases/real_servers/table.rs` has their answers.
#
# Well over 1% of a case's requests are slow, so that its p99 lies among them.

# 3% of some 450 requests a second are the rare one. This is for requests that are slow on their own.
SOME_ARE_SLOW='--threads 8 --think-ms 16 --rare-percent 3'

# 0.6% of some 700 requests a second are the rare one. This is for requests that hold up the others.
FEW_HOLD_UP_MANY='--threads 16 --think-ms 20 --rare-percent 0.6'

# Some 700 requests a second, all alike.
ALL_ALIKE='--threads 16 --think-ms 20'

# Some 250 requests a second, all alike.
LIGHT='--threads 6 --think-ms 22'

PAYMENT='update accounts set balance = balance + 1 where id = 1'
LONG_TRANSACTION="begin; $PAYMENT; select pg_sleep(0.04); commit"

# A client that waits for a CPU would measure that wait too, which no client on another host has.
load() {
    spawn_client chrt --fifo 1 load_client "$@"
}

load_with_tls() {
    spawn_client python3 "$SERVERS/tls_client.py" "$@" certificate.pem 127.0.0.1:8443 / /wait
}

nginx_slow_upstream() {
    start_gunicorn 8081 --threads 8
    start_nginx_proxy 'listen 127.0.0.1:8080;'
    load $SOME_ARE_SLOW http 127.0.0.1:8080 / /wait
}

# A batch job keeps locking the row that payments update.
nginx_gunicorn_row_lock() {
    start_postgresql
    start_gunicorn 8081 --workers 4
    warm_up 8081 100 /balance
    start_nginx_proxy 'listen 127.0.0.1:8080;'
    spawn load_client --think-ms 80 postgresql 127.0.0.1:5432 "$LONG_TRANSACTION"
    load --threads 6 --think-ms 18 --rare-percent 12 http 127.0.0.1:8080 /balance /pay
}

nginx_tls() {
    start_puma 8081
    start_nginx_tls_proxy TLSv1.3
    load_with_tls $SOME_ARE_SLOW
}

# TLS 1.2 resumes a session without a key exchange, which would take a whole CPU at this rate.
nginx_tls_one_shot() {
    start_gunicorn 8081 --threads 8
    start_nginx_tls_proxy TLSv1.2
    load_with_tls --threads 4 --think-ms 20 --rare-percent 4 --one-shot
}

# With small buffers at both ends, nginx writes its last byte shortly before the client reads it.
nginx_slow_reader() {
    head -c 2048 /dev/zero >page
    head -c 8M /dev/zero >video
    start_nginx "listen 127.0.0.1:8080 sndbuf=64k; root $PWD; sendfile on;"
    load $SOME_ARE_SLOW --read-pause-us 300 http 127.0.0.1:8080 /page /video
}

nginx_slow_sender() {
    start_nginx 'listen [::1]:8080; return 200 ok;'
    load $SOME_ARE_SLOW --send-pause-us 40000 http '[::1]:8080' /
}

nginx_php_slow_script() {
    start_php_fpm
    start_nginx "listen 127.0.0.1:8080; location / { include /etc/nginx/fastcgi_params;
        fastcgi_param SCRIPT_FILENAME $APPS/shop.php; fastcgi_pass unix:$PWD/php.socket; }"
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 / /login
}

nginx_upstream_nagle() {
    start_plain_python 8081
    start_nginx_proxy 'listen 127.0.0.1:8080;'
    load $LIGHT --rare-percent 4 http 127.0.0.1:8080 / /parts
}

# nginx gives up before its upstream answers, and sends a page of its own.
nginx_upstream_timeout() {
    start_node 8081
    start_nginx_proxy 'listen 127.0.0.1:8080; proxy_read_timeout 40ms;
        error_page 504 =200 /sorry; location /sorry { return 200 sorry; }'
    load $SOME_ARE_SLOW http 127.0.0.1:8080 / /hang
}

haproxy_slow_upstream() {
    start_node 8081
    start_haproxy
    load $SOME_ARE_SLOW http 127.0.0.1:8080 / /wait
}

# The one worker closes each connection, so the others wait in the accept queue.
gunicorn_queue() {
    start_gunicorn 8080 --workers 1
    load --threads 12 --think-ms 25 --rare-percent 0.8 http 127.0.0.1:8080 / /wait
}

gunicorn_gil() {
    start_gunicorn 8080 --threads 8
    load --threads 8 --think-ms 25 --rare-percent 0.8 http 127.0.0.1:8080 / /report
}

gunicorn_slow_function() {
    start_gunicorn 8080 --workers 6
    load $LIGHT --rare-percent 2 http 127.0.0.1:8080 / /export
}

gunicorn_collector() {
    start_gunicorn 8080 --workers 1
    warm_up 8080 200 /session
    load $LIGHT http 127.0.0.1:8080 /session
}

gunicorn_new_connections() {
    start_postgresql
    start_gunicorn 8080 --workers 4
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 / /audit
}

gunicorn_helper_thread() {
    start_node 8081
    start_gunicorn 8080 --threads 8
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 / /stock
}

python_nagle() {
    start_plain_python 8080
    load $LIGHT --rare-percent 4 http 127.0.0.1:8080 / /parts
}

aiohttp_blocked_loop() {
    start_aiohttp 8080
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 / /block
}

puma_sleep() {
    start_puma 8080
    load $SOME_ARE_SLOW --one-shot http 127.0.0.1:8080 / /wait
}

tokio_mutex() {
    serve http 127.0.0.1:8080 / "$(dirname "$TOKIO_SERVER")/tokio_shop" 127.0.0.1:8080
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 / /refresh
}

java_lock() {
    start_java 8080
    warm_up 8080 20 /reindex
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 / /reindex
}

java_slow_method() {
    start_java 8080
    warm_up 8080 20 /export
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 /stock /export
}

java_reentrant_lock() {
    start_java 8080
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 /stock /restock
}

java_thread_dumps() {
    start_java 8080 -Ddumps=true
    load $ALL_ALIKE http 127.0.0.1:8080 /stock
}

java_collector() {
    start_java 8080 -Xms256m -Xmx256m -Xmn32m
    warm_up 8080 2000 /session
    load $ALL_ALIKE http 127.0.0.1:8080 /session
}

# It may use one CPU, as in a small container, so requests take turns with the collector.
go_collector() {
    export GOMAXPROCS=1
    start_go 127.0.0.1:8080
    warm_up 8080 2000 /session
    load $ALL_ALIKE http 127.0.0.1:8080 /session
}

go_slow_upstream() {
    start_puma 8081
    start_go '[::1]:8080' http://127.0.0.1:8081
    load $SOME_ARE_SLOW http '[::1]:8080' / /wait
}

node_blocked_loop() {
    start_node 8080
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 / /import
}

node_slow_function() {
    start_node 8080
    load $FEW_HOLD_UP_MANY http 127.0.0.1:8080 / /export
}

node_collector() {
    start_node 8080
    warm_up 8080 1000 /session
    load $ALL_ALIKE http 127.0.0.1:8080 /session
}

node_timer() {
    start_node 8080
    load $SOME_ARE_SLOW http 127.0.0.1:8080 / /wait
}

node_child() {
    start_node 8080
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 / /convert
}

node_thread_pool() {
    start_node 8080
    load $LIGHT --rare-percent 3 http 127.0.0.1:8080 / /login
}

postgresql_row_lock() {
    start_postgresql
    load $FEW_HOLD_UP_MANY postgresql 127.0.0.1:5432 "$PAYMENT" "$LONG_TRANSACTION"
}

redis_slow_command() {
    start_redis
    load $FEW_HOLD_UP_MANY redis 127.0.0.1:6379 'GET key:1' 'KEYS session:*'
}

keep_stopping() {
    while sleep 0.2 && kill -STOP "$1"; do
        sleep 0.03
        kill -CONT "$1"
    done
}

redis_stopped() {
    start_redis
    spawn keep_stopping "$SERVER"
    load $ALL_ALIKE redis 127.0.0.1:6379 'GET key:1'
}

# A job of higher priority shares the server's CPU. The client has another, so that it is not delayed itself.
memcached_neighbour() {
    cpus=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
    first_cpu=${cpus%%[-,]*} last_cpu=${cpus##*[-,]}
    serve memcached ./socket version taskset -c "$last_cpu" memcached --user root --unix-socket "$PWD/socket"
    answers memcached ./socket "$(printf 'set price 0 0 2\r\n42')"
    spawn taskset -c "$last_cpu" chrt --fifo 1 python3 "$APPS/batch_job.py"
    spawn_client taskset -c "$first_cpu" load_client $ALL_ALIKE memcached ./socket 'get price'
}

healthy_gunicorn() {
    start_gunicorn 8080 --workers 4
    load $LIGHT http 127.0.0.1:8080 /varied
}

healthy_go() {
    start_go 127.0.0.1:8080
    load $ALL_ALIKE http 127.0.0.1:8080 /varied
}

healthy_java() {
    start_java 8080
    warm_up 8080 2000 /varied
    load $LIGHT http 127.0.0.1:8080 /varied
}

healthy_postgresql() {
    start_postgresql
    load $ALL_ALIKE postgresql 127.0.0.1:5432 'select * from accounts'
}

healthy_node() {
    start_node 8080
    warm_up 8080 1000 /varied
    load $LIGHT http 127.0.0.1:8080 /varied
}
