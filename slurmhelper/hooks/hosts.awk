# Reads a job's nodes as ADDRESS NODE HOST, then /etc/hosts, and prints the new /etc/hosts.
# `node` and `host` are this machine's names. Host names are what torchrun and MPI tell their peers.
function add(word) {
    if (word ~ /^localhost/ || word in name) return
    name[word]
    new = new " " word
}
FILENAME == ARGV[1] {
    if ($1 !~ /^([0-9.]+|.*:.*)$/ || $2 in name) next
    address[$1]
    new = new $1
    add($2)
    add($3)
    if ($2 == node) add(host)
    new = new " # slurmhelper\n"
    next
}
# A name or an address may have passed to another machine.
$NF == "slurmhelper" && $(NF - 1) == "#" && ($1 in address || $2 in name) { next }
# Many images give the machine's name to a loopback address, where no peer could reach it.
$1 ~ /^(127\.|::1$)/ {
    kept = dropped = ""
    for (i = 2; i <= NF; i++) if ($i in name) dropped = 1; else kept = kept " " $i
    if (dropped && kept ~ /^ [^#]/) print $1 kept
    if (dropped) next
}
{ print }
END { printf "%s", new }
