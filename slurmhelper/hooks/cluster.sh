# Reading the cluster's configuration on a node, from its files alone.
programs=${0%/*} run=/run/slurmhelper-node
. $run/settings

read_cluster() { cluster=$(awk -f "$programs/flatten.awk" "$SLURM_CONF"); }

# KEY: prints the value in force, which is the last one.
value() {
    printf '%s\n' "$cluster" | sed -nE "s/#.*//; s/^(.*\s)?$1\s*=\s*(\"([^\"]*)\"|([^\"[:space:]]*)).*/\3\4/Ip" |
        tail -n 1
}

# KEY: prints the words of that note in slurmhelper.conf. It fails if none names this node.
note() {
    sed -n "s/^# $1 //p" "$ours/slurmhelper.conf" | {
        while read -r nodes words; do
            scontrol show hostnames "$nodes" </dev/null | grep -qxF "$node" || continue
            printf '%s\n' "$words"
            exit 0
        done
        exit 1
    }
}

# NAME TEXT: others may be reading the file.
keep() { printf '%s\n' "$2" >"$run/.$1.$$" && chmod 644 "$run/.$1.$$" && mv "$run/.$1.$$" "$run/$1"; }

# Slurm looks for its other files beside the one that slurmd was given. Fails if none is new.
link_files() {
    found=1
    for path in "${SLURM_CONF%/*}"/*; do
        [ -L "$run/conf/${path##*/}" ] || { ln -s "$path" $run/conf/ && found=0; }
    done
    return $found
}
