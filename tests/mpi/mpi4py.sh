# shellcheck shell=bash
# The part `mpi4py`: the tests in mpi4py's source distribution that involve windows.

# fetch_mpi4py_tests DIR
fetch_mpi4py_tests() {
    "$PYTHON" -m pip -q --disable-pip-version-check download --no-deps --no-binary mpi4py \
        "mpi4py==$MPI4PY_VERSION" -d "$1" &&
        tar -xf "$1"/mpi4py-*.tar.gz -C "$1" --strip-components=2 "mpi4py-$MPI4PY_VERSION/test"
}

# mpi4py skips a test when an RMA call says that it is not implemented, so its skips are checked too.
ran_without_rma_skips() {
    (($(grep -oE 'Ran [1-9][0-9]* tests' "$ERR" | wc -l) == RANKS)) || echo "a rank ran no tests"
    grep -oE "skipped 'mpi-win[^']*'" "$ERR" | sort -u
}

part_mpi4py() {
    local tests=mpi4py-tests-$MPI4PY_VERSION module ranks served
    prepare "install mpi4py for $HOST" use_python || return
    prepare "fetch mpi4py's tests" once "$tests" fetch_mpi4py_tests || return
    for module in test_{rma,rma_nb,win,attributes,errhandler,util_sync}; do
        served=served_windows
        [[ $module =~ rma|sync ]] && served=served_operations
        for ranks in 1 2 3; do
            $QUICK && ((ranks != 2)) && continue
            run_case "mpi4py/$module $ranks" "$ranks" 300 "ran_without_rma_skips $served" \
                "$PYTHON" "$CACHE/$tests/main.py" --verbose --failfast --no-builddir "$module"
        done
    done
}
