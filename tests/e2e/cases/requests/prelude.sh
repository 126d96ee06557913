# Runs before the script of each test of requests, after `tests/servers/processes.sh`.

# Starts a program in the background, sets $PID, and waits until it creates the file `ready`.
spawn_ready() {
    rm -f ready
    spawn "$@"
    await test -e ready
}

# ask ADDRESS COUNT PATH [FLAGS...] makes so many requests with each of its threads.
ask() {
    address=$1 count=$2 path=$3
    shift 3
    load_client --requests "$count" "$@" http "$address" "$path" >/dev/null
}

# Ends the trace that `attach` began, and prints its report.
finish() {
    kill -TERM "$TRACER"
    collect
}

# Ends one part of a script's output.
next() {
    echo
    echo '=== next ==='
}
