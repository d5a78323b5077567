# URL [CURL-OPTION...]: prints nothing for a key that does not exist. Any other error is a failure.
ask() {
    for pause in 1 2 4 8 16 ''; do
        reply=$(curl --silent --max-time 10 --noproxy '*' --write-out '%{http_code}' "$@") || reply=000
        code=${reply#"${reply%???}"}
        case $code in
        200) printf '%s\n' "${reply%???}"; return ;;
        404) return 0 ;;
        000 | 429 | 5??) [ -z "$pause" ] || sleep "$pause" ;;
        *) break ;;
        esac
    done
    [ "$code" != 000 ] || code='no answer'
    echo "slurmhelper: cannot read $1: $code" >&2
    return 1
}
