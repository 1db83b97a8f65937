# shellcheck shell=bash
# `tests/run stress`: reads the options, and runs tests/conformance/stress with them.
set -euo pipefail

usage() {
    cat <<END
usage: tests/run stress [--quick] [--seconds N] [--kills N] [--seed N] [--prepare] [NAME]

Soaks farside in random operations, stops and kills ranks, and tries each limit and what lies past it.
The test of another user needs root or sudo.

  --quick      the same as --seconds 10 --kills 3 --seed 1
  --seconds N  how long the soak lasts on the mixed route, 1200 by default; the other three get a
               twentieth each
  --kills N    how many jobs lose a rank on each route, 50 by default
  --seed N     repeats the operations and faults of an earlier run, though not their timing
  --prepare    only build
  NAME         only the tests whose names contain this: soak::results, soak::survivors, limits,
               exhaustion, other_user, or a route
END
}

refuse() {
    echo "tests/run stress: $1" >&2
    usage >&2
    exit 2
}

export STRESS_SECONDS=1200 STRESS_KILLS=50 STRESS_SEED=$((RANDOM << 15 | RANDOM))
name='' prepare=false
while (($#)); do
    case $1 in
    --quick) STRESS_SECONDS=10 STRESS_KILLS=3 STRESS_SEED=1 ;;
    --seconds | --kills | --seed)
        [[ ${2-} =~ ^[1-9][0-9]{0,17}$ ]] || refuse "$1 needs a number above 0"
        option=${1#--}
        export "STRESS_${option^^}=$2"
        shift
        ;;
    --prepare) prepare=true ;;
    -h | --help) usage && exit ;;
    -*) refuse "unknown option '$1'" ;;
    *) name=$1 ;;
    esac
    shift
done

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.."
echo "seed $STRESS_SEED"
# After this long a job counts as hung.
export CONFORMANCE_SECONDS=${CONFORMANCE_SECONDS:-$((STRESS_SECONDS + 300))}
# The last line is the program's own, so cargo must add none when a test fails.
program=$(cargo test --locked --workspace --test stress --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/stress-[^"]*\)".*/\1/p') || { echo '0 passed, 1 failed' && exit 1; }
! $prepare || exit 0
exec "$program" --test-threads 1 "$name"
