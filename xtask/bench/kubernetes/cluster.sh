#!/bin/sh
# Runs a manifest in a cluster of its own: cluster.sh MANIFEST ROOT
# The control plane runs here, on loopback, and its programs must be in PATH. The one node is a guest, whose files
# are in the folder ROOT. `node.sh` runs there, and does the checking.
set -eu
manifest=$(realpath "$1") root=$(realpath "$2") here=$(realpath "${0%/*}") work=$(mktemp -d) started=
cd "$work"
trap 'kill -9 $started 2>/dev/null; rm -r "$work"' EXIT
port=$(python3 -c 'import socket; free = socket.socket(); free.bind(("127.0.0.1", 0)); print(free.getsockname()[1])')
openssl genrsa -out key 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens

# spawn LOG COMMAND...
spawn() {
    log=$1; shift
    "$@" >"$log.log" 2>&1 </dev/null &
    started="$! $started"
}

# Waits for up to ten minutes.
await() {
    for _ in $(seq 600); do
        ! "$@" >/dev/null 2>&1 || return 0
        ! grep -qs '@@ failed' node.log || break
        sleep 1
    done
    echo "gave up on: $*" >&2; tail -n 60 ./*.log >&2; ask describe pods --all-namespaces >&2
    exit 1
}

ask() { kubectl --kubeconfig config --cache-dir cache --warnings-as-errors "$@"; }

# Takes the address at which the API server is reached.
print_config() {
    cat <<END
apiVersion: v1
kind: Config
current-context: own
contexts: [{name: own, context: {cluster: own, user: own}}]
users: [{name: own, user: {token: "$token"}}]
clusters:
  - name: own
    cluster:
      server: https://$1:$port
      tls-server-name: kubernetes
      certificate-authority-data: $(base64 -w 0 certificates/apiserver.crt)
END
}

spawn etcd etcd --listen-client-urls unix://store:1 --advertise-client-urls unix://store:1 \
    --listen-peer-urls unix://peer:1 --initial-advertise-peer-urls unix://peer:1 --initial-cluster default=unix://peer:1
spawn server kube-apiserver --etcd-servers unix://store:1 --cert-dir certificates --token-auth-file tokens \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" --endpoint-reconciler-type none \
    --service-account-issuer datool --service-account-key-file key --service-account-signing-key-file key \
    --service-cluster-ip-range 10.0.0.0/24 --authorization-mode RBAC
await test -s certificates/apiserver.key
print_config 127.0.0.1 >config
await ask get --raw /readyz
spawn controllers kube-controller-manager --kubeconfig config --secure-port 0 --leader-elect=false \
    --controllers daemonset,serviceaccount,nodelifecycle,garbagecollector
spawn scheduler kube-scheduler --kubeconfig config --secure-port 0 --leader-elect=false
# In an emulated guest the hooks cost many times what they do on a real node, and the budget would allow few paths.
sed 's/^\( *\)pod = .*/&\n\1max-overhead = "100000%"/' "$manifest" | ask apply --validate=strict -f - >&2

# QEMU gives a guest this machine's loopback at that address.
print_config 10.0.2.2 >"$root/bench/config"
cp "$here/node.sh" "$root/bench"
printf '[Service]\nExecStart=/bin/sh /bench/node.sh\nStandardOutput=tty\nTTYPath=/dev/ttyS0\n' >"$root/etc/systemd/system/node.service"
/sbin/mkfs.ext4 -q -d "$root" disk 4G >/dev/null
spawn node qemu-system-x86_64 -cpu max,erms=off,fsrm=off,la57=off -accel tcg,thread=single -smp 2 -m 3072 \
    -no-reboot -display none -monitor none -serial stdio -nic user,model=virtio-net-pci \
    -drive if=none,id=root,format=raw,cache=unsafe,file=disk -device nvme,serial=root,drive=root -kernel "$root"/boot/vmlinuz-* \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps no_timer_check tsc=reliable root=/dev/nvme0n1 rootwait rw net.ifnames=0
        init=/lib/systemd/systemd systemd.unit=node.service systemd.show_status=no'

await grep -q '@@ has images' node.log
await ask -n datool wait --for condition=Ready --timeout 0 pods --selector app.kubernetes.io/name=datool
await grep -q '@@ is watching' node.log
ask apply -f "$here/pods.yaml" >&2
await grep -q '@@ has asked' node.log
await grep -q '@@ has checked' node.log
ask -n datool delete daemonset datool >&2
await grep -q '@@ has ended' node.log
sed -n 's/^== //p' node.log
kube-apiserver --version
