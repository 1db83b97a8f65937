//! The host's side of farside's routes that carry messages. Programs use the `farside` crate.
//!
//! An adapter supplies [`Channel`]s, which are plain byte streams. Each carries one origin's
//! requests to one target, and the replies back:
//!
//! | At the origin | At the target |
//! |---|---|
//! | A [`Link`] runs the core's origin engine for all the windows that the two share | [`serve`] runs its target engine |
//! | A [`Remote`] is one window's part there, and its lock | A [`Station`] is one window's part here, and its signals |
//!
//! A thread that waits anywhere in farside polls the channels. While none does, a progress thread
//! sleeps on them, so a target that computes is served all the same.

mod backlog;
mod channel;
mod driver;
mod end;
mod hot;
mod inbound;
mod link;
mod links;
mod port;
mod reactor;
mod remote;
mod station;
pub mod stats;

pub use backlog::Backlog;
pub use channel::{Channel, Span, fate};
pub use driver::{Driver, Watcher, drive, nudge};
pub use inbound::{OFFER, serve};
pub use link::Link;
pub use links::Links;
pub use reactor::{Interest, poll, start};
pub use remote::{
    AnyPieces, Arrival, Bypass, Operation, Overseer, Remote, may_have_deferred_lock,
    settle_deferred_lock,
};
pub use station::{Directory, Station, quiesce};
