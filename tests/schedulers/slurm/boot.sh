#!/bin/bash
# The first process of a test cluster's own network, mount and process namespaces. All else dies with it.
set -eu
root=$1 etc=$2 binary=$3 scripts=$4

ip link set lo up
# With only 127.0.0.1, getaddrinfo finds no IPv4 address configured and fails.
ip address add 127.0.0.2/8 dev lo
mount --bind "$etc" "$root/etc"
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
for folder in dev run tmp var usr/local; do mount -t tmpfs -o mode=755 tmpfs "$root/$folder"; done
cd "$root"
mkdir -p run/munge var/{lib/munge,lib/lanemap,log/munge,spool/slurmctld} usr/local/{bin,libexec}
ln -s /run var/run
mknod -m 666 dev/null c 1 3
mknod -m 666 dev/urandom c 1 9
# Slurm takes any character device for a GPU, but not a plain file.
for minor in 0 1 2 3 4 5 6 7; do mknod "dev/nvidia$minor" c 1 3; done
touch usr/local/bin/lanemap
mount --bind "$binary" usr/local/bin/lanemap
cp "$scripts"/lanemap-* usr/local/libexec/

head -c 128 /dev/urandom >run/munge/key
chmod 600 run/munge/key
chroot . /usr/sbin/munged --force --key-file=/run/munge/key
echo "the cluster is ready"
sleep infinity &
wait
