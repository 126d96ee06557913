#!/bin/sh
# Has a Kubernetes API server of its own, on loopback, take a manifest: kubernetes.sh MANIFEST
# No node runs the pods. etcd, kube-apiserver and kubectl must be in PATH.
set -eu
manifest=$(realpath "$1") work=$(mktemp -d) servers=
cd "$work"
trap 'kill -9 $servers; rm -r "$work"' EXIT
port=$(python3 -c 'import socket; free = socket.socket(); free.bind(("127.0.0.1", 0)); print(free.getsockname()[1])')
openssl genrsa -out key 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens

etcd --listen-client-urls unix://store:1 --advertise-client-urls unix://store:1 \
    --listen-peer-urls unix://peer:1 --initial-advertise-peer-urls unix://peer:1 \
    --initial-cluster default=unix://peer:1 >etcd.log 2>&1 &
servers=$!
kube-apiserver --etcd-servers unix://store:1 --cert-dir certificates --token-auth-file tokens \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" --endpoint-reconciler-type none \
    --service-account-issuer datool --service-account-key-file key --service-account-signing-key-file key \
    --service-cluster-ip-range 10.0.0.0/24 --authorization-mode RBAC >server.log 2>&1 &
servers="$servers $!"

ask() {
    kubectl --server "https://127.0.0.1:$port" --token "$token" --cache-dir cache \
        --certificate-authority certificates/apiserver.crt --warnings-as-errors "$@"
}
for try in $(seq 60); do
    ! ask get --raw /readyz >/dev/null 2>&1 || break
    [ "$try" != 60 ] || { tail etcd.log server.log >&2; exit 1; }
    sleep 1
done
ask apply --validate=strict -f "$manifest" >&2
# A DaemonSet can be accepted although its pods would not be.
ask -n datool create serviceaccount default >&2
spec=$(ask -n datool get daemonset datool -o jsonpath='{.spec.template.spec}')
echo "{\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"metadata\": {\"name\": \"one\"}, \"spec\": $spec}" | ask -n datool create -f - >&2
kube-apiserver --version
