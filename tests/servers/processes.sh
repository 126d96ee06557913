# Starts programs in the background, and ends them when the script ends. The harness ends the script's process
# group, but PostgreSQL and PHP-FPM leave it.

# The latest first, so that clients end before their servers.
STARTED=

# Runs a command in the background, and sets $PID.
spawn() {
    "$@" >>log 2>&1 &
    PID=$!
    STARTED="$PID $STARTED"
}

# Runs the client whose log is compared with datool's answer, and sets $CLIENT.
spawn_client() {
    "$@" >requests 2>>log &
    CLIENT=$!
    STARTED="$CLIENT $STARTED"
}

# Ends a process that `spawn` or `spawn_client` started, and returns its status.
stop() {
    STARTED=$(for other in $STARTED; do [ "$other" = "$1" ] || echo "$other"; done)
    kill -TERM "$1" 2>/dev/null || true
    # A stopped process would not act on the first signal.
    kill -CONT "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null
}

stop_all() {
    for started in $STARTED; do
        stop "$started" || true
    done
}

trap stop_all EXIT
trap 'exit 1' INT TERM

# Prints a pid, and those of all its descendants.
family() {
    echo "$1"
    for child in $(cat /proc/"$1"/task/*/children 2>/dev/null); do
        family "$child"
    done
}

# Prints a line for each sign of a probe in the processes of $SERVER. A breakpoint or a jump turns a page of a
# file's code into an anonymous one, and the first hit of a uprobe adds a mapping.
signs_of_probes() {
    for pid in $(family "$SERVER"); do
        awk -v pid="$pid" '
            $1 !~ /:$/ { is_code = $2 ~ /x/ && $6 ~ /^\//; name = $6 }
            $6 == "[uprobes]" { print pid, name }
            $1 == "Anonymous:" && is_code && $2 > 0 { print pid, name, $2, "kB" }
        ' "/proc/$pid/smaps" 2>/dev/null || true
    done
}
