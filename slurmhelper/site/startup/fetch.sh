# Runs before slurmd, with slurmd's command as its arguments. It gets the cluster's files, takes
# slurmhelper's programs out of them, and hands over to those.
set -eu
programs=${0%/*} run=/run/slurmhelper-node server= file=${SLURM_CONF:-} last=
rm -f $run/source
. $run/settings
umask 022
for word; do
    shift
    case $last/$word in
    --conf-server/* | */--conf-server=*) server=yes ;;
    -f/*) file=$word ;;
    esac
    [ "$word" = --systemd ] || set -- "$@" "$word"
    last=$word
done

[ ! -L $run/pinned ] || { umount "$(readlink $run/pinned)" || true; rm $run/pinned; }
if [ -n "$server" ] || { [ -z "$file" ] && [ ! -e "${file:=/etc/slurm/slurm.conf}" ]; }; then
    # No client can fetch the files on Slurm 22.05, or under auth/slurm. With -G, slurmd fetches
    # them and ends. It must leave the cgroups to the real start, so it sees none, and may fail.
    server=yes
    rm -f /run/slurm/conf
    unshare --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup; exec timeout 120 "$@" -G' \
        sh "$@" >$run/fetch.log 2>&1 || true
    file=$(readlink -e /run/slurm/conf/slurm.conf) || { cat $run/fetch.log >&2; exit 1; }
fi

ours=$(awk -f "$programs/flatten.awk" "$file" | sed -n 's|^Include \(.*\)/slurmhelper.conf$|\1|p')
[ -e "$ours/slurmhelper-node.conf" ] || {
    echo "slurmhelper: $file leads to no slurmhelper-node.conf: run \`slurmhelper apply\`," \
        "and without enable_configless, copy the files that it lists into the image" >&2
    exit 1
}
echo "export SLURM_CONF='$file'; configless=$server ours='$ours'" >$run/source

# Tasks that are starting must not meet half a program.
draft=$(mktemp -d "$programs/.XXXXXX")
awk -v folder="$draft" -v python="$(command -v python3 || true)" '
    $1 == "#file" { file = folder "/" $2 }
    sub(/^#\|/, "") { sub(/^#!python3/, "#!" python); print >file }' "$ours/slurmhelper-node.conf"
chmod 755 "$draft"/*
mv "$draft"/* "$programs"
rmdir "$draft"
exec "$programs/node" boot
