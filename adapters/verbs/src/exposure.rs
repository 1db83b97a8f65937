//! Memory whose lifetime farside knows, and which may therefore stay registered.
//!
//! Nothing else is ever remembered: the user's buffers are registered for one operation, so an
//! address that is freed and used again cannot meet an old registration.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};

use crate::region::{Region, Rights};
use crate::{Device, lock, memlock, stats};

/// By window and address: what peers may reach.
static WINDOWS: Mutex<BTreeMap<(u32, u64), Arc<Entry>>> = Mutex::new(BTreeMap::new());
/// By address: what farside allocated, and so may use in place as an operation's buffer.
static POOLED: Mutex<BTreeMap<u64, Arc<Entry>>> = Mutex::new(BTreeMap::new());

/// What a peer needs in order to reach an exposure, which is all that the key covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The address of the first byte.
    pub base: u64,
    /// The number of bytes.
    pub len: u64,
    pub(crate) remote: u32,
    registered: u32,
}

impl Key {
    /// Whether the memory can be reached by a [`Path`](crate::Path). If not, it takes messages.
    pub fn is_usable(&self) -> bool {
        self.registered != 0
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u64> {
        self.base..self.base.saturating_add(self.len)
    }
}

enum State {
    Untouched,
    Registered(Arc<Region>),
    Refused,
}

struct Entry {
    base: u64,
    len: u64,
    window: Option<u32>,
    pooled: bool,
    state: Mutex<State>,
}

/// A window's part, an attached region or an allocation. It is registered when the device first
/// needs it, so memory that is only reached within its node is never pinned.
pub struct Exposure(Arc<Entry>);

impl Exposure {
    /// Less than this is quicker to copy than to look up.
    pub const LEAST_USED_IN_PLACE: u64 = 8 << 10;

    /// Lets peers reach `len` bytes at `base` as `window`, if there is one. Memory that is `pooled`
    /// is farside's own, and shared, so that a fork leaves it alone.
    ///
    /// # Safety
    ///
    /// The bytes stay mapped until this is dropped, and until then peers may read and write them if
    /// there is a `window`. No other exposure of that window, and if they are `pooled` no other that
    /// is, begins at `base`.
    pub unsafe fn new(window: Option<u32>, base: u64, len: u64, pooled: bool) -> Self {
        let entry = Arc::new(Entry { base, len, window, pooled, state: State::Untouched.into() });
        if let Some(window) = window {
            lock(&WINDOWS).insert((window, base), entry.clone());
        }
        if pooled {
            lock(&POOLED).insert(base, entry.clone());
        }
        Self(entry)
    }

    /// Registers the memory now, and says whether that could be done.
    pub fn register(&self, device: &Device) -> bool {
        self.0.region(device).is_some()
    }
}

/// Afterwards peers' keys are stale, and the device refuses them.
impl Drop for Exposure {
    fn drop(&mut self) {
        let Entry { base, window, pooled, ref state, .. } = *self.0;
        if let Some(window) = window {
            lock(&WINDOWS).remove(&(window, base));
        }
        if pooled {
            lock(&POOLED).remove(&base);
        }
        *lock(state) = State::Refused;
    }
}

impl Entry {
    /// Calls `with` on the registration, if there can be one, and holds off the exposure's end.
    fn with_region<T>(&self, device: &Device, with: impl FnOnce(&Arc<Region>) -> T) -> Option<T> {
        let mut state = lock(&self.state);
        if let State::Untouched = *state {
            *state = self.register(device).map_or(State::Refused, State::Registered);
            if self.window.is_some() && matches!(*state, State::Refused) {
                stats::UNREGISTERED.add(1);
            }
        }
        if let State::Registered(region) = &*state { Some(with(region)) } else { None }
    }

    fn region(&self, device: &Device) -> Option<Arc<Region>> {
        self.with_region(device, Arc::clone)
    }

    fn register(&self, device: &Device) -> Option<Arc<Region>> {
        let Self { base, len, window, pooled, .. } = *self;
        if !pooled && !device.hardware.registers_private_memory {
            return None;
        }
        let rights = window.map_or(Rights::RECEIVE, |_| Rights::remote(device.has_atomics()));
        let region = if memlock::can_spare(len) {
            // SAFETY: `Exposure::new`'s caller vouched for the memory until the drop, which ends this.
            // Only an incomplete operation on it keeps this for longer, and its caller vouches too.
            unsafe { Region::new(&device.hardware.domain, base, len, rights) }
        } else {
            Err(io::Error::from_raw_os_error(libc::ENOMEM))
        };
        let warn = |cause| {
            if window.is_some() {
                let what =
                    format_args!("register a window of {len} bytes, so it is served by messages");
                memlock::warn_of_limit(&memlock::refusal(what, cause));
            }
        };
        region.map(Arc::new).map_err(warn).ok()
    }
}

/// The key of the exposure of `window` that begins last at or before `address`. If there is none,
/// the key covers nothing.
pub(crate) fn key(device: &Device, window: u32, address: u64) -> Key {
    let entry =
        lock(&WINDOWS).range((window, 0)..=(window, address)).next_back().map(|e| e.1.clone());
    let Some(entry) = entry else { return Key::zeroed() };
    let remote = entry.with_region(device, |region| region.remote_key);
    let (remote, registered) = (remote.unwrap_or(0), remote.is_some().into());
    Key { base: entry.base, len: entry.len, remote, registered }
}

/// The lasting registration around `len` bytes at `address`, if farside allocated them.
pub(crate) fn pooled(device: &Device, address: u64, len: u64) -> Option<Arc<Region>> {
    let entry = lock(&POOLED).range(..=address).next_back()?.1.clone();
    (address + len <= entry.base + entry.len).then(|| entry.region(device))?
}
