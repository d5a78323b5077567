# Start-up script for Compute Engine instances and Cloud TPU hosts. It runs at every boot, learns
# which Slurm node this machine is, and starts slurmd last. The image must not start slurmd itself.

#<METADATA>

service=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
metadata() { ask "$service/instance/$1" -H 'Metadata-Flavor: Google'; }

find_node() {
    group=$(metadata attributes/slurmhelper-group) worker=
    # In an instance group, Google's numbers need not follow our names.
    [ -n "$group" ] || worker=$(metadata attributes/agent-worker-number)
    nodes=$(metadata attributes/slurmhelper-nodes)
    if [ -n "$worker" ]; then
        node=$(echo "$nodes" | awk -v n="$worker" '{ print $(n + 1) }')
    else
        name=$(metadata name)
        case ${name##*-} in
        n??????????) node=${name%-*} ;;
        *) node=$(echo "$nodes" | awk -v n="$name" '$1 == n { print $2 }') ;;
        esac
    fi
    action=$(metadata attributes/slurmhelper-preemption)
    [ "$action" = delete ] || action=stop
}

spot_functions() {
    cat <<EOF
action=$action
ask() { curl -sf --max-time "\$1" --noproxy '*' -H 'Metadata-Flavor: Google' "$service/instance/\$2"; }
has_notice() { [ "\$(ask 5 preempted)" = TRUE ]; }
pause() { ask 20 'preempted?wait_for_change=true&timeout_sec=10' >/dev/null || sleep 2; }
EOF
}

# A machine that resumes does not boot, and Slurm waits for slurmd to register again.
mkdir -p "$units/suspend.target.wants"
printf '[Unit]\nAfter=suspend.target\n[Service]\nType=oneshot\nExecStart=systemctl restart slurmd\n' \
    >"$units/slurmhelper-resume.service"
ln -sf ../slurmhelper-resume.service "$units/suspend.target.wants/"
