//! Each board runs the engine's self-test, and serves a host.

use std::sync::mpsc;

use anyhow::{Result, ensure};
use farside_core::engine::Notice;
use farside_emulator::{Emulator, Image};
use farside_nic::Attachment;

use crate::origin::{Origin, Way, until};
use crate::{built, serve};

fn self_test(image: Image) -> Result<()> {
    let (log, lines) = mpsc::channel();
    let emulator =
        Emulator::boot(image, &built(image, "self-test")?, &[], move |line| drop(log.send(line)))?;
    let (status, lines) = (emulator.wait()?, Vec::from_iter(lines));
    let passed = lines.last().is_some_and(|last| last == "10 passed, 0 failed");
    ensure!(status.success() && passed, "{status}\n{}", lines.join("\n"));
    Ok(())
}

pub fn the_cortex_m_board_passes_the_self_test() -> Result<()> {
    self_test(Image::CortexM)
}

pub fn the_risc_v_board_passes_the_self_test() -> Result<()> {
    self_test(Image::Full)
}

/// The device sleeps, and nothing but its doorbell wakes it. Each of its rings can interrupt.
fn sleeps_until_its_doorbell(image: Image) -> Result<()> {
    let emulator = serve(image)?;
    let first = Attachment::new(&emulator.options(), 0)?;
    let others =
        (1..first.device().capacities().map.rings).map(|_| Attachment::new(&emulator.options(), 0));
    let rings = others.chain([Ok(first.clone())]).collect::<Result<Vec<_>, _>>()?;
    let registers = first.device().registers();
    for ring in rings {
        let part = ring.place(8, 8, 0, 1)?;
        let heartbeat = until("it slept for 50 ms", || {
            let before = registers.heartbeat.get();
            std::thread::sleep(std::time::Duration::from_millis(50));
            Ok((registers.asleep.get() == 1 && registers.heartbeat.get() == before)
                .then_some(before))
        })?;
        ring.arm()?;
        let mut origin = Origin::new(Way::Ring(ring.clone()));
        ensure!(matches!(
            origin.put(part.handle(), 0, b"doorbell").flush(part.handle())?,
            Notice::Flushed
        ));
        // SAFETY: the part has eight bytes.
        ensure!(unsafe { part.base().cast::<[u8; 8]>().read() } == *b"doorbell");
        ensure!(registers.heartbeat.get() != heartbeat);
        until("the interrupt came", || Ok(rustix::io::read(ring.descriptor(), &mut [0]).ok()))?;
    }
    Ok(())
}

pub fn the_risc_v_board_sleeps_until_its_doorbell() -> Result<()> {
    sleeps_until_its_doorbell(Image::Full)
}

pub fn the_cortex_m_board_sleeps_until_its_doorbell() -> Result<()> {
    sleeps_until_its_doorbell(Image::CortexM)
}
