#!/bin/bash
# Fetches a Kubernetes control plane, kubectl and Helm from conda-forge.
set -euo pipefail

# shellcheck source=.ci/common.sh
. .ci/common.sh

prefix=$tools/kubernetes

is_whole=true
for program in etcd kube-apiserver kube-scheduler kubectl helm; do
    [ -x "$prefix/bin/$program" ] || is_whole=false
done
if $is_whole; then exit 0; fi

if ! command -v micromamba >/dev/null; then
    echo "The Kubernetes tests need micromamba on PATH to fetch their tools, and will be skipped." >&2
    exit 0
fi
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
    'kubernetes-server=1.34' 'kubernetes-client=1.34' kubernetes-helm etcd
