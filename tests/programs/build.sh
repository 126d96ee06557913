#!/bin/sh
# Builds the programs that the tests trace: build.sh ARCH OUTPUT_DIRECTORY, an absolute path
set -eu
arch=$1 out=$2
cd "$(dirname "$0")"
# The stamp has the time at which the last whole build began.
stamp=$out.built
[ -e "$stamp" ] && [ -z "$(find . ../servers/apps/shop.go ../../datool/include -newer "$stamp")" ] && exit 0
rm -rf "$out" "$stamp"; mkdir -p "$out"; touch "$stamp.new"
trap '[ $? != 0 ] || mv "$stamp.new" "$stamp"' EXIT
tools=$arch-linux-gnu
cc="$tools-gcc -O2 -Wall -Wextra -Werror -pthread"

for name in arguments as_user balance cpu_holders deep disk endless errors faults fibers first_bytes flood \
    hot huge_text in_pod jump leader lifecycle loader local_fiber mishaps outlier paced results seccomp self_test \
    service sleepers switches tail_calls templates threads tight_loop udp udp_server waits with_caps; do
    $cc $name.c -o "$out/$name"
done
# Debian keeps the header, which is the same for all architectures, among those of x86-64.
$cc -idirafter /usr/include/x86_64-linux-gnu usdt.c -o "$out/usdt"
$cc -DUPGRADED service.c -o "$out/service-upgraded"
$cc -g requests.c -o "$out/requests"
for level in 0 2; do
    $cc -g -O$level arguments.c -o "$out/arguments-gcc-O$level"
    clang-22 --target="$tools" -g -O$level -Wall -Wextra -Werror -pthread arguments.c \
        -o "$out/arguments-clang-O$level"
done
$tools-g++ -g -O2 -Wall -Wextra -Werror arguments.cc -o "$out/arguments-g++-O2"
for name in abandon throw; do
    $tools-g++ -O2 -Wall -Wextra -Werror -pthread $name.cc -o "$out/$name"
done
$cc -g -fomit-frame-pointer stacks.c -o "$out/stacks"
$cc -g -fomit-frame-pointer planted/server.c -o "$out/planted-c"
$cc load_client/*.c -lm -o "$out/load_client"
http_client="load_client/connection.c load_client/http.c"
$cc -g known_server/*.c $http_client -o "$out/known_server"
for name in client_steps many_connections; do
    $cc $name.c $http_client -o "$out/$name"
done
$cc raw_upstream.c -o "$out/raw_upstream"
$cc -static huge_text.c -o "$out/huge_text-static"
$cc -Oz huge_text.c -o "$out/huge_text-small"
$cc -O0 -fno-omit-frame-pointer -Wl,--emit-relocs loops.c -o "$out/loops"
$cc -pedantic -I../../datool/include regions.c -o "$out/regions"
mkdir -p "$out/private"
$cc -shared -fPIC -Wl,--version-script=library.map,-soname,libanswer.so.1 library.c \
    -o "$out/private/libanswer.so.1"
$cc -fipa-cp-clone client.c client_other.c "$out/private/libanswer.so.1" \
    -Wl,-rpath,'$ORIGIN/private' -o "$out/client"

go_arch=$([ "$arch" = x86_64 ] && echo amd64 || echo arm64)
go="env GOARCH=$go_arch GOCACHE=$out/../go-cache GO111MODULE=off CGO_ENABLED=0 go build"
$go -ldflags='-s -w' -o "$out/goroutines" goroutines.go

$go -ldflags='-s -w' -o "$out/handover" handover.go

$go -o "$out/arguments-go" arguments.go
env GOARCH=$go_arch GOCACHE="$out/../go-cache" GO111MODULE=off CGO_ENABLED=1 CC=$tools-gcc \
    go build -o "$out/calls_c" calls_c.go

[ "$arch" = x86_64 ] || exit 0
g++ -g -O0 arguments.cc -o "$out/arguments-g++-O0"
for level in 0 2; do
    clang++-22 -std=c++17 -g -O$level arguments.cc -o "$out/arguments-clang++-O$level"
    rustc --edition=2024 -g -Copt-level=$level -Dwarnings arguments.rs \
        -o "$out/arguments-rust-O$level"
done
$go -buildmode=pie -o "$out/goroutines-pie" goroutines.go
rustc --edition=2024 -O -Dwarnings -Cstrip=debuginfo panic.rs -o "$out/panic"
rustc --edition=2024 -O -Dwarnings -Cstrip=debuginfo methods.rs -o "$out/methods"
rustc --edition=2024 -O -Cstrip=debuginfo -Csymbol-mangling-version=v0 methods.rs \
    -o "$out/methods-v0"
g++ -O2 -Wall -Wextra -Werror -pthread -fomit-frame-pointer planted/server.cc -o "$out/planted-c++"
rustc --edition=2024 -O -Dwarnings -Cstrip=debuginfo planted/server.rs -o "$out/planted-rust"
$go -o "$out/planted-go" planted/server.go
$go -o "$out/planted-web" planted/web.go
$go -o "$out/go_shop" ../servers/apps/shop.go
$go -o "$out/parks" parks.go
env GOCACHE="$out/../go-cache" GO111MODULE=off CGO_ENABLED=1 \
    go build -ldflags='-s -w -linkmode=external' -o "$out/with_c" with_c.go
for name in bpf_alive crowd frameless generated int80 restless shapes; do
    $cc $name.c -o "$out/$name"
done
$cc -I../../datool/include jumpy.c -o "$out/jumpy"
g++ -O2 -Wall -Wextra -Werror -fnon-call-exceptions faulty.cc -o "$out/faulty"
$cc -DBRIEFLY templates.c -o "$out/templates-briefly"
$cc -DINLINED tight_loop.c -o "$out/tight_loop-inlined"
$cc -DTAIL tight_loop.c -o "$out/tight_loop-tail"
$cc -mavx2 vectors.c -o "$out/vectors"
$cc -shared -fPIC -DLIBRARY remapper.c -o "$out/private/libremapper.so"
$cc -no-pie remapper.c -L"$out/private" -lremapper -Wl,-rpath,'$ORIGIN/private' -o "$out/remapper"
for how in OVERFLOW ALARM EXIT FLAG; do
    g++ -O2 -Wall -Wextra -Werror -Wno-infinite-recursion -fnon-call-exceptions -D$how interrupted.cc \
        -o "$out/interrupted-$how"
done
$cc -O1 -fno-toplevel-reorder ambush.c -o "$out/ambush"
$cc -DWRITABLE huge_text.c -o "$out/writable_text"
$cc -fsplit-stack -fuse-ld=gold big_frames.c -o "$out/big_frames"
g++ -O2 -Wall -Wextra -Werror -Wno-volatile -std=c++20 generator.cc -o "$out/generator"
for kind in thunk thunk-inline; do
    thunks="-fcf-protection=none -mfunction-return=$kind -mindirect-branch=$kind"
    $cc $thunks threads.c -o "$out/threads-$kind"
    $cc $thunks tail_calls.c -o "$out/tail-$kind"
done
$cc -no-pie -fno-pie tail_calls.c -o "$out/tail-no-pie"
$cc -no-pie -fno-pie threads.c -o "$out/threads-no-pie"
$cc -static threads.c -o "$out/threads-static"
$cc -fuse-ld=lld -B/usr/bin threads.c -o "$out/threads-lld"
$cc -fcf-protection -O0 threads.c -o "$out/threads-unoptimised"
$cc threads.c -Wl,--no-as-needed -l:libjemalloc.so.2 -o "$out/threads-jemalloc"
$cc -Wl,--build-id=0x0123456789 threads.c -o "$out/threads-id"
objcopy --only-keep-debug "$out/threads-id" "$out/threads-id.debug"
strip "$out/threads-id"
$cc coroutine.c -o "$out/coroutine"
$cc pieces.c -o "$out/pieces"
g++ -O2 -shared -fPIC called_back.cc -o "$out/private/librtsp.so"
$cc called_back.c "$out/private/librtsp.so" -o "$out/called_back"
$cc -shared -fPIC -DLIBRARY curious.c -o "$out/private/libcurious.so"
$cc curious.c "$out/private/libcurious.so" -o "$out/curious"
g++ -O2 -Wall -Wextra -Werror -fopenmp -I../../datool/include -x c++ regions.c -o "$out/regions-openmp"
mpicc.openmpi -O2 -Wall -Wextra -Werror ranks.c -o "$out/ranks"
