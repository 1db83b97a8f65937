//! Stands in for the verbs route in a build without it. No value of its types can exist.

use farside_core::hints::Terms;
use farside_link::{Bypass, Link};
use farside_shm::stats::Counter;
use farside_tcp::{Addresses, Endpoint, Reach};

use crate::raw::Flavor;
use crate::{Error, ErrorClass, Result};

pub(crate) static COUNTERS: &[(&str, &Counter, &str)] = &[];

pub(crate) fn is_worth_trying() -> bool {
    false
}

pub(crate) fn listen(_: Reach<'_>, _: bool) -> Result<Option<(Endpoint, Addresses, u64)>> {
    describe().map(|_| None)
}

pub(crate) fn reaches(_: usize, _: (&Endpoint, &Addresses), _: bool) -> Result<bool> {
    describe().map(|_| false)
}

pub(crate) fn describe() -> Result<String> {
    let why = "this build lacks the verbs route, which `--features farside/verbs` adds";
    Err(Error::new(ErrorClass::Unreachable, why))
}

pub(crate) fn link(_: &Endpoint, _: &Addresses) -> &'static Link {
    unreachable!("no team uses the route unless every rank listens on it")
}

pub(crate) fn dialled(_: &Endpoint) -> Option<&'static Link> {
    None
}

pub(crate) enum Lasting {}

impl Lasting {
    pub(crate) unsafe fn new(_: *mut u8, _: u64) -> Option<Self> {
        None
    }
}

pub(crate) enum Rdma {}

impl Rdma {
    pub(crate) unsafe fn open(
        _: u32,
        _: (Flavor, Terms),
        _: (u64, u64, bool),
        _: impl FnOnce(bool) -> Result<bool>,
    ) -> Result<Option<Self>> {
        Ok(None)
    }

    pub(crate) fn has_atomics(&self) -> bool {
        match *self {}
    }

    pub(crate) fn bypass(&self, _: &Endpoint, _: &Addresses) -> Box<dyn Bypass> {
        match *self {}
    }

    pub(crate) unsafe fn attach(&self, _: u64, _: u64) {}

    pub(crate) fn detach(&self, _: u64) {}

    pub(crate) fn close(&self) {}
}
