# Starts each kind of server. A function returns once its server answers, and sets $SERVER to the pid. So the
# server that a case starts last is the one that datool is asked about.
#
# The ports are fixed, since each run has a network namespace of its own.

APPS=$SERVERS/apps
export PYTHONDONTWRITEBYTECODE=1

answers() {
    load_client --requests 1 "$@" >/dev/null 2>&1
}

# serve PROTOCOL ADDRESS REQUEST COMMAND...
serve() {
    protocol=$1 address=$2 request=$3
    shift 3
    spawn "$@"
    SERVER=$PID
    await answers "$protocol" "$address" "$request"
}

# Lets a runtime start its workers and compile its hot code: warm_up PORT REQUESTS PATH
warm_up() {
    load_client --threads 4 --requests $(($2 / 4)) http "127.0.0.1:$1" "$3" >/dev/null
}

# start_nginx SERVER_DIRECTIVES [HTTP_DIRECTIVES]
start_nginx() {
    cat >nginx.conf <<END
daemon off; user root; pid nginx.pid; worker_processes 2;
events {}
http {
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $PWD/$kind;"; done)
    access_log off;
    ${2:-}
    server { $1 }
}
END
    spawn nginx -p "$PWD" -e stderr -c nginx.conf
    SERVER=$PID
    await has_processes "$SERVER" 3
}

has_processes() {
    [ "$(family "$1" | wc -l)" -ge "$2" ]
}

# Passes all requests to port 8081, over connections that it keeps: start_nginx_proxy LISTEN_DIRECTIVES
start_nginx_proxy() {
    start_nginx "$1 location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ''; }" \
        'upstream app { server 127.0.0.1:8081; keepalive 16; }'
}

# Listens on port 8443: start_nginx_tls_proxy TLS_VERSION
start_nginx_tls_proxy() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop \
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem 2>>log
    start_nginx_proxy "listen 127.0.0.1:8443 ssl; ssl_protocols $1;
        ssl_certificate certificate.pem; ssl_certificate_key key.pem;"
}

# Listens on port 8080, and passes all requests to port 8081.
start_haproxy() {
    cat >haproxy.conf <<END
global
    maxconn 200
defaults
    mode http
    timeout connect 5s
    timeout client 30s
    timeout server 30s
listen shop
    bind 127.0.0.1:8080
    server app 127.0.0.1:8081
END
    serve http 127.0.0.1:8080 / haproxy -db -f haproxy.conf
}

# Listens on the Unix socket `php.socket`.
start_php_fpm() {
    cat >php-fpm.conf <<END
[global]
error_log = $PWD/log
[shop]
listen = $PWD/php.socket
pm = static
pm.max_children = 6
END
    spawn php-fpm8.2 --nodaemonize --allow-to-run-as-root --fpm-config php-fpm.conf
    SERVER=$PID
    await test -S php.socket
}

# start_gunicorn PORT FLAGS...
start_gunicorn() {
    port=$1
    shift
    serve http "127.0.0.1:$port" / gunicorn --bind "127.0.0.1:$port" --preload --pythonpath "$APPS" "$@" flask_shop:app
    warm_up "$port" 100 /
}

# Each of the next five takes a port.

start_plain_python() {
    serve http "127.0.0.1:$1" / python3 "$APPS/plain_shop.py" "$1"
}

start_aiohttp() {
    serve http "127.0.0.1:$1" / python3 "$APPS/aiohttp_shop.py" "$1"
}

start_node() {
    serve http "127.0.0.1:$1" / node "$APPS/shop.js" "$1"
    warm_up "$1" 4000 /
}

start_puma() {
    serve http "127.0.0.1:$1" / puma --bind "tcp://127.0.0.1:$1" --environment production --threads 16:16 "$APPS/shop.ru"
}

# Any further arguments are flags of the JVM.
start_java() {
    port=$1
    shift
    javac -d . "$APPS/Shop.java"
    serve http "127.0.0.1:$port" / java -XX:-UsePerfData "$@" -cp . Shop "$port"
    warm_up "$port" 20000 /
}

# start_go ADDRESS [UPSTREAM_URL]
start_go() {
    serve http "$1" / go_shop "$@"
}

# Listens on port 6379, and has 300,000 keys.
start_redis() {
    serve redis 127.0.0.1:6379 PING redis-server --bind 127.0.0.1 --save '' --enable-debug-command local
    answers redis 127.0.0.1:6379 'DEBUG POPULATE 300000'
}

# Listens on port 5432, and has one account.
start_postgresql() {
    export PGHOST=127.0.0.1 PGUSER=nobody PGDATABASE=postgres
    programs=/usr/lib/postgresql/15/bin
    as_nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'
    $as_nobody $programs/initdb --no-sync data >>log 2>&1
    serve postgresql 127.0.0.1:5432 'select 1' $as_nobody $programs/postgres -D data -k '' -h 127.0.0.1 -F
    answers postgresql 127.0.0.1:5432 \
        'create table accounts (id int primary key, balance int); insert into accounts values (1, 0)'
}
