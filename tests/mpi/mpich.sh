# shellcheck shell=bash
# The parts `mpich` and `pool`: the RMA tests in Debian's source package of MPICH.
# Every line runs, on both families of host.

MPICH_TESTS=$CACHE/mpich-tests

# fetch_mpich_tests DIR. apt works in a directory of its own, so this needs no root and changes nothing.
fetch_mpich_tests() (
    mkdir -p "$1/apt/lists/partial" && cd "$1/apt" || exit
    # Ask the archive that this machine would take Debian's MPICH from.
    [[ -n $(apt-cache madison mpich) ]] || as_root apt-get -qq update
    apt-cache madison mpich | awk '$NF == "Packages" && !seen++ {
        sub("/", " ", $6)
        print "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]", $5, $6
    }' >sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update && "${apt[@]}" source --download-only mpich >/dev/null &&
        cd .. && tar -xf apt/mpich_*.orig.tar.* --strip-components=3 --wildcards --no-wildcards-match-slash '*/test/mpi' &&
        rm -r apt || exit

    # What `configure` would have written.
    printf '#define HAVE_%s 1\n' GETRUSAGE LONG_DOUBLE MPI_INIT_THREAD MPI_WIN_CREATE PTHREAD_BARRIER_INIT \
        {STDARG,STDLIB,STRING,SYS_RESOURCE,SYS_TIME,UNISTD}_H >include/mpitestconf.h
    echo '#define THREAD_PACKAGE_NAME THREAD_PACKAGE_POSIX' >>include/mpitestconf.h
    : >dtpools/dtpoolsconf.h
    sed 's/^@largetest@//' rma/testlist.in >rma/testlist
    bash maint/gentests_dtp.sh --with-dtpools-datatypes=MPI_INT,MPI_INT:4+MPI_DOUBLE:8 >/dev/null &&
        grep -E '^\w+_(SOURCES|CPPFLAGS) *=' rma/Makefile.am >variants.mk
)

# test_lines TESTLIST...: prints "DIRECTORY/PROGRAM RANKS [KEY=VALUE]..." for each line.
test_lines() {
    local list
    for list; do
        sed -nE "s|^[a-z]|${list%/*}/&|p" "$MPICH_TESTS/$list"
    done
}

# counter_check CASE_NAME: names the check for what this line gives farside to count.
counter_check() {
    local program=${1%% *}
    case ${program##*/} in
    # The second returns early to avoid an overflow, and the third unless it has two nodes.
    allocmem | accfence2_am | win_shared_put_flush_get) echo served_no_window ;;
    winname | getgroup | attrorderwin | wincall | baseattrwin | fkeyvalwin | window_* | win_flavors | win_info | \
        nullpscw* | locknull | lock_nested | rmanull | rmazero | badrma | winerr* | win_sync_* | win_zero | \
        win_large_shm | win_shared | win_shared_noncontig | win_shared_zerobyte | win_shared_query_null | \
        win_shared_create_*) echo served_windows ;;
    *)
        # The pool returns early rather than accumulate a struct, or make a buffer above 1 GiB of them.
        if [[ $1 == *-type=*+* && ($program =~ /(acc|lock) || $1 == *-count=16000000*) ]]; then
            echo served_no_window
        else
            echo served_operations
        fi
        ;;
    esac
}

reports_no_errors() { [[ $(<"$OUT") == ' No Errors' ]] || echo "the output is not ' No Errors'"; }

# run_lines SAMPLE_REGEX TESTLIST...: --quick runs the lines that match SAMPLE_REGEX.
run_lines() {
    local sample=$1 built=$CACHE/mpich-tests-built/$HOST cases=() programs=()
    local program ranks options option arguments limit name entry served patient
    prepare "fetch MPICH's tests" once mpich-tests fetch_mpich_tests || return

    while read -r program ranks options; do
        arguments='' limit=180
        for option in $options; do
            case $option in
            arg=*) arguments+=" ${option#arg=}" ;;
            timeLimit=*) limit=${option#*=} ;;
            esac
        done
        name="$program $ranks$arguments"
        wanted "$name" || continue
        $QUICK && [[ ! $name =~ $sample ]] && continue
        cases+=("$limit $name") programs+=("$program")
    done < <(test_lines "${@:2}")
    ((${#cases[@]})) || return 0

    # A program that does not compile fails as a case below.
    build mpich.mk "$built" "SUITE=$MPICH_TESTS" "MPICC=${MPICC[*]}" "${programs[@]}"
    for entry in "${cases[@]}"; do
        read -r limit program ranks arguments <<<"$entry"
        served=$(counter_check "${entry#* }")
        # In the pool's large lines one rank works while three wait in the host. If those sleep where
        # they would yield, the line takes half as long on two cores.
        patient=''
        [[ $ranks == 4 && $arguments =~ -count=[0-9]{5} ]] &&
            patient='MPIR_CVAR_ENABLE_HEAVY_YIELD=1 OMPI_MCA_threads_pthreads_yield_strategy=nanosleep'
        # shellcheck disable=SC2086
        run_case "${entry#* }" "$ranks" "$limit" "reports_no_errors $served" env $patient "$built/$program" $arguments
    done
}

part_mpich() {
    local sample='transpose3|test[1-5]|mixedsync|lockcontention3|strided_getacc_indexed|put_bottom|win_flavors'
    sample+='|win_shared|linked_list|compare_and_swap|get_accumulate_int_derived|reqops|win_info|acc_loc|aint'
    sample+='|fkeyvalwin|winerr|win_sync_(op|nested)|cas_type_check'
    # Over TCP these make too many round trips to be quick.
    [[ ${ROUTE-} == tcp ]] || sample+='|atomic_rmw_gacc|multi(rma|fence)'
    run_lines "/($sample) " {rma,errors/rma,threads/rma}/testlist
}

part_pool() {
    run_lines '/(putfence1|getfence1|accpscw1|lock_dt) .*-count=1018 ' rma/testlist.dtp
}
