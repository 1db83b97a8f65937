//! The thread that makes connections. Strangers cost its time, and never that of a thread that
//! serves ranks.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use farside_shm::{Error, Result, spawn_helper};
use mio::event::Source;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Registry, Token, Waker};

use crate::dial::{Dialler, Done};
use crate::listener::{Door, Reception};
use crate::socket::Timeout;
use crate::{Addresses, Endpoint};

/// What other threads ask of it.
pub(crate) enum Order {
    /// With a spare descriptor.
    Listen(Vec<TcpListener>, Door, File),
    Dial(Done, Endpoint, Addresses),
}

pub(crate) struct Switchboard {
    orders: Sender<Order>,
    waker: Waker,
}

/// What both the accepting and the dialling need.
pub(crate) struct Context {
    pub(crate) registry: Registry,
    /// How targets know this process.
    pub(crate) origin: u64,
    pub(crate) timeout: Timeout,
    last_token: usize,
}

impl Context {
    /// Has `source` reported under a token higher than any before.
    pub(crate) fn register(
        &mut self,
        source: &mut impl Source,
        interest: Interest,
    ) -> io::Result<Token> {
        self.last_token += 1;
        self.registry
            .register(source, Token(self.last_token), interest)
            .map(|()| Token(self.last_token))
    }
}

impl Switchboard {
    pub(crate) fn start(origin: u64, timeout: Duration) -> Result<Self> {
        let (timeout, refused) = (Timeout(timeout), |cause| Error::system("watch sockets", cause));
        farside_link::start(timeout.period())?;
        let poll = Poll::new().map_err(refused)?;
        let waker = Waker::new(poll.registry(), Token(0)).map_err(refused)?;
        let registry = poll.registry().try_clone().map_err(refused)?;
        let (orders, inbox) = mpsc::channel();
        let context = Context { registry, origin, timeout, last_token: 0 };
        spawn_helper("farside-tcp", move || run(poll, context, &inbox))?;
        Ok(Self { orders, waker })
    }

    pub(crate) fn order(&self, order: Order) {
        self.orders.send(order).expect("the thread never ends");
        self.waker.wake().expect("an eventfd takes a write");
    }
}

fn run(mut poll: Poll, mut context: Context, orders: &Receiver<Order>) {
    let (mut reception, mut dialler) = (Reception::default(), Dialler::default());
    let (mut events, mut next) = (Events::with_capacity(256), None::<Instant>);
    loop {
        // After this process has been stopped the wait is interrupted. What has come meanwhile must
        // be seen before any deadline is.
        if poll.poll(&mut events, next.map(|next| next - Instant::now())).is_err() {
            continue;
        }
        for event in &events {
            reception.ready(&mut context, event.token());
            dialler.ready(&mut context, event.token());
        }
        for order in orders.try_iter() {
            match order {
                Order::Listen(listeners, door, spare) => {
                    reception.add(&mut context, listeners, door, spare);
                }
                Order::Dial(done, endpoint, addresses) => {
                    dialler.add(&mut context, done, endpoint, &addresses)
                }
            }
        }
        let now = Instant::now();
        let retry = reception.retry(&mut context, now);
        next = [retry, reception.expire(now), dialler.expire(&mut context, now)]
            .into_iter()
            .flatten()
            .min();
    }
}
