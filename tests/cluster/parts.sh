# shellcheck shell=bash disable=SC2153
# Lists the cases of each part, and installs and builds what they need while there is a network.
# The functions that `isolated` is given are in the files that sandbox.sh reads.

# chosen NAME SAMPLE_REGEX: --quick runs the cases that match SAMPLE_REGEX.
chosen() { wanted "$1" && { ! $QUICK || [[ $1 =~ $2 ]]; }; }

cases_of_interfaces() {
    local case TOGETHER=3
    for case in ipv4 ipv6 one_family_works locked_to_bbr cluttered chosen_by_{name,address,subnet} \
        chosen_{absent,dead} one_host_listens_on_loopback; do
        isolated "interfaces/$case" 60 "interfaces_$case"
    done
    isolated interfaces/strangers 60 strangers_delay_nobody
}

cases_of_faults() {
    local fault wait TOGETHER=4 sample='kill/(lock|fence)|cut/flush|partition/fence|vanish/lock|blip/flush|stop/flood'
    $QUICK || isolated faults/default-timeout 180 fault_with_default_timeout
    for fault in kill cut partition vanish blip stop; do
        for wait in fence flush flood first lock grant start post barrier create; do
            chosen "faults/$fault/$wait" "$sample" && isolated "faults/$fault/$wait" 120 fault "$fault" "$wait"
        done
    done
}

build_mpi_program() {
    BUILT=$TARGET/mpi-tests/$HOST
    build own.mk "$BUILT" "MPICC=${MPICC[*]}" nodes
}

build_example() {
    # The `mpi` crate generates its bindings, and finds MPI through MPICC.
    debian_packages libclang-dev &&
        env "MPICC=${MPICC[0]}" cargo build -q --manifest-path "$ROOT/examples/mpi-communicator/Cargo.toml" \
            --target-dir "$TARGET/cluster-tests/example" &&
        cp "$TARGET/cluster-tests/example/debug/mpi-communicator" "$FARSIDE"
}

# under LAUNCHER HOST PROGRAM...: a case for each program, under that host's launcher or srun.
under() {
    local launcher=$1 host=$2 program name BUILT='' label=$1
    local sample='mpiexec-mpich/|mpirun-openmpi/(rust|mpi)|pmi2/rust|srun-pmix/rust|srun-none'
    [[ $launcher == srun* ]] || label+=-$host
    for program in "${@:3}"; do
        name=launchers/$label/$program
        chosen "$name" "$sample" || continue
        prepare "install $host" use_host "$host" || return
        [[ $launcher != srun* ]] || prepare "install Slurm" debian_packages slurm-wlm || return
        [[ $program != mpi ]] || prepare "build nodes.c for $host" build_mpi_program || continue
        [[ $program != example ]] || prepare "build the example" build_example || continue
        BUILT=$BUILT MPI_LAUNCHER=${MPIEXEC[0]} isolated "$name" 120 "launch_$program" "$launcher"
    done
}

cases_of_launchers() {
    under mpiexec mpich gather rust mpi
    # With or without farside, MPICH 4.0 hangs in MPI_Finalize when UCX has used TCP.
    under mpiexec debian-mpich gather rust
    under mpirun openmpi gather rust mpi
    under mpirun debian-openmpi gather rust mpi example
    under srun-pmi2 debian-mpich gather rust
    under srun-pmix debian-openmpi gather rust mpi
    under srun-none debian-mpich refusal
}

take_conformance() {
    local built
    built=$(conformance_program) && cp "$built" "$FARSIDE/conformance" &&
        mapfile -t CONFORMANCE < <("$FARSIDE/conformance" --list | sed -nE 's/::.*::mixed: test$//p' | uniq) &&
        ((${#CONFORMANCE[@]}))
}

cases_of_conformance() {
    local CONFORMANCE TOGETHER link file sample='plain/(locks|synchronization)|loss/network|delay/memory'
    prepare "build the conformance suite" take_conformance || return
    prepare "install the delay line" debian_packages vde-switch vde-wirefilter || return
    for link in plain loss delay; do
        # On a bad link a case mostly waits.
        [[ $link == plain ]] && TOGETHER=2 || TOGETHER=6
        for file in "${CONFORMANCE[@]}"; do
            chosen "conformance/$link/$file" "$sample" && isolated "conformance/$link/$file" 3600 conformance "$link" "$file"
        done
    done
}

cases_of_mpich() {
    prepare "install mpich" use_host mpich && ROUTE=tcp part_mpich
}

cases_of_scale() {
    local ranks=512
    ! $QUICK || ranks=128
    ranks=${SCALE:-$ranks}
    isolated "scale/$ranks" $((120 + ranks)) scale 64 "$ranks"
}
