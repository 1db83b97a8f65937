# shellcheck shell=bash disable=SC2034,SC2153
# Reads a long suite's options. The suite defines `usage` and the array PARTS, and calls
#
#   read_options "$@"   Sets QUICK and PREPARE to true or false, and the array `parts` to those that
#                       were named, after --part or alone.
#
# It has an option --NAME of its own if it defines `flag_NAME`, or `option_NAME VALUE`, which fails if
# the value is not valid.

# refuse REASON
refuse() {
    echo "tests/run $(basename "$(dirname "$0")"): $1" >&2
    usage >&2
    exit 2
}

# is_among WORD WORD...
is_among() { [[ $1 != *' '* && " ${*:2} " == *" $1 "* ]]; }

option_part() { is_among "${1,,}" "${PARTS[@]}" && parts+=("${1,,}"); }
flag_quick() { QUICK=true; }
flag_prepare() { PREPARE=true; }
flag_help() { usage && exit; }

read_options() {
    local name
    QUICK=false PREPARE=false parts=()
    while (($#)); do
        name=${1,,} && name=${name#--}
        if [[ $1 == -h ]]; then
            flag_help
        elif [[ $1 != -* ]]; then
            option_part "$1" || refuse "'$1' is not a part"
        elif [[ $(type -t "flag_$name") == function ]]; then
            "flag_$name"
        elif [[ $(type -t "option_$name") == function ]]; then
            (($# > 1)) || refuse "$1 needs a value"
            "option_$name" "$2" || refuse "'$2' is not a valid value for $1"
            shift
        else
            refuse "unknown option '$1'"
        fi
        shift
    done
}
