#!/bin/sh
# Traces two of the test programs under two host names, into tables/HOST/ and HOST.json.
set -eu
on() {
    host=$1; shift
    # `threads` ends with status 7.
    unshare --uts sh -c 'hostname $0; exec "$@"' "$host" datool trace -q -o "$host.data" "$@" >/dev/null || [ $? = 7 ]
    datool report "$host.data" --format parquet -o "tables/$host"
    datool report "$host.data" -o "$host.json"
}
on alpha -u round_trip,descend,nap,check --syscalls --waits=100us --sample 5000 --arg descend=arg0:int -- threads
touch go
on beta -u serve,cache_get --arg serve=arg0:str --waits -- service 100
