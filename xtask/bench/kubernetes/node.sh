# Makes a node of the guest that `cluster.sh` has started, and checks its watcher. Lines with `@@` tell that script how
# far this one has come, and those with `==` are its results.
set -eu
cd /bench
mkdir -p /busybox; busybox --install -s /busybox
export PATH=/bench:/usr/sbin:/usr/bin:/sbin:/bin:/busybox
trap '[ $? = 0 ] || { tail -n 25 ./*.log /var/log/pods/*/*/*.log || true; echo "@@ failed"; }' EXIT

# Debian's own does not go by the names that processes give themselves.
pidof() { busybox pidof "$@"; }

await() {
    for _ in $(seq 300); do
        ! "$@" || return 0
        sleep 2
    done
    echo "gave up on: $*"; exit 1
}

modprobe -a virtio_pci virtio_net veth overlay
hostname node-7; printf '127.0.0.1 localhost\n10.0.2.15 node-7\n' >/etc/hosts; : >/etc/resolv.conf
await test -e /sys/class/net/eth0; ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.2.2

mkdir -p /etc/cni/net.d /etc/containerd
echo '{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}' >/etc/cni/net.d/pods.conf
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
END
containerd >containerd.log 2>&1 &

# build NAME FILE CONTEXT
build() {
    buildah --storage-driver vfs build --quiet --isolation chroot -t "$1" -f "$2" "$3"
    buildah --storage-driver vfs push --quiet "$1" "docker-archive:image.tar:localhost/$1"
    ctr --namespace k8s.io images import image.tar; rm image.tar
}
mkdir small; cp /bin/busybox known_server small
printf 'FROM scratch\nCOPY busybox /\nENTRYPOINT ["/busybox", "sleep", "1d"]\n' >pause
printf 'FROM scratch\nCOPY known_server /\nENTRYPOINT ["/known_server"]\n' >server
build datool:0.1.0 Containerfile dist; build pause:1 pause small; build server:1 server small
echo '@@ has images'

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
enableServer: false
makeIPTablesUtilChains: false
END
kubelet --config kubelet.yaml --kubeconfig config >kubelet.log 2>&1 &

addresses() { ls /var/lib/cni/networks/pods 2>/dev/null | grep '^10'; }
fetch() { wget -q -O - "http://$(addresses | head -n 1):9747$1" 2>/dev/null; }
has() { fetch /metrics | grep -q "^datool_$1\$"; }
await has 'target_matched{target="\*"} 1'
echo '@@ is watching'

# Each server is asked only once it listens, so that the client knows how many requests it has made.
are_listening() { [ "$(for pid in $(pidof known_server); do ls /proc/$pid/root/ready; done 2>/dev/null | wc -l)" = 2 ]; }
await are_listening
ask_all() {
    clients=
    for address in $(addresses | tail -n 2); do
        load_client "$@" http "$address:8080" "$path" >"$address.times" & clients="$clients $!"
    done
    wait $clients
}
path=/; ask_all --requests 100 --think-ms 300
path=/burn; ask_all --requests 1 --threads 20
echo '@@ has asked'
for pod in limited free; do
    await has "request_duration_seconds_count{address=\"0.0.0.0:8080\",target=\"default/$pod\"} 120"
done
await has 'stalls_total{cause="throttling",target="default/limited"} [1-9]'
has 'stalls_total{cause="throttling",target="default/free"} 0'
dump=$(ls /var/lib/datool/default_limited-* | tail -n 1)
dist/datool-*-linux report --format json "$dump" >report.log
grep -q '"host":"node-7"' report.log; grep -Eq '"(kind|ends_in)":"throttling"' report.log
if grep ' warning: ' /var/log/pods/datool_*/datool/*.log; then exit 1; fi
profile=$(grep enforce "/proc/$(pidof known_server | cut -d ' ' -f 1)/attr/current")
echo "== The servers run under the AppArmor profile $profile"
sed -n 's|.* datool: \(default/.*\)|== \1|p' /var/log/pods/datool_*/datool/*.log
for pid in $(pidof datool-worker); do cat /proc/$pid/fdinfo/*; done | grep -E '^(map|prog|link)_id' >objects
echo '@@ has checked'

is_all_gone() { ! pidof datool datool-worker >/dev/null && [ "$(bpf_alive <objects)" = 0 ]; }
await is_all_gone
echo '@@ has ended'
sleep 1d
