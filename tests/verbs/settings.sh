# shellcheck shell=bash
# The part `settings`: what a user sees of the choice of port and of the locked-memory limit.

# says NAME STATUS REGEX... -- COMMAND...: COMMAND ends with STATUS, and its output matches each REGEX.
says() {
    local name=$1 status=$2 patterns=() pattern log=$RUN/said
    [[ $name == *"$TEXT"* ]] || return 0
    for pattern in "${@:3}"; do [[ $pattern == -- ]] && break || patterns+=("$pattern"); done
    timeout 120 "${@:4+${#patterns[@]}}" </dev/null >"$log" 2>&1
    (($? == status)) || { fail "$name" "expected status $status" "$log" && return; }
    for pattern in "${patterns[@]}"; do
        grep -qE -- "$pattern" "$log" || { fail "$name" "nothing matches $pattern" "$log" && return; }
    done
    PASSED=$((PASSED + 1))
    echo "ok   $name"
}

part_settings() {
    local chosen device info=("$FARSIDE/farside" info)
    chosen=$(port "$FARSIDE/farside") && chosen=${chosen%%,*} device=${chosen%%:*}
    # Two ranks that count as two nodes, so that the route is farside's choice.
    # shellcheck disable=SC2016
    local job=("$FARSIDE/farside" run -n 2 bash -c 'FARSIDE_NODE=$PMI_RANK exec "$@"' -
        "$FARSIDE/stencil" --size 64 --steps 4)
    local limit='locked-memory limit \(RLIMIT_MEMLOCK\) is 64 KiB; raise it with .ulimit -l unlimited'
    local limited=(prlimit --memlock=65536 "${UNPRIVILEGED[@]}" env FARSIDE_STATS=1)

    says 'a choice may have spaces and capitals' 0 "verbs +available: $chosen," -- \
        env "FARSIDE_VERBS_DEVICE= ${chosen^^} " "${info[@]}"
    says 'an unknown device is named, with those that exist' 0 "no RDMA device nothing0, only .*$device" -- \
        env FARSIDE_VERBS_DEVICE=nothing0 "${info[@]}"
    says 'an unknown port is named' 0 "verbs +unavailable: $device: it has no port 200" -- \
        env "FARSIDE_VERBS_DEVICE=$device:200" "${info[@]}"
    says 'an empty GID entry is named' 0 'has no GID at index 254' -- \
        env "FARSIDE_VERBS_DEVICE=${chosen%:*}:254" "${info[@]}"
    says 'a choice that cannot be read stops the job' 1 'FARSIDE_VERBS_DEVICE is "a:b", but .* needs a port' -- \
        env FARSIDE_VERBS_DEVICE=a:b "${job[@]}"
    says 'a device that was asked for is not done without' 1 'verbs route is unavailable: there is no RDMA device' -- \
        env FARSIDE_VERBS_DEVICE=nothing0 "${job[@]}"
    says 'auto prefers verbs' 0 'rank 0: verbs_operations [1-9]' -- env FARSIDE_STATS=1 "${job[@]}"
    says 'TCP can still be forced' 0 'rank 0: tcp_operations [1-9]' -- \
        env FARSIDE_STATS=1 FARSIDE_ROUTE=tcp "${job[@]}"
    says 'info names a low locked-memory limit' 0 "verbs +unavailable: .*$limit" -- "${limited[@]}" "${info[@]}"
    says 'a low limit stops a job that forces verbs' 1 "$limit" -- "${limited[@]}" FARSIDE_ROUTE=verbs "${job[@]}"
    says 'a low limit puts auto on TCP, and it says so' 0 "going on without the verbs route: .*$limit" \
        'rank 0: tcp_operations [1-9]' -- "${limited[@]}" "${job[@]}"
    says 'a window past the limit is served by messages, and says so' 0 \
        "cannot register a window of 1048576 bytes, so it is served by messages: .*${limit/64/1024}" -- \
        prlimit --memlock=1048576 "${UNPRIVILEGED[@]}" env CONFORMANCE_VERBS=1 "$FARSIDE/conformance" \
        --as-launcher verbs::keys::a_fork_takes_no_page_from_the_device::verbs 2
}
