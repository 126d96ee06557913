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
