#!/bin/bash
# Unpacks two generations of Slurm, each with its libraries, into folders that the tests use as root directories.
# Nothing is installed on this machine. The packages come from the Debian mirror that its apt already uses.
set -euo pipefail

# shellcheck source=.ci/common.sh
. .ci/common.sh

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
packages=(slurmctld slurmd slurm-client munge base-files base-passwd bash coreutils dash libhwloc15)

if [ "$(id -u)" != 0 ] || [ ! -f "$keyring" ]; then
    echo "The Slurm tests need root on Debian, and will be skipped." >&2
    exit 0
fi

debian_mirror() {
    # shellcheck disable=SC2016 # apt fills in these fields
    apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Identifier: Packages' 'Component: main' \
        "Release: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" | sed -n 1p
}

unpack() {
    local suite=$1 root=$tools/slurm-$2 work
    [ -d "$root" ] && return
    work=$(mktemp -d "$tools/unpacking.XXXXXX")
    mkdir -p "$work"/{lists/partial,cache/archives/partial,empty} "$work"/root/usr/{bin,sbin,lib,lib64}
    touch "$work/status"
    echo "deb [signed-by=$keyring] $(debian_mirror) $suite main" >"$work/sources.list"
    local apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::State::Lists="$work/lists"
        -o Dir::State::Status="$work/status" -o Dir::State::extended_states="$work/marks" -o Dir::Cache="$work/cache"
        -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/empty")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"

    for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$work/root/$folder"; done
    for package in "$work"/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$work/root"
    done
    cp "$work/root/usr/share/base-passwd/passwd.master" "$work/root/etc/passwd"
    cp "$work/root/usr/share/base-passwd/group.master" "$work/root/etc/group"
    # What the packages' own scripts would do.
    for daemon in slurmctld slurmd slurmstepd; do
        [ -e "$work/root/usr/sbin/$daemon" ] || ln -s "$daemon-wlm" "$work/root/usr/sbin/$daemon"
    done
    mkdir -p "$work"/root/{etc/slurm,etc/lanemap,usr/local}
    mv "$work/root" "$root"
    rm -r "$work"
}

mkdir -p "$tools"
need_packages iproute2
unpack bookworm 22.05
unpack trixie 24.11
