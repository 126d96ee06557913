# Runs before every test's script, in an empty directory. $P holds the programs, and is in PATH.
set -eu
chmod 777 .

# A guest has its own, for longer and cheaper pauses. It must give up before the harness does.
MOST_TRIES=2400
pause() { sleep 0.025; }

# Waits until the command succeeds.
await() {
    tries=0
    until "$@"; do
        tries=$((tries + 1))
        [ $tries -lt $MOST_TRIES ] || { echo "gave up on: $*" >&2; [ ! -f log ] || cat log >&2; exit 1; }
        pause
    done
}

# Starts a program that waits for the file `go`, and sets $PID.
start() {
    rm -f ready go
    HOLD=1 "$@" >output &
    PID=$!
    await test -e ready
}

# With built-in commands alone: in a guest, starting a program takes 12 ms from the trace.
has_begun() {
    while read -r line; do
        case $line in *'press Ctrl-C'*) return ;; esac
    done <log
    return 1
}

is_tracing() {
    has_begun && return
    kill -0 "$TRACER" 2>/dev/null || has_begun || { cat log >&2; exit 1; }
    return 1
}

# Starts a trace in the background, sets $TRACER, and waits until the probes are live.
attach() {
    : >log
    datool trace --format "${FORMAT:-json}" "$@" >report 2>log &
    TRACER=$!
    await is_tracing
}

# Waits for the trace to end, and prints its report.
collect() {
    wait "$TRACER" || { cat log >&2; exit 1; }
    cat report
}
