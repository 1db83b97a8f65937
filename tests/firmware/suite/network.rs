//! Who gets in through the device's TCP front end, and what becomes of those who misbehave.

use std::io::Write;

use anyhow::{Result, ensure};
use farside_core::collective::Health;
use farside_core::engine::{Control, Notice};
use farside_core::handshake::{Challenge, Secret, Welcome};
use farside_core::lock::LockKind::Exclusive;
use farside_core::wire::Reason;
use farside_emulator::Image;
use farside_nic::{Attachment, Part, short_name};
use zerocopy::IntoBytes;

use crate::origin::{Origin, Way, connect, is_closed, record, until};
use crate::serve;

fn contents(part: &Part) -> [u8; 8] {
    // SAFETY: every part here has eight bytes.
    unsafe { part.base().cast::<[u8; 8]>().read_volatile() }
}

pub fn only_the_secret_lets_an_origin_in() -> Result<()> {
    let emulator = serve(Image::Full)?;
    ensure!(is_closed(&mut connect(&emulator)?), "it challenged before it had any entropy");
    let ring = Attachment::new(&emulator.options(), 0)?;
    let part = ring.place(8, 8, 0, 1)?;
    ensure!(Origin::dial(&emulator, &Secret([0; 16]), 1).is_err());

    // A true response is of no use for another challenge, even with requests right behind it.
    let (mut first, mut second) = (connect(&emulator)?, connect(&emulator)?);
    let (challenge, _): (Challenge, Challenge) = (record(&mut first)?, record(&mut second)?);
    second.write_all(challenge.respond(ring.secret(), 1, [1; 16])?.as_bytes())?;
    ensure!(record::<Welcome>(&mut second)?.as_bytes() == [0; 32]);
    ensure!(
        Origin::new(Way::Socket(second))
            .put(part.handle(), 0, b"stranger")
            .flush(part.handle())
            .is_err()
    );
    ensure!(contents(&part) == [0; 8]);

    Origin::dial(&emulator, ring.secret(), 1)?
        .put(part.handle(), 0, b"a member")
        .flush(part.handle())?;
    ensure!(contents(&part) == *b"a member" && ring.device().registers().admitted.get() == 1);
    // The one that never answers is turned away when its time is up.
    ensure!(is_closed(&mut first));
    Ok(())
}

pub fn a_secret_opens_only_its_own_process_s_windows() -> Result<()> {
    let emulator = serve(Image::Full)?;
    let (ours, theirs) =
        (Attachment::new(&emulator.options(), 0)?, Attachment::new(&emulator.options(), 1)?);
    let (part, mut origin) =
        (theirs.place(8, 8, 0, 1)?, Origin::dial(&emulator, ours.secret(), 2)?);
    let notice = origin.put(part.handle(), 0, b"neighbor").flush(part.handle())?;
    ensure!(matches!(notice, Notice::Refused(refused) if refused.0.reason == Reason::StaleWindow));
    ensure!(contents(&part) == [0; 8]);

    let secret = *ours.secret();
    drop(ours);
    let Way::Socket(socket) = &mut origin.way else { unreachable!() };
    ensure!(
        is_closed(socket) && Origin::dial(&emulator, &secret, 2).is_err(),
        "it outlasted its ring"
    );
    Ok(())
}

pub fn silent_strangers_keep_no_origin_out() -> Result<()> {
    let emulator = serve(Image::Full)?;
    let ring = Attachment::new(&emulator.options(), 0)?;
    let (part, limit) = (ring.place(8, 8, 0, 1)?, ring.device().capacities().connections);
    let challenged = |_| {
        let mut socket = connect(&emulator)?;
        record::<Challenge>(&mut socket).map(|_| socket)
    };
    let _strangers = (0..2 * limit).map(challenged).collect::<Result<Vec<_>>>()?;

    let dial = |name| Origin::dial(&emulator, ring.secret(), u64::from(name));
    let mut origins = (0..limit).map(dial).collect::<Result<Vec<_>>>()?;
    ensure!(dial(limit).is_err(), "it let in more than it has room for");
    for origin in &mut origins {
        ensure!(matches!(origin.flush(part.handle())?, Notice::Flushed));
    }
    origins.pop();
    until("the socket was free again", || Ok(dial(limit).ok())).map(drop)
}

pub fn an_origin_that_breaks_the_protocol_is_dropped_and_its_lock_is_lost() -> Result<()> {
    let emulator = serve(Image::Full)?;
    let ring = Attachment::new(&emulator.options(), 0)?;
    let part = ring.place(8, 8, 0, 1)?;
    let (window, dial) = (part.handle(), |name| Origin::dial(&emulator, ring.secret(), name));
    let (mut holder, mut waiter) = (dial(1)?, dial(2)?);
    ensure!(matches!(
        holder.control(window, Control::Lock(Exclusive)).flush(window)?,
        Notice::Flushed
    ));
    ensure!(matches!(
        waiter.control(window, Control::Lock(Exclusive)).flush(window)?,
        Notice::Dropped
    ));

    let Way::Socket(socket) = &mut holder.way else { unreachable!() };
    socket.write_all(&[0xff; 64])?;
    ensure!(is_closed(socket) && ring.device().registers().faults.get() == 1);
    ensure!(part.lost_origin() == Some(short_name(1)));
    let notices = waiter.control(window, Control::Probe).finish(1)?;
    ensure!(matches!(notices[..], [Notice::Probed(Health::Failed(_))]), "{notices:?}");
    Ok(())
}

pub fn a_reset_erases_the_secret_and_the_entropy() -> Result<()> {
    let mut emulator = serve(Image::Full)?;
    let ring = Attachment::new(&emulator.options(), 0)?;
    let secret = *ring.secret();
    let _origin = Origin::dial(&emulator, &secret, 1)?;
    let [ram, shared] = ["ram", "device"].map(|name| emulator.file(name));
    let find = |file, bytes: &[u8]| -> Result<Vec<Vec<u8>>> {
        let memory = std::fs::read(file)?;
        let places = (0..memory.len()).step_by(4).filter(|&at| memory[at..].starts_with(bytes));
        Ok(places.map(|at| memory[at + bytes.len()..][..16].to_vec()).collect())
    };
    ensure!(find(&shared, &secret.0)?.is_empty(), "the host's other processes can read the secret");
    // The entropy lies behind the lease, the origin and the secret, which is the only way to learn it.
    let tenant = [[ring.lease(), short_name(0)].as_bytes(), &secret.0].concat();
    let mut wanted = find(&ram, &tenant)?;
    ensure!(!wanted.is_empty(), "the search cannot find them even before the reset");
    wanted.push(secret.0.into());

    let registers = ring.device().registers();
    emulator.order("system_reset")?;
    until("it had started again", || {
        Ok((registers.boots.get() == 2 && registers.asleep.get() == 1).then_some(()))
    })?;
    for bytes in &wanted {
        ensure!(find(&ram, bytes)?.is_empty() && find(&shared, bytes)?.is_empty());
    }
    let _again = Attachment::new(&emulator.options(), 0)?;
    ensure!(Origin::dial(&emulator, &secret, 1).is_err());
    Ok(())
}
