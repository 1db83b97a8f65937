# shellcheck shell=bash
# Builds hosts and the networks between them, and makes those networks worse.
#
# The case's own namespace, `front`, holds the switches. Interface NAME of a host is joined to the
# bridge NAME there, at the port HOST-NAME. No host has a route to anywhere else.

HOSTS=(host0 host1 host2 host3)

# A host shares only files with the others, so shared memory cannot stand in for the network.
make_hosts() {
    local host
    hostname front
    echo '127.0.0.1 localhost' >/run/hosts
    printf '%s: files\n' hosts passwd group >/run/nsswitch.conf
    mount --bind /run/hosts /etc/hosts
    mount --bind /run/nsswitch.conf /etc/nsswitch.conf
    mkdir /run/machines
    for host in "${HOSTS[@]}"; do
        ip netns add "$host"
        ip -n "$host" link set lo up
    done
    for host in "${HOSTS[@]}"; do
        # shellcheck disable=SC2016
        ip netns exec "$host" unshare --uts --ipc --pid --mount --kill-child bash -ec '
            read -r outer_pid _ </proc/self/stat
            hostname "$0"
            mount -t proc none /proc
            mount -t tmpfs none /dev/shm
            mount -t tmpfs none "$TMPDIR"
            echo "$outer_pid" >"/run/machines/$0"
            sleep infinity & wait' "$host" &
        disown
    done
    for host in "${HOSTS[@]}"; do
        await 20 test -s "/run/machines/$host" || die "$host did not start"
    done
}

# add_addresses INTERFACE PATTERN: host number N gets the address PATTERN, with N + 1 for its %d.
add_addresses() {
    local number address flags=()
    [[ $2 != *:* ]] || flags=(nodad)
    for number in "${!HOSTS[@]}"; do
        address=${2/\%d/$((number + 1))}
        ip -n "${HOSTS[number]}" address add "$address" dev "$1" "${flags[@]}"
    done
}

# add_network INTERFACE PATTERN: a switch that joins all hosts.
add_network() {
    local host
    ip link add "$1" up type bridge mcast_snooping 0
    for host in "${HOSTS[@]}"; do
        ip link add "$host-$1" up master "$1" type veth peer name "$1" netns "$host"
        ip -n "$host" link set "$1" up
    done
    add_addresses "$1" "$2"
    for host in "${HOSTS[@]}"; do
        await 20 forwards "$host-$1" || die "$host's link did not come up"
    done
}

# Four hosts on one IPv4 network, which know each other and the front by name.
make_cluster() {
    local number
    make_hosts
    add_network eth0 10.77.0.%d/24
    ip address add 10.77.0.254/24 dev eth0
    echo '10.77.0.254 front' >>/run/hosts
    for number in "${!HOSTS[@]}"; do
        echo "10.77.0.$((number + 1)) ${HOSTS[number]}" >>/run/hosts
    done
}

# drop MATCH...: the switches discard, without a word, the frames that an nftables expression matches.
drop() {
    nft -f - <<END
add table bridge faults
add chain bridge faults forward { type filter hook forward priority 0; }
add rule bridge faults forward $* counter drop
END
}

stop_dropping() { nft delete table bridge faults; }

# received_bytes INTERFACE: by all hosts together.
received_bytes() {
    local host
    for host in "${HOSTS[@]}"; do
        cat "/proc/$(<"/run/machines/$host")/net/dev"
    done | awk -v name="$1:" '$1 == name { sum += $2 } END { printf "%.0f", sum }'
}

# One packet in a hundred is lost. Linux would wait 200 ms to send it again, which proves nothing more.
add_loss() {
    local host
    drop 'ether type ip numgen random mod 100 == 0'
    for host in "${HOSTS[@]}"; do
        ip -n "$host" route change 10.77.0.0/24 dev eth0 proto kernel scope link rto_min 5ms
    done
}

# Every packet takes 1 ms to leave its host. The delay is made in user space, as not every kernel has netem.
add_delay() {
    local host
    for host in "${HOSTS[@]}"; do
        ip tuntap add "$host-near" mode tap
        ip tuntap add "$host-far" mode tap
        ip link add "$host-line" up type bridge
        ip link set "$host-eth0" master "$host-line"
        ip link set "$host-near" up master "$host-line"
        ip link set "$host-far" up master eth0
        vde_switch --daemon --hub --tap "$host-near" --sock "/run/$host-hub"
        sleep infinity | wirefilter -v "/run/$host-hub:tap://$host-far" -d LR1 >/dev/null &
    done
    for host in "${HOSTS[@]}"; do
        await 20 forwards "$host-near" || die "$host's hub did not start"
        await 20 forwards "$host-far" || die "$host's delay line did not start"
    done
}

forwards() { [[ $(bridge link show dev "$1") == *'state forwarding'* ]]; }
