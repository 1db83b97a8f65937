//! Chooses the addresses at which this host is called, and the order in which to try another's.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;
use farside_shm::{Error, Result};
use if_addrs::{IfAddr, Interface};
use ipnet::IpNet;

/// Up to eight addresses of one host, the preferred first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Addresses([[u8; 16]; 8]);

impl Addresses {
    /// This host's addresses. If `choice` is blank they are those of every interface that is up,
    /// except loopback. Otherwise it lists interface names, addresses and subnets, with commas.
    ///
    /// ```
    /// use farside_tcp::Addresses;
    ///
    /// assert_eq!(Addresses::find(" 127.0.0.0/8 ")?.to_string(), "127.0.0.1");
    /// assert!(Addresses::find("no-such-interface").is_err());
    /// # Ok::<(), farside_shm::Error>(())
    /// ```
    pub fn find(choice: &str) -> Result<Self> {
        let all = if_addrs::get_if_addrs()
            .map_err(|cause| Error::system("list the interfaces", cause))?;
        choose(all, choice)
    }

    /// The addresses.
    pub fn iter(&self) -> impl Iterator<Item = IpAddr> + Clone {
        let all = self.0.iter().map(|&octets| Ipv6Addr::from(octets));
        all.filter(|address| !address.is_unspecified()).map(|address| address.to_canonical())
    }

    /// The addresses in the order in which this host should try them.
    pub(crate) fn candidates(&self) -> Vec<IpAddr> {
        let mut candidates: Vec<_> = self.iter().collect();
        if candidates.len() > 1 {
            rank(&mut candidates, &if_addrs::get_if_addrs().unwrap_or_default());
        }
        candidates
    }
}

impl FromIterator<IpAddr> for Addresses {
    fn from_iter<I: IntoIterator<Item = IpAddr>>(addresses: I) -> Self {
        let mut all = Self::zeroed();
        for (slot, address) in all.0.iter_mut().zip(addresses) {
            *slot = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
        }
        all
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(|address| address.to_string())).join(", "))
    }
}

fn subnet(interface: &Interface) -> IpNet {
    let prefix = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    IpNet::new(interface.ip(), prefix).unwrap_or(interface.ip().into())
}

fn choose(mut all: Vec<Interface>, choice: &str) -> Result<Addresses> {
    all.sort_by_key(|interface| (interface.is_link_local(), interface.ip().is_ipv6()));
    let names = |item: &str, interface: &Interface| match item.parse::<IpNet>() {
        Ok(subnet) => subnet.contains(&interface.ip()),
        Err(_) => item.parse() == Ok(interface.ip()) || item.eq_ignore_ascii_case(&interface.name),
    };
    let items: Vec<_> = choice.split([',', ' ']).filter(|item| !item.is_empty()).collect();
    let place = |interface: &Interface| match items.is_empty() {
        true => (interface.is_oper_up() && !interface.is_loopback()).then_some(0),
        // Hosts may differ, so it is enough that one item matches.
        false => items.iter().position(|item| names(item, interface)),
    };
    let mut chosen: Vec<_> =
        all.iter().filter_map(|interface| Some((place(interface)?, interface.ip()))).collect();
    chosen.sort_by_key(|&(place, _)| place);
    if !chosen.is_empty() {
        return Ok(chosen.into_iter().map(|(_, address)| address).collect());
    }
    let found = Vec::from_iter(
        all.iter().map(|interface| format!("{} ({})", interface.name, subnet(interface))),
    );
    let found = if found.is_empty() { "none".into() } else { found.join(", ") };
    Err(match items.is_empty() {
        true => Error::new(
            ErrorClass::Unreachable,
            format_args!("no interface of this host leads to another; it has: {found}"),
        ),
        false => Error::new(
            ErrorClass::Arg,
            format_args!("FARSIDE_INTERFACE is {:?}, but this host has: {found}", choice.trim()),
        ),
    })
}

/// Puts a peer's addresses on this host's own subnets first. One that this host has too, as every
/// host has a container bridge's, leads to the peer only if all do.
fn rank(theirs: &mut Vec<IpAddr>, own: &[Interface]) {
    let is_own = |address: &IpAddr| own.iter().any(|interface| interface.ip() == *address);
    if !theirs.iter().all(is_own) {
        theirs.retain(|address| !is_own(address));
    }
    theirs.sort_by_key(|address| !own.iter().any(|interface| subnet(interface).contains(address)));
}

#[cfg(test)]
mod tests {
    use if_addrs::{IfOperStatus, Ifv4Addr, Ifv6Addr};

    use super::*;

    fn interface(name: &str, subnet: &str, up: bool) -> Interface {
        let addr = match subnet.parse().unwrap() {
            IpNet::V4(net) => IfAddr::V4(Ifv4Addr {
                ip: net.addr(),
                netmask: net.netmask(),
                prefixlen: net.prefix_len(),
                broadcast: None,
            }),
            IpNet::V6(net) => IfAddr::V6(Ifv6Addr {
                ip: net.addr(),
                netmask: net.netmask(),
                prefixlen: net.prefix_len(),
                broadcast: None,
            }),
        };
        let oper_status = if up { IfOperStatus::Up } else { IfOperStatus::Down };
        Interface { name: name.into(), addr, index: None, oper_status }
    }

    fn host() -> Vec<Interface> {
        vec![
            interface("lo", "127.0.0.1/8", true),
            interface("eth0", "2001:db8::5/64", true),
            interface("eth0", "192.0.2.5/24", true),
            interface("eth1", "198.51.100.5/24", false),
            interface("bridge", "203.0.113.1/24", true),
        ]
    }

    #[test]
    fn a_choice_is_read_as_people_type_it() {
        for (choice, expected) in [
            ("", "192.0.2.5, 203.0.113.1, 2001:db8::5"),
            (" , ", "192.0.2.5, 203.0.113.1, 2001:db8::5"),
            (" ETH0 ", "192.0.2.5, 2001:db8::5"),
            ("2001:DB8::/32, ib0 ,lo", "2001:db8::5, 127.0.0.1"),
            ("198.51.100.5", "198.51.100.5"),
        ] {
            assert_eq!(choose(host(), choice).unwrap().to_string(), expected, "{choice:?}");
        }
    }

    #[test]
    fn a_choice_that_matches_nothing_lists_what_there_is() {
        let error = choose(host()[..1].into(), "eth").unwrap_err();
        assert_eq!(
            format!("{error:?}"),
            "ARG: FARSIDE_INTERFACE is \"eth\", but this host has: lo (127.0.0.1/8)"
        );
        assert_eq!(choose(host()[..1].into(), "").unwrap_err().class(), ErrorClass::Unreachable);
    }

    #[test]
    fn a_neighbouring_address_is_tried_first_and_one_that_every_host_has_is_not() {
        let parse = |list: &str| {
            Vec::from_iter(list.split(' ').map(|address| address.parse::<IpAddr>().unwrap()))
        };
        for (theirs, expected) in [
            ("203.0.113.1 2001:db8:1::9 192.0.2.9", "192.0.2.9 2001:db8:1::9"),
            ("192.0.2.5 203.0.113.1", "192.0.2.5 203.0.113.1"),
        ] {
            let mut theirs = parse(theirs);
            rank(&mut theirs, &host());
            assert_eq!(theirs, parse(expected));
        }
    }
}
