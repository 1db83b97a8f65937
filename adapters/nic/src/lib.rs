//! The host's side of a SmartNIC or FPGA that runs farside's target engine.
//!
//! A [`Device`] is the mapped memory, with its capacities and counters. A process [attaches] to one
//! of its ring pairs, and through that places [`Part`]s of windows and sends the core's records.
//! Nothing that the device wrote is believed before it is checked.
//!
//! ```no_run
//! use farside_nic::{Attachment, Device, Options};
//!
//! let options = Options::new("/dev/uio0");
//! println!("{:?}", Device::open(&options.path)?.capacities());
//!
//! let attachment = Attachment::new(&options, 1)?;
//! let part = attachment.place(4096, 64, 0, 1)?;
//! println!("the device serves {:?} as {:?}", part.base(), part.handle());
//! # Ok::<(), farside_shm::Error>(())
//! ```
//!
//! [attaches]: Attachment

mod attachment;
mod bell;
mod channel;
mod claim;
mod device;
mod options;
mod part;
mod report;

pub use attachment::Attachment;
pub use channel::{OPERATIONS, link};
pub use device::{Capacities, Device};
pub use farside_device::registers::short_name;
pub use options::Options;
pub use part::{Completes, Part};
pub use report::describe;
