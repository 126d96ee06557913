#!/bin/busybox sh
# A guest's first process, or a service under its systemd. It runs each script that arrives on the console, one at a time.
# It starts few programs, since each takes 12 ms here.
if [ $$ = 1 ]; then
    /bin/busybox --install -s /bin
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t devtmpfs devtmpfs /dev
    [ ! -e /boot_systemd.sh ] || exec sh /boot_systemd.sh
    ip link set lo up
    export PATH=/programs:/bin
fi
export P=/programs
while grep -q tsc-early /sys/devices/system/clocksource/clocksource0/available_clocksource; do sleep 0.1; done
stty raw -echo
mkfifo -m 666 /silent
echo 'MOST_TRIES=900; pause() { read -r -t 0.1 nothing <>/silent || true; }' >>/prelude.sh
pack() { printf ' '; if [ -s "$1" ]; then gzip -1 <"$1" | base64 -w 0; else printf -; fi; }

echo "@@ ready"
while read -r job; do
    { echo '. /prelude.sh'; echo "$job" | base64 -d; } >/tmp/job
    (cd "$(mktemp -d)" && exec sh /tmp/job) </dev/null >/tmp/out 2>/tmp/err
    status=$?
    # Bit 7 is an oops, and bit 9 a warning.
    if [ $(($(cat /proc/sys/kernel/tainted) & 640)) != 0 ]; then
        status=99
        dmesg | tail -n 80 >>/tmp/err
    fi
    printf '@@ %s' $status; pack /tmp/out; pack /tmp/err; echo
done
