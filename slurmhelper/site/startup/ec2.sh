# User data for an EC2 launch template. It learns which Slurm node this machine is, and starts
# slurmd last. The image must not start slurmd itself.

#<METADATA>

service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
service=${service%/}/latest
metadata() { ask "$service/meta-data/$1" -H "X-aws-ec2-metadata-token: $token"; }

find_node() {
    token=$(ask "$service/api/token" -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300')
    index=$(metadata ami-launch-index)
    nodes='' part=0
    while [ -n "$index" ]; do
        names=$(metadata "tags/instance/slurmhelper:nodes:$part")
        [ -n "$names" ] || break
        nodes="$nodes $names" part=$((part + 1))
    done
    node=$(echo "$nodes" | awk -v n="$index" '{ print $(n + 1) }')
    life_cycle=$(metadata instance-life-cycle)
}

spot_functions() {
    [ "$life_cycle" = on-demand ] || cat <<EOF
action=delete
ask() { curl -sf --max-time 5 --noproxy '*' "\$@"; }
has_notice() {
    token=\$(ask "$service/api/token" -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300') &&
        ask "$service/meta-data/spot/instance-action" -H "X-aws-ec2-metadata-token: \$token"
}
pause() { sleep 2; }
EOF
}
