# boot.sh CHECK.SH COUNT SLURMD-WORD... NODE SECONDS PROGRAM...: slurmd's command has COUNT words.
. "$1"
count=$2
shift 2
(shift "$count"; run_check "$@" || { report_check; exit 1; }) || exec sleep 2147483647

index=0
for word; do
    shift
    [ $((index += 1)) -gt "$count" ] || set -- "$@" "$word"
done
exec "$@"
