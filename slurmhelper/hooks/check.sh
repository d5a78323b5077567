# NODE SECONDS PROGRAM...: runs the health check. If it fails, `verdict` says how.
run_check() {
    checked=$1 limit=$2 said=$(mktemp) status=0
    shift 2
    # To a file, since a pipe would wait for whatever the check leaves running.
    SLURMD_NODENAME=$checked timeout -k 5 "$limit" "$@" </dev/null >"$said" 2>&1 || status=$?
    tail -c 16000 "$said" >&2
    lines=$(tail -c 4000 "$said" | tr -d '\000\r"' | LC_ALL=C tr -c '\n -~' '?' | grep . | tail -n 5 |
        sed '$!s/$/ | /' | tr -d '\n' | tail -c 500) || true
    rm -f "$said"
    case $status in
    0) return 0 ;;
    124 | 137) how="no result within ${limit}s" ;;
    *) how="exit status $status" ;;
    esac
    echo "slurmhelper: the health check failed: $how" >&2
    verdict=$how${lines:+: $lines}
    return 1
}

# The daemon learns of a failure from the node's Comment, which changes no state in Slurm.
report_check() {
    until scontrol update NodeName="$checked" Comment="slurmhelper check: $verdict"; do sleep 5; done
}
