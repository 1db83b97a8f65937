//! What is counted and timed. The core has no clock, so an adapter supplies the [`Observer`].

use crate::transfer::Kind;

macro_rules! events {
    ($($variant:ident $name:literal $description:literal;)*) => {
        /// Something that has a count, a number of bytes and a time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            $(#[doc = concat!("Counts ", $description, ".")] $variant,)*
        }

        impl Event {
            /// Every event, in the order of its index.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stem of its counters' names.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it counts, as a plural phrase.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => $description,)* }
            }
        }
    };
}

events! {
    Put "put" "put messages handled";
    Get "get" "get messages handled";
    Accumulate "accumulate" "accumulate messages handled";
    GetAccumulate "get_accumulate" "get-accumulate messages handled";
    CompareAndSwap "compare_and_swap" "compare-and-swap messages handled";
    GetReply "get_reply" "replies to gets handled";
    GetAccumulateReply "get_accumulate_reply" "replies to get-accumulates handled";
    CompareAndSwapReply "compare_and_swap_reply" "replies to compare-and-swaps handled";
    LayoutFragment "layout_fragment" "later fragments of an operation that carry a stride";
    DataFragment "data_fragment" "later fragments of an operation that are contiguous";
    Control "control" "range checks, locks, unlocks, flushes, probes and their replies handled";
    Signal "signal" "signals of fences, posts, completes and collective calls handled";
    LockWait "lock_wait" "waits for a lock that another origin held";
    WindowCreation "window_creation" "window creations";
    Header "header" "message headers built";
}

impl Event {
    /// The event of handling an operation's first message.
    pub(crate) const fn request(kind: Kind) -> Self {
        match kind {
            Kind::Put => Self::Put,
            Kind::Get => Self::Get,
            Kind::Accumulate => Self::Accumulate,
            Kind::GetAccumulate => Self::GetAccumulate,
            Kind::CompareAndSwap => Self::CompareAndSwap,
        }
    }

    /// The event of handling the data that an operation fetched.
    pub(crate) const fn reply(kind: Kind) -> Self {
        match kind {
            Kind::GetAccumulate => Self::GetAccumulateReply,
            Kind::CompareAndSwap => Self::CompareAndSwapReply,
            _ => Self::GetReply,
        }
    }
}

/// Receives an engine's events. `()` ignores them and compiles to nothing.
pub trait Observer {
    /// A reading of the clock, or of nothing while timers are off.
    type Start;

    /// Called before the work.
    fn start(&self) -> Self::Start;

    /// Called after it.
    fn record(&self, event: Event, bytes: u64, start: Self::Start);
}

impl Observer for () {
    type Start = ();

    fn start(&self) {}

    fn record(&self, _: Event, _: u64, (): ()) {}
}
