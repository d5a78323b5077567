#!/bin/sh
# User data for an EC2 launch template. It learns which Slurm node this machine is, and starts
# slurmd last. The image must not start slurmd itself.
set -eu

# Whatever must work before a job arrives: mounts, the munge key, drivers. A failure here keeps
# slurmd from starting, so that no job lands on a broken node.
prepare() {
    systemctl start munge
}

# User data runs once, but a stopped instance boots again.
per_boot=${PER_BOOT_DIR:-/var/lib/cloud/scripts/per-boot}/slurmhelper.sh
[ "$0" = "$per_boot" ] || install -D -m 700 "$0" "$per_boot"

service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
fetch() { curl --silent --show-error --fail --retry 5 --max-time 10 --noproxy '*' "$@"; }
token=$(fetch -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300' "$service/latest/api/token")
metadata() { fetch -H "X-aws-ec2-metadata-token: $token" "$service/latest/meta-data/$1"; }

index=$(metadata ami-launch-index)
nodes='' part=0
while names=$(metadata "tags/instance/slurmhelper:nodes:$part" 2>/dev/null); do
    nodes="$nodes $names" part=$((part + 1))
done
node=$(echo "$nodes" | awk -v n="$index" '{ print $(n + 1) }')
case $node in
'' | *[!A-Za-z0-9_.-]*) echo "slurmhelper did not create this machine" >&2; exit 1 ;;
esac

prepare

units=${UNIT_DIR:-/run/systemd/system}
slurmd=$(command -v slurmd)
mkdir -p "$units/slurmd.service.d"
cat >"$units/slurmd.service.d/slurmhelper.conf" <<EOF
[Service]
Type=simple
ExecStart=
ExecStart=$slurmd -D -N $node \$SLURMD_OPTIONS
EOF
systemctl daemon-reload
systemctl restart slurmd
