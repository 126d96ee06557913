# Starts nginx in front of gunicorn and PostgreSQL, and asks `datool why` about nginx:
#
#     unshare --net sh demo.sh DIRECTORY
#
# It runs as root. DIRECTORY is an absolute path. It holds `datool` and `load_client`, and gets the recording.
RESULTS=$1
SERVERS=$(cd "$(dirname "$0")/../tests/servers" && pwd)
PATH=$RESULTS:/usr/sbin:/usr/bin:/sbin:/bin

# PostgreSQL runs as nobody, who may not be allowed into the repository.
SCRATCH=$(mktemp -d) && cd "$SCRATCH" || exit 1
. "$SERVERS/../e2e/harness/prelude.sh"
. "$SERVERS/processes.sh"
. "$SERVERS/servers.sh"
. "$SERVERS/cases.sh"
trap 'stop_all; rm -rf "$SCRATCH"' EXIT
trap 'exit 1' HUP

echo 'Starting nginx, gunicorn and PostgreSQL, with clients and a batch job that keeps locking a row.'
ip link set lo up
nginx_gunicorn_row_lock
# The client's threads open their connections meanwhile.
sleep 0.5

printf '\n$ datool why -p %s --labels\n' "$SERVER"
cd "$RESULTS"
datool why -p "$SERVER" --labels
printf '\nThe servers end now. For the slowest requests, step by step:\n  %s report %s --slowest 3\n' \
    "$RESULTS/datool" "$RESULTS/datool.data"
