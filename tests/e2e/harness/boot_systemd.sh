# Hands a guest over to the systemd on its disk, which runs the harness's own `init` as a service.
# datool is not in that one's PATH until a test installs its package.
set -eu
until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
mkdir /debian; mount /dev/nvme0n1 /debian; cd /debian
mkdir programs packages busybox; rm /programs/datool
mount --bind /programs programs; mount --bind /packages packages
cp /init /prelude.sh .; chroot . /bin/busybox --install -s /busybox
cat >etc/systemd/system/harness.service <<END
[Service]
ExecStart=/init
Environment=PATH=/programs:/usr/sbin:/usr/bin:/sbin:/bin:/busybox PACKAGES=/packages
StandardInput=tty-force
TTYPath=/dev/ttyS0
END
umount /proc /sys; mount --move /dev dev; mount --move . /
exec chroot . /lib/systemd/systemd --unit=harness.service --show-status=no
