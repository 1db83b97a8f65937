# shellcheck shell=bash
# A Slurm cluster for one case: the controller on the front, and a node daemon on each host.

start_slurm() {
    local host state=/run/slurm
    mkdir "$state" /run/munge
    mungekey --keyfile "$state/key"
    munged --key-file "$state/key" --log-file "$state/munged.log" --seed-file "$state/seed"

    export SLURM_CONF=$state/slurm.conf
    # No plug-in here uses cgroups, so the machine's own stay as they are.
    echo 'CgroupPlugin=cgroup/v1' >"$state/cgroup.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=farside
SlurmctldHost=front
SlurmUser=root
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
TmpFS=$TMPDIR
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=host[0-3] CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
    slurmctld -D &
    for host in "${HOSTS[@]}"; do
        "$CLUSTER/on" "$host" slurmd -D &
    done
    await 60 nodes_are_idle || die "Slurm's nodes did not come up"
}

nodes_are_idle() { [[ $(sinfo --noheader --format '%D %T') == '4 idle' ]]; }
