# shellcheck shell=bash
# The part `launchers`: each starts eight ranks on four hosts. MPI_LAUNCHER is the host MPI's own.

# launch LAUNCHER COMMAND...: the output goes to $JOB/output too.
launch() {
    local slots launcher
    slots=$(printf '%s:2,' "${HOSTS[@]}")
    make_cluster
    # The host MPIs' own messages cross the same network.
    unset "${!OMPI_MCA_@}"
    export UCX_NET_DEVICES=eth0 UCX_TLS=tcp,self FI_TCP_IFACE=eth0 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
    export OMPI_MCA_mpi_yield_when_idle=1 MPIR_CVAR_ENABLE_HEAVY_YIELD=1
    case $1 in
    mpiexec) launcher=("$MPI_LAUNCHER" -launcher rsh -launcher-exec "$CLUSTER/remote-shell" -hosts "${slots%,}") ;;
    mpirun)
        export OMPI_MCA_plm_rsh_agent=$CLUSTER/remote-shell PRTE_MCA_plm_ssh_agent=$CLUSTER/remote-shell
        launcher=("$MPI_LAUNCHER" --allow-run-as-root --bind-to none --host "${slots%,}")
        ;;
    srun-*)
        start_slurm
        launcher=(srun "--mpi=${1#srun-}" --nodes 4 --ntasks-per-node 2)
        ;;
    esac
    "${launcher[@]}" -n 8 "${@:2}" 2>&1 | tee "$JOB/output"
}

# said COUNT REGEX
said() { (($(grep -oE "$2" "$JOB/output" | wc -l) == $1)) || die "expected $1 of: $2"; }

launch_gather() {
    launch "$1" "$FARSIDE/cluster-ranks" gather
    said 8 'rank [0-7] of 8 passed'
}

launch_rust() {
    launch "$1" "$FARSIDE/cluster-ranks" work 4
    said 8 'rank [0-7] of 8 passed'
}

launch_mpi() {
    launch "$1" env FARSIDE_STATS=1 "$FARSIDE/farside" mpi "$BUILT/nodes" 4
    said 1 '^passed$'
    said 8 'farside: rank [0-7]: tcp_operations [1-9]'
    said 8 'farside: rank [0-7]: host_windows 0'
}

launch_example() {
    launch "$1" "$FARSIDE/mpi-communicator"
    said 1 'even ranks add up to 12'
    said 1 'odd ranks add up to 16'
}

launch_refusal() {
    # A subshell in a list would ignore a failed step, but then the message would be missing too.
    ! (launch "$1" "$FARSIDE/cluster-ranks" work 4) || die "the job ran"
    said 8 'srun started 8 ranks without PMI-1 or PMIx.*use .srun --mpi=pmi2.'
}
