# Starts a case, asks `datool why` about its server, and prints JSON with all that is needed to judge the answer:
#
#     unshare --net sh ask.sh CASE [DIRECTORY]
#
# It runs as root in an empty directory, with $SERVERS naming this one. DIRECTORY gets a copy of the recording,
# the answer and the logs.
. "$SERVERS/../e2e/harness/prelude.sh"
. "$SERVERS/processes.sh"
. "$SERVERS/servers.sh"
. "$SERVERS/cases.sh"

# Reading smaps takes CPU time from the server, so this is rare.
keep_looking_for_probes() {
    while sleep 2; do
        signs_of_probes >>signs.after
    done
}

now_ms() {
    date +%s%3N
}

ip link set lo up
"$1"
# The client's threads open their connections meanwhile.
sleep 0.5

signs_of_probes >signs.before
spawn keep_looking_for_probes
start_ms=$(now_ms)
datool why -p "$SERVER" --format json >report.json 2>datool.log || true
wall_ms=$(($(now_ms) - start_ms))
stop "$PID" || true
signs_of_probes >>signs.after
stop "$CLIENT" || { cat log >&2; exit 1; }

if [ $# -gt 1 ]; then
    mkdir -p "$2"
    cp report.json datool.log requests log "$2"
    [ ! -e datool.data ] || cp datool.data "$2"
fi
awk '{ print "{\"start_ns\":" $1 ",\"end_ns\":" $2 "}" }' requests >requests.json
jq --null-input --compact-output --argjson wall_ms "$wall_ms" --rawfile messages datool.log \
    --rawfile report report.json --slurpfile requests requests.json \
    --rawfile before signs.before --rawfile after signs.after \
    '{$wall_ms, $messages, $report, $requests, changed_code: ($after / "\n" - $before / "\n" - [""] | unique)}'
