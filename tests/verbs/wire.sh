# shellcheck shell=bash
# The part `wire`: ranks on two ports of their own, and what they say when those stay active but no
# longer hear each other. It changes the machine's network, so it runs only in the guest.

# Two more devices, rxe1 and rxe2, at the ends of one wire. The directory $RUN/only-RANK gets the
# device file of one of them.
lay_wire() {
    local end file
    ip link add wire1 address 02:00:00:00:00:01 type veth peer wire2 address 02:00:00:00:00:02 || return
    for end in 1 2; do
        ip address add "198.51.100.$end/24" dev "wire$end" && ip link set "wire$end" up &&
            ip neighbour add "198.51.100.$((3 - end))" lladdr "02:00:00:00:00:0$((3 - end))" dev "wire$end" &&
            rdma link add "rxe$end" type rxe netdev "wire$end" || return
        file=$(grep -l "rxe$end" /sys/class/infiniband_verbs/*/ibdev) && file=${file%/*} &&
            mkdir "$RUN/only-$((end - 1))" && cp -a "/dev/infiniband/${file##*/}" "$RUN/only-$((end - 1))" || return
    done
    set_wire 1
}

# set_wire 1|0: whether it carries packets. Both ends are this machine's, which by default drops a
# packet that arrives from one of its own addresses.
set_wire() { echo "$1" >/proc/sys/net/ipv4/conf/all/accept_local; }

# cut_in_mid_job: cuts the wire once it has carried hundreds more packets.
cut_in_mid_job() {
    local counter=/sys/class/infiniband/rxe2/ports/1/hw_counters/rcvd_pkts before
    before=$(<"$counter")
    until (($(<"$counter") > before + 300)); do sleep 0.05; done
    set_wire 0
}

part_wire() {
    prepare 'lay a wire between two ports' lay_wire || return
    # Two ranks that count as two nodes, each of which sees one device.
    # shellcheck disable=SC2016
    local job=(env FARSIDE_STATS=1 FARSIDE_TIMEOUT=10 "RUN=$RUN" "$FARSIDE/farside" run -n 2 unshare -m bash -c
        'mount --bind "$RUN/only-$PMI_RANK" /dev/infiniband && FARSIDE_NODE=$PMI_RANK exec "$@"' -
        "$FARSIDE/stencil" --size 64 --steps)
    local silent='its RDMA port does not answer' cutter
    local unreached="rxe[12]:1:[0-9], RoCE v2, 198.51.100.* does not reach rank [01]: $silent"

    says 'verbs crosses a wire between two ports' 0 'rank 0: verbs_operations [1-9]' -- "${job[@]}" 4
    cut_in_mid_job &
    cutter=$!
    says 'a port that falls silent fails the job, and its rank is named' 1 \
        "rank [01] cannot be reached: ($silent|the RDMA connection has failed at its end)" -- "${job[@]}" 1000000000
    kill "$cutter" 2>/dev/null
    set_wire 0
    says 'ports that do not hear each other put auto on TCP, and it says so' 0 \
        "going on without the verbs route: $unreached" 'rank 0: tcp_operations [1-9]' -- "${job[@]}" 4
    says 'they stop a job that forces verbs' 1 "the verbs route is unavailable: $unreached" -- \
        env FARSIDE_ROUTE=verbs "${job[@]}" 4
    says 'they stop a job that names its port' 1 "the verbs route is unavailable: $unreached" -- \
        env FARSIDE_VERBS_DEVICE=:1 "${job[@]}" 4
}
