# A TPU task's variables, for JAX and libtpu. It starts no program, and asks slurmctld nothing.

# HOSTLIST: sets `names`, with a comma before and after each. An item has at most one bracket.
expand() {
    names=, rest=$1,
    while [ -n "$rest" ]; do
        stem=${rest%%[,[]*}
        rest=${rest#"$stem"}
        case $rest in
        ,*) names=$names$stem, ;;
        *)
            spans=${rest%%]*}
            rest=${rest#*]}
            for span in ${spans#?}; do
                # A leading 1 keeps the zeros, and keeps the shell from reading the number as octal.
                number=${span%-*}
                while names=$names$stem$number, && [ "$number" -lt "${span#*-}" ]; do
                    number=$((1$number + 1))
                    case $number in 1*) number=${number#1} ;; *) number=1${number#2} ;; esac
                done
            done
            ;;
        esac
        rest=${rest#*,}
    done
}

# Each argument is a slice's hostlist, in the order of its workers.
tpu_variables() {
    IFS=,
    expand "${SLURM_JOB_NODELIST-}"
    in_job=$names
    # A step on some of the job's slices is a run of its own.
    expand "${SLURM_STEP_NODELIST-}"
    case $names in *,"$SLURMD_NODENAME",*) in_step=$names ;; *) in_step=$in_job ;; esac

    slices=0 hosts= coordinator=
    for slice; do
        first=${slice%%,*}
        case $first in *[[]*) number=${first#*[} && first=${first%%[*}${number%%[]-]*} ;; esac
        case $in_job in *,"$first",*) expand "$slice" ;; *) continue ;; esac
        used= place=0
        for name in ${names#,}; do
            case $in_step in *,"$name",*) used=yes ;; esac
            [ "$name" != "$SLURMD_NODENAME" ] || hosts=${names#,} worker=$place slice_id=$slices
            place=$((place + 1))
        done
        [ -z "$used" ] || slices=$((slices + 1)) coordinator=${coordinator:-$first}
    done
    [ -n "$hosts" ] || return 0

    offer TPU_WORKER_ID "${TPU_WORKER_ID-}" "$worker"
    offer TPU_WORKER_HOSTNAMES "${TPU_WORKER_HOSTNAMES-}" "${hosts%,}"
    port=${MEGASCALE_PORT:-8081}
    [ "$slices" -gt 1 ] || slices= slice_id= port=
    offer MEGASCALE_PORT "${MEGASCALE_PORT-}" "$port"
    offer MEGASCALE_NUM_SLICES "${MEGASCALE_NUM_SLICES-}" "$slices"
    offer MEGASCALE_SLICE_ID "${MEGASCALE_SLICE_ID-}" "$slice_id"
    offer MEGASCALE_COORDINATOR_ADDRESS "${MEGASCALE_COORDINATOR_ADDRESS-}" "${port:+$coordinator:$port}"
    list_given
}
