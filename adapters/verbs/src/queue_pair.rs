//! A reliable connection's queue pair, from its making to its being ready to send.

use std::io;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;
use rdma_mummy_sys::ibv_qp_attr_mask as Mask;
use rdma_mummy_sys::*;

use crate::completions::Completions;
use crate::device::Hardware;
use crate::handle::{Handle, blank, outcome};
use crate::inbox::Inbox;
use crate::region::Rights;
use crate::{Error, Port, Result, memlock, stats};

/// The three-bit count allows one more, but soft-RoCE takes that to mean "for ever".
const RETRIES: u8 = 6;
/// As a count of retries for a receiver that is not ready, this means "for ever": a stopped peer
/// is waited for.
const FOR_EVER: u8 = 7;
/// The code for 0.32 ms between those retries.
const NOT_READY_PAUSE: u8 = 10;

/// What each end must know of the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Details {
    gid: [u8; 16],
    number: u32,
    first_packet: u32,
    lid: u16,
    fabric: u8,
    global: u8,
    mtu: u8,
    /// The reads and atomics that it can be serving at once.
    responder_depth: u8,
    padding: [u8; 2],
}

/// The size of a send queue.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) requests: u32,
    pub(crate) spans: u32,
    pub(crate) inline: u32,
}

pub(crate) struct QueuePair {
    pub(crate) handle: Handle<ibv_qp>,
    pub(crate) capacity: Capacity,
    pub(crate) details: Details,
}

impl QueuePair {
    /// A queue pair that receives through `inbox`, and gives its peer `rights`. It has at most the
    /// `wanted` requests and spans, which the caller has kept within the device's limits.
    pub(crate) fn new(
        hardware: &Hardware,
        sends: &Completions,
        inbox: &Inbox,
        wanted: Capacity,
        rights: Rights,
    ) -> Result<Self> {
        let create = |inline| {
            let mut plan: ibv_qp_init_attr = blank();
            (plan.qp_type, plan.srq) = (ibv_qp_type::IBV_QPT_RC, inbox.queue.raw());
            (plan.send_cq, plan.recv_cq) = (sends.0.raw(), inbox.completions.0.raw());
            (plan.cap.max_send_wr, plan.cap.max_send_sge) = (wanted.requests, wanted.spans);
            plan.cap.max_inline_data = inline;
            // SAFETY: the domain and the queues outlive the pair.
            let handle = unsafe {
                Handle::new(ibv_create_qp(hardware.domain.raw(), &raw mut plan), ibv_destroy_qp)
            };
            handle.map(|handle| (handle, Capacity { inline: plan.cap.max_inline_data, ..wanted }))
        };
        // No query gives the limit on inline data, so it can only be tried.
        let sizes = [wanted.inline / 2, wanted.inline / 4, 0];
        let made =
            sizes.into_iter().fold(create(wanted.inline), |made, n| made.or_else(|_| create(n)));
        let (handle, capacity) =
            made.map_err(|cause| memlock::refusal("make a queue pair", cause))?;
        stats::QUEUE_PAIRS.add(1);

        // Packets of an earlier pair with this number must not fit the sequence.
        let mut first_packet = [0; 4];
        rustix::rand::getrandom(&mut first_packet[..3], rustix::rand::GetRandomFlags::empty())
            .map_err(|cause| Error::system("draw a packet number", cause))?;
        let port = &hardware.port;
        let details = Details {
            // SAFETY: the number never changes.
            number: unsafe { (*handle.raw()).qp_num },
            first_packet: u32::from_le_bytes(first_packet),
            responder_depth: hardware.limits.max_qp_rd_atom.min(16) as u8,
            ..Details::of(port)
        };
        let pair = Self { handle, capacity, details };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        pair.enter(ibv_qp_state::IBV_QPS_INIT, mask, |to| {
            (to.port_num, to.pkey_index) = (port.number, port.partition);
            to.qp_access_flags = rights.0;
        })
        .map_err(|cause| Error::system("initialize a queue pair", cause))?;
        Ok(pair)
    }

    pub(crate) fn number(&self) -> u32 {
        self.details.number
    }

    fn enter(
        &self,
        state: ibv_qp_state::Type,
        mask: Mask,
        set: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        let mut attributes: ibv_qp_attr = blank();
        attributes.qp_state = state;
        set(&mut attributes);
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the pair lives.
        outcome(unsafe { ibv_modify_qp(self.handle.raw(), &raw mut attributes, mask) })
    }

    /// Makes the pair ready to receive from `peer`, and to send to it.
    pub(crate) fn connect(&self, hardware: &Hardware, peer: &Details) -> Result<()> {
        let (own, port) = (&self.details, &hardware.port);
        if peer.fabric != own.fabric {
            let message = format!("its RDMA port is on another kind of network than {port}");
            return Err(Error::new(ErrorClass::Unreachable, message));
        }
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let receiving =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retrying = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let sending = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter(ibv_qp_state::IBV_QPS_RTR, path | receiving, |to| {
            address(&mut to.ah_attr, port, peer);
            (to.path_mtu, to.dest_qp_num) = (own.mtu.min(peer.mtu).into(), peer.number);
            (to.rq_psn, to.min_rnr_timer) = (peer.first_packet, NOT_READY_PAUSE);
            to.max_dest_rd_atomic = own.responder_depth;
        })
        .and_then(|()| {
            self.enter(ibv_qp_state::IBV_QPS_RTS, retrying | sending, |to| {
                (to.retry_cnt, to.rnr_retry) = (RETRIES, FOR_EVER);
                (to.timeout, to.sq_psn) = (timeout_code(hardware.patience), own.first_packet);
                to.max_rd_atomic =
                    hardware.limits.max_qp_init_rd_atom.min(peer.responder_depth.into()) as u8;
            })
        })
        .map_err(|cause| {
            let gid = std::net::Ipv6Addr::from(peer.gid).to_canonical();
            let message = format!("{port} cannot reach its RDMA port at {gid}: {cause}");
            Error::new(ErrorClass::Unreachable, message)
        })
    }

    /// Ends the connection, so that the pair takes no more receive buffers.
    pub(crate) fn close(&self) {
        // This fails only on a device that has stopped altogether.
        let _ = self.enter(ibv_qp_state::IBV_QPS_ERR, Mask(0), |_| {});
    }
}

impl Details {
    fn of(port: &Port) -> Self {
        Self {
            gid: port.gid.octets(),
            lid: port.lid,
            fabric: port.fabric as u8,
            global: port.global.into(),
            mtu: port.mtu as u8,
            ..Self::zeroed()
        }
    }
}

/// Addresses `peer` by LID inside an InfiniBand subnet, and by GID otherwise.
fn address(to: &mut ibv_ah_attr, port: &Port, peer: &Details) {
    (to.port_num, to.dlid) = (port.number, peer.lid);
    let same_subnet = port.gid.octets()[..8] == peer.gid[..8];
    if port.global || peer.global != 0 || !same_subnet {
        to.is_global = 1;
        to.grh.dgid.raw = peer.gid;
        // RoCE v2 makes the hop limit the IP packet's, so 1 would stop at the first router.
        (to.grh.sgid_index, to.grh.hop_limit) = (port.gid_index, 255);
    }
}

/// The code for the time after which a packet is sent again: 4.096 µs times 2 to its power.
///
/// A device may take four times that over each try, and all of them must fit in `patience`. More
/// than a second would only slow the recovery from a lost packet.
fn timeout_code(patience: Duration) -> u8 {
    let ticks = patience.as_nanos() / (4 * (u128::from(RETRIES) + 1) * 4096);
    ticks.max(1).ilog2().clamp(12, 18) as u8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fabric::{self, InfiniBand, RoceIpv4};

    /// The LID, and the GID if there is a global route header.
    fn route(own: &Port, fabric: Fabric, gid: &str, global: bool) -> (u16, Option<String>) {
        let peer = Port::example("peer", fabric, gid, 1);
        let details = Details { lid: 7, global: global.into(), ..Details::of(&peer) };
        let mut to = blank::<ibv_qp_attr>().ah_attr;
        address(&mut to, own, &details);
        // SAFETY: any bytes are a GID.
        let gid = std::net::Ipv6Addr::from(unsafe { to.grh.dgid.raw });
        (to.dlid, (to.is_global == 1).then(|| gid.to_string()))
    }

    #[test]
    fn infiniband_goes_by_lid_unless_a_header_is_needed() {
        let own = Port::example("own", InfiniBand, "fe80::1", 1);
        assert_eq!(route(&own, InfiniBand, "fe80::2", false), (7, None));
        assert_eq!(route(&own, InfiniBand, "fe80::2", true), (7, Some("fe80::2".into())));
        assert_eq!(route(&own, InfiniBand, "fec0::2", false), (7, Some("fec0::2".into())));
    }

    #[test]
    fn roce_goes_by_gid() {
        let own = Port::example("own", RoceIpv4, "::ffff:192.0.2.1", 1);
        let peer = "::ffff:192.0.2.2";
        assert_eq!(route(&own, RoceIpv4, peer, true).1.as_deref(), Some(peer));
    }

    #[test]
    fn the_slowest_retries_fit_the_patience() {
        for seconds in [1, 2, 30, 3600] {
            let patience = Duration::from_secs(seconds);
            let slowest = Duration::from_nanos((7 * 4 * 4096) << timeout_code(patience));
            assert!(slowest <= patience && slowest > patience.min(Duration::from_secs(30)) / 2);
        }
    }
}
