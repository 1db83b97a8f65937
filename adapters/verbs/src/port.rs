//! Finds the best active port, and the best of its GIDs.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::{fmt, io, slice};

use farside_core::ErrorClass;
use rdma_mummy_sys::*;

use crate::handle::{Handle, blank, outcome};
use crate::{Choice, Error, Result};

/// The kind of network. Two ports can be connected only if theirs is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Fabric {
    /// RoCE v1, which does not cross routers.
    RoceV1 = 1,
    /// RoCE v2 over IPv6.
    RoceIpv6,
    /// RoCE v2 over IPv4.
    RoceIpv4,
    /// InfiniBand.
    InfiniBand,
}

/// The port that a process uses.
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) device: String,
    pub(crate) number: u8,
    pub(crate) fabric: Fabric,
    pub(crate) lid: u16,
    pub(crate) gid: Ipv6Addr,
    pub(crate) gid_index: u8,
    /// The place of its partition's key in the port's table.
    pub(crate) partition: u16,
    /// Whether every packet needs a global route header.
    pub(crate) global: bool,
    pub(crate) mtu: ibv_mtu::Type,
    pub(crate) max_message: u32,
    megabits: u32,
}

impl Port {
    /// The kind of network.
    pub fn fabric(&self) -> Fabric {
        self.fabric
    }

    /// The most bytes of data in one packet.
    pub(crate) fn packet_len(&self) -> u64 {
        128 << self.mtu
    }

    /// Higher is better. A link-local address on Ethernet usually means a port that nobody set up.
    fn merit(&self) -> impl Ord {
        let configured = self.fabric == Fabric::InfiniBand || !is_link_local(self.gid);
        (
            configured,
            self.megabits,
            self.fabric,
            Reverse((&self.device, self.number, self.gid_index)),
        )
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, number, gid_index, lid, .. } = self;
        write!(f, "{device}:{number}:{gid_index}, ")?;
        match self.fabric {
            Fabric::InfiniBand => write!(f, "InfiniBand, LID {lid}"),
            Fabric::RoceV1 => write!(f, "RoCE v1, {}", self.gid.to_canonical()),
            _ => write!(f, "RoCE v2, {}", self.gid.to_canonical()),
        }?;
        write!(f, ", {} Gb/s, MTU {}", f64::from(self.megabits) / 1e3, self.packet_len())
    }
}

fn is_link_local(gid: Ipv6Addr) -> bool {
    gid.to_ipv4_mapped().map_or(gid.is_unicast_link_local(), |address| address.is_link_local())
}

/// The nominal rate of a link, from InfiniBand's codes for its width and its lanes' speed.
fn megabits(width: u8, speed: u8) -> u32 {
    let decode = |code: u8, values: &[u32]| {
        values.get(code.trailing_zeros() as usize).copied().unwrap_or(values[0])
    };
    let speeds = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    decode(width, &[1, 4, 8, 12, 2]) * decode(speed, &speeds)
}

/// The place of the first of `keys` that makes a port a full member of a partition, or else 0.
///
/// Two limited members cannot reach each other, and on a shared fabric that is all that the first
/// key makes them. The top bit means full membership, and a key with no other bit is an empty entry.
fn first_full_partition(mut keys: impl Iterator<Item = u16>) -> u16 {
    keys.position(|key| key > 0x8000).unwrap_or(0) as u16
}

/// Opens the device that has the best port among those that `choice` allows. `first` runs once the
/// library has read its settings, and before any device is opened.
pub(crate) fn open_best(
    choice: &Choice,
    first: impl FnOnce(),
) -> Result<(Handle<ibv_context>, Port)> {
    let unavailable = |why: &dyn fmt::Display| Error::new(ErrorClass::Unreachable, why);
    let mut count = 0;
    // SAFETY: the call has no requirements.
    let list = unsafe { ibv_get_device_list(&raw mut count) };
    if list.is_null() {
        let cause = io::Error::last_os_error();
        return Err(match cause.raw_os_error() {
            // The bindings' answer when they could not load the library.
            Some(libc::EOPNOTSUPP) => unavailable(&"libibverbs.so.1 is not installed"),
            Some(libc::ENOSYS) => unavailable(&"the kernel has no RDMA support loaded"),
            _ => Error::system("list the RDMA devices", cause),
        });
    }

    if count != 0 {
        first();
    }
    let (mut best, mut names, mut objections) = (None::<(_, Port)>, Vec::new(), Vec::new());
    // SAFETY: the list has `count` devices, each with a name, and lasts until it is freed. Those
    // that were opened outlive it.
    unsafe {
        for &device in slice::from_raw_parts(list, count as usize) {
            let name = CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into_owned();
            if choice.device.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(&name)) {
                match open(device, &name, choice) {
                    Ok(found) if best.as_ref().is_some_and(|b| b.1.merit() > found.1.merit()) => {}
                    Ok(found) => best = Some(found),
                    Err(why) => objections.push(format!("{name}: {why}")),
                }
            }
            names.push(name);
        }
        ibv_free_device_list(list);
    }
    best.ok_or_else(|| match &choice.device {
        _ if names.is_empty() => unavailable(&"libibverbs finds no RDMA device"),
        Some(wanted) if objections.is_empty() => unavailable(&format_args!(
            "there is no RDMA device {wanted}, only {}",
            names.join(", ")
        )),
        _ => unavailable(&objections.join("; ")),
    })
}

/// The device and its best port, or why it cannot be used.
///
/// # Safety
///
/// `device` is in a list that has not been freed.
unsafe fn open(
    device: *mut ibv_device,
    name: &str,
    choice: &Choice,
) -> Result<(Handle<ibv_context>, Port), String> {
    // SAFETY: the caller's promise.
    let context = unsafe {
        if (*device).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
            return Err("it is neither InfiniBand nor RoCE".into());
        }
        Handle::new(ibv_open_device(device), ibv_close_device)
    };
    let context = context.map_err(|cause| format!("it cannot be opened: {cause}"))?;
    let limits = limits(&context).map_err(|cause| format!("it cannot be queried: {cause}"))?;
    if limits.max_srq == 0 || limits.max_qp_rd_atom == 0 || limits.max_qp_init_rd_atom == 0 {
        return Err("it lacks shared receive queues or RDMA reads".into());
    }
    let numbers = match choice.port {
        Some(number) if number > limits.phys_port_cnt => {
            return Err(format!("it has no port {number}, the last is {}", limits.phys_port_cnt));
        }
        Some(number) => number..=number,
        None => 1..=limits.phys_port_cnt,
    };
    let (mut ports, mut objections) = (Vec::new(), Vec::new());
    for number in numbers {
        match addresses(&context, name, number, choice.gid_index) {
            Ok(found) => ports.extend(found),
            Err(why) => objections.push(format!("port {number} {why}")),
        }
    }
    let best = ports.into_iter().max_by(|a, b| a.merit().cmp(&b.merit()));
    Ok((context, best.ok_or_else(|| objections.join(", "))?))
}

pub(crate) fn limits(context: &Handle<ibv_context>) -> io::Result<ibv_device_attr> {
    let mut limits = blank();
    // SAFETY: the context is open.
    outcome(unsafe { ibv_query_device(context.raw(), &raw mut limits) }).map(|()| limits)
}

/// The port once for each of its GIDs, or what is wrong with it.
fn addresses(
    context: &Handle<ibv_context>,
    device: &str,
    number: u8,
    gid_index: Option<u8>,
) -> Result<Vec<Port>, String> {
    let mut port: ibv_port_attr = blank();
    // SAFETY: the context is open.
    outcome(unsafe { ibv_query_port(context.raw(), number, &raw mut port) })
        .map_err(|cause| format!("cannot be queried: {cause}"))?;
    match port.state {
        ibv_port_state::IBV_PORT_ACTIVE => {}
        ibv_port_state::IBV_PORT_INIT => return Err("is waiting for a subnet manager".into()),
        _ => return Err("is not active".into()),
    }
    let ethernet = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
    let partition = first_full_partition((0..port.pkey_tbl_len).map(|index| {
        let mut key = 0;
        // SAFETY: the context is open. If the call fails, the key stays empty.
        unsafe { ibv_query_pkey(context.raw(), number, index.into(), &raw mut key) };
        u16::from_be(key)
    }));
    // An address handle has eight bits for the index.
    let indices = (0..=u8::MAX).take(port.gid_tbl_len as usize);
    let indices = indices.filter(|&index| gid_index.is_none_or(|wanted| wanted == index));
    let found = indices.filter_map(|gid_index| {
        let mut entry: ibv_gid_entry = blank();
        // SAFETY: the context is open, and any bytes are a GID.
        let gid = unsafe {
            let (number, index) = (number.into(), gid_index.into());
            outcome(ibv_query_gid_ex(context.raw(), number, index, &raw mut entry, 0)).ok()?;
            Ipv6Addr::from(entry.gid.raw)
        };
        let fabric = match entry.gid_type {
            _ if !ethernet => Fabric::InfiniBand,
            IBV_GID_TYPE_ROCE_V2 if gid.to_ipv4_mapped().is_some() => Fabric::RoceIpv4,
            IBV_GID_TYPE_ROCE_V2 => Fabric::RoceIpv6,
            _ => Fabric::RoceV1,
        };
        Some(Port {
            device: device.into(),
            number,
            fabric,
            lid: port.lid,
            gid,
            gid_index,
            partition,
            global: ethernet || u32::from(port.flags) & IBV_QPF_GRH_REQUIRED != 0,
            mtu: port.active_mtu,
            max_message: port.max_msg_sz,
            megabits: megabits(port.active_width, port.active_speed),
        })
    });
    let found: Vec<Port> = found.collect();
    match gid_index {
        _ if !found.is_empty() => Ok(found),
        Some(index) => Err(format!("has no GID at index {index}")),
        None => Err("has no GID that can be read here, which needs rdma-core 32 or later".into()),
    }
}

/// The bindings leave these two out of <infiniband/verbs.h>.
const IBV_LINK_LAYER_ETHERNET: u32 = 2;
const IBV_QPF_GRH_REQUIRED: u32 = 1;

#[cfg(test)]
impl Port {
    pub(crate) fn example(device: &str, fabric: Fabric, gid: &str, megabits: u32) -> Self {
        Self {
            device: device.into(),
            number: 1,
            fabric,
            lid: 0,
            gid: gid.parse().unwrap(),
            gid_index: 0,
            partition: 0,
            global: fabric != Fabric::InfiniBand,
            mtu: ibv_mtu::IBV_MTU_4096,
            max_message: 1 << 30,
            megabits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fabric::*;
    use super::*;

    #[test]
    fn ports_rank_by_address_then_speed_then_fabric_then_name() {
        let best_first = [
            Port::example("b", RoceIpv4, "::ffff:192.0.2.1", 200_000),
            Port::example("a", InfiniBand, "fe80::1", 100_000),
            Port::example("b", InfiniBand, "fe80::1", 100_000),
            Port::example("a", RoceIpv4, "::ffff:192.0.2.1", 100_000),
            Port::example("a", RoceIpv6, "2001:db8::1", 100_000),
            Port::example("a", RoceV1, "::ffff:192.0.2.1", 100_000),
            Port::example("a", RoceIpv4, "::ffff:169.254.0.1", 400_000),
            Port::example("a", RoceIpv6, "fe80::1", 400_000),
        ];
        for pair in best_first.windows(2) {
            assert!(pair[0].merit() > pair[1].merit(), "{} should beat {}", pair[0], pair[1]);
        }
    }

    #[test]
    fn a_limited_membership_is_the_last_resort() {
        let tables = [[0xffff, 0x8001, 0], [0x7fff, 0x8000, 0x800b], [0x7fff, 0, 0]];
        assert_eq!(tables.map(|keys| first_full_partition(keys.into_iter())), [0, 2, 0]);
    }

    #[test]
    fn rates_follow_the_codes() {
        // 1X SDR, 4X EDR, 2X HDR, 4X NDR, and codes that mean nothing.
        let codes = [(1, 1), (2, 32), (16, 64), (2, 128), (0, 0)];
        let rates = codes.map(|(width, speed)| megabits(width, speed));
        assert_eq!(rates, [2_500, 100_000, 100_000, 400_000, 2_500]);
    }
}
