#!/bin/sh
# Start-up script for Compute Engine instances and Cloud TPU hosts. It runs at every boot, learns
# which Slurm node this machine is, and starts slurmd last. The image must not start slurmd itself.
set -eu

# Whatever must work before a job arrives: mounts, the munge key, drivers. A failure here keeps
# slurmd from starting, so that no job lands on a broken node.
prepare() {
    systemctl start munge
}

metadata() {
    curl --silent --show-error --fail --retry 5 --max-time 10 --noproxy '*' \
        --header 'Metadata-Flavor: Google' \
        "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/$1"
}

if worker=$(metadata attributes/agent-worker-number 2>/dev/null); then
    node=$(metadata attributes/slurmhelper-nodes | awk -v n="$worker" '{ print $(n + 1) }')
else
    name=$(metadata name)
    case ${name##*-} in
    n??????????) node=${name%-*} ;;
    *) node=$(metadata attributes/slurmhelper-nodes | awk -v n="$name" '$1 == n { print $2 }') ;;
    esac
fi
case $node in
'' | *[!A-Za-z0-9_.-]*) echo "slurmhelper did not create this machine" >&2; exit 1 ;;
esac

prepare

units=${UNIT_DIR:-/run/systemd/system}
slurmd=$(command -v slurmd)
mkdir -p "$units/slurmd.service.d" "$units/suspend.target.wants"
cat >"$units/slurmd.service.d/slurmhelper.conf" <<EOF
[Service]
Type=simple
ExecStart=
ExecStart=$slurmd -D -N $node \$SLURMD_OPTIONS
EOF
# A machine that resumes does not boot, and Slurm waits for slurmd to register again.
cat >"$units/slurmhelper-resume.service" <<EOF
[Unit]
After=suspend.target
[Service]
Type=oneshot
ExecStart=systemctl restart slurmd
EOF
ln -sf ../slurmhelper-resume.service "$units/suspend.target.wants/"
systemctl daemon-reload
systemctl restart slurmd
