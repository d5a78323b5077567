#!/bin/sh
# Writes a job's nodes to /etc/hosts.
set -eu
run=/run/slurmhelper-node
. $run/settings

nodes=$(squeue --noheader --jobs="${SLURM_HET_JOB_ID:-$SLURM_JOB_ID}" --format=%N | xargs | tr ' ' ,)
sinfo --local --all --noheader --Node --nodes="$nodes" --Format='NodeAddr: ,NodeList: ,NodeHost:' >$run/peers
awk -v node="$node" -v host="$(uname -n)" -f "${0%/*}/hosts.awk" $run/peers /etc/hosts >$run/hosts
cp -a /etc/hosts /etc/hosts.slurmhelper
cat $run/hosts >/etc/hosts.slurmhelper
mv /etc/hosts.slurmhelper /etc/hosts
