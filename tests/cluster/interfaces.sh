# shellcheck shell=bash
# The part `interfaces`: ranks find a way to each other, or take the one that they are told to,
# and let nobody else in.

job_works() {
    start_ranks work "${#HOSTS[@]}"
    ranks_succeed
}

# job_fails REGEX: every rank ends with an error that matches.
job_fails() {
    local pid
    start_ranks work "${#HOSTS[@]}" 2>"$JOB/errors"
    for pid in "${PIDS[@]}"; do
        ! wait "$pid" || die "a rank succeeded"
    done
    cat "$JOB/errors"
    (($(grep -cE "$1" "$JOB/errors") == ${#PIDS[@]})) || die "not every rank said: $1"
}

interfaces_ipv4() {
    make_cluster
    job_works
}

interfaces_ipv6() {
    make_hosts
    add_network eth0 fd77::%d/64
    job_works
}

interfaces_one_family_works() {
    make_cluster
    add_addresses eth0 fd77::%d/64
    drop ether type ip
    job_works
}

# The kernel then refuses a socket any other congestion control.
interfaces_locked_to_bbr() {
    local host
    make_cluster
    for host in "${HOSTS[@]}"; do
        ip -n "$host" route change 10.77.0.0/24 dev eth0 proto kernel scope link congctl lock bbr
    done
    job_works
}

# Ahead of the one network that works, each host has four interfaces that do not.
interfaces_cluttered() {
    local host
    make_hosts
    for host in "${HOSTS[@]}"; do
        ip -n "$host" link add docker0 up type veth peer name container
        ip -n "$host" link set container up
        ip -n "$host" link add private up type veth peer name unplugged
        ip -n "$host" link set unplugged up
    done
    # One address on every host, where a connection reaches the wrong one.
    add_addresses docker0 172.17.0.1/16
    # Subnets that the other hosts have no route to.
    add_addresses private 10.1.%d.1/24
    # A switch that lets nothing through, and one whose firewall lets only ARP through.
    add_network dead 10.2.0.%d/24
    add_network walled 10.3.0.%d/24
    for host in "${HOSTS[@]}"; do
        drop iifname "$host-dead"
        drop iifname "$host-walled" ether type != arp
    done
    add_network eth0 10.77.0.%d/24
    job_works
}

# only_uses INTERFACE SETTING: of two networks that work, the setting picks this one.
only_uses() {
    local other=eth0
    [[ $1 != eth0 ]] || other=eth1
    make_cluster
    add_network eth1 10.78.0.%d/24
    export FARSIDE_INTERFACE=$2
    job_works
    echo "$1 carried $(received_bytes "$1") bytes, and $other $(received_bytes "$other")"
    # Each host gets a megabyte from another. An idle network carries only IPv6's announcements.
    (($(received_bytes "$1") > 4000000 && $(received_bytes "$other") < 40000))
}

interfaces_chosen_by_name() { only_uses eth1 eth1; }
interfaces_chosen_by_address() { only_uses eth1 '10.78.0.1, 10.78.0.2,10.78.0.3 ,10.78.0.4'; }
interfaces_chosen_by_subnet() { only_uses eth0 10.77.0.0/16; }

interfaces_chosen_absent() {
    make_cluster
    FARSIDE_INTERFACE=ib0 job_fails 'FARSIDE_INTERFACE.*ib0'
}

# The setting is obeyed even where another network would work.
interfaces_chosen_dead() {
    make_cluster
    add_network eth1 10.78.0.%d/24
    drop ip daddr 10.78.0.0/24
    FARSIDE_INTERFACE=eth1 FARSIDE_TIMEOUT=4 job_fails '(PROC_FAILED|UNREACHABLE).*rank [0-7]'
}

# listening HOST: prints ADDRESS:PORT for each of its listeners.
listening() { ip netns exec "$1" ss --no-header --listening --tcp --numeric | awk '{ print $4 }'; }

interfaces_one_host_listens_on_loopback() {
    make_cluster
    HOSTS=(host0 host0 host0 host0)
    FARSIDE_ROUTE=tcp start_ranks wait fence
    await 30 all_ready || die "the ranks did not get ready"
    listening host0 | tee "$JOB/listening"
    [[ -s $JOB/listening ]] || die "nobody listens"
    ! grep -qvE '^(127\.0\.0\.1|\[::1\]):' "$JOB/listening" || die "a rank listens to the network"
    touch "$JOB/struck" "$JOB/over"
    ranks_succeed
}

# strangers COUNT ADDRESS:PORT...: a third say nothing, a third start a response, and a third send a wrong one.
strangers() {
    local address count stranger
    for address in "${@:2}"; do
        for ((count = 0; count < $1; count++)); do
            exec {stranger}<>"/dev/tcp/${address/://}"
            printf '%*s' $((count % 3 * 40)) '' >&"$stranger"
        done
    done
}

# The front, which is not in the job, keeps host3's pools of unproven connections full, while most of the
# ranks call rank 6 for the first time. If each stranger were given its five seconds, those that came
# first would outlast the case's limit.
strangers_delay_nobody() {
    local addresses held round
    prepare_to_strike first
    ulimit -n "$(ulimit -Hn)"
    mapfile -t addresses < <(listening host3 | grep '^10\.77\.0\.4:')
    strangers 3000 "${addresses[@]}"
    for ((round = 0; round < 300; round++)); do
        strangers 15 "${addresses[@]}"
        sleep 0.2
    done &
    await 20 pools_are_full || die "host3 holds $held connections of strangers"
    touch "$JOB/struck" "$JOB/over"
    ranks_succeed
    echo "note: beside $held strangers"
}

# Each of host3's two ranks has room for 128, and drops a wrong response at once.
pools_are_full() {
    held=$(ip netns exec host3 ss --no-header --tcp --numeric state established dst 10.77.0.254 | wc -l)
    ((held > 200 && held <= 256))
}
