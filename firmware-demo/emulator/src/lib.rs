//! Builds the firmware, and boots it in QEMU as a device that this host can use.
//!
//! The device's memory is a plain file. Each ring's doorbell and interrupt are a Unix socket, and
//! its TCP port is forwarded from one on loopback. It can reach nothing itself, and needs no root.

mod image;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use defmt_decoder::{DecodeError, Table};
pub use image::Image;
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

/// How long QEMU may take to start.
const PATIENCE: Duration = Duration::from_secs(60);

/// A running QEMU, which ends when this is dropped or its thread ends.
#[derive(Debug)]
pub struct Emulator {
    qemu: Child,
    monitor: BufReader<UnixStream>,
    logger: Option<JoinHandle<()>>,
    address: Option<SocketAddr>,
    directory: TempDir,
}

/// The command line for a board, whose files lie in the working directory.
fn machine(image: Image) -> Command {
    let memory = |id| format!("memory-backend-file,id={id},mem-path={id},size=16M,share=on");
    let (program, rings) = if image == Image::CortexM { ("arm", 3) } else { ("riscv32", 8) };
    let mut qemu = Command::new(format!("qemu-system-{program}"));
    qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-object", &memory("device")]);
    qemu.args(["-semihosting-config", "enable=on,target=native", "-monitor", "unix:monitor"]);
    for ring in 0..rings {
        qemu.args([
            "-chardev",
            &format!("socket,id=bell{ring},path=bell.{ring},server=on,wait=off"),
        ]);
        match image {
            Image::CortexM => qemu.args(["-serial", &format!("chardev:bell{ring}")]),
            _ => qemu.args(["-device", &format!("pci-serial,chardev=bell{ring}")]),
        };
    }
    if image == Image::CortexM {
        qemu.args(["-M", "mps2-an386,memory-backend=device"]);
        return qemu;
    }
    qemu.args(["-M", "virt,memory-backend=ram", "-object", &memory("ram"), "-bios", "none"]);
    // With room for one core only, QEMU leaves out the guest's fences, which the host needs.
    qemu.args(["-smp", "1,maxcpus=2", "-accel", "tcg,thread=multi"]);
    qemu.args(["-device", "ivshmem-plain,memdev=device"]);
    if image.has_network() {
        qemu.args(["-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:7471"]);
        qemu.args(["-device", "virtio-net-device,netdev=net"]);
    }
    qemu
}

/// Hands `log` each line that the firmware writes to `output`.
fn decode(table: &Table, mut output: impl Read, mut log: impl FnMut(String)) {
    let (mut decoder, mut bytes) = (table.new_stream_decoder(), [0; 4096]);
    while let Ok(len @ 1..) = output.read(&mut bytes) {
        decoder.received(&bytes[..len]);
        loop {
            match decoder.decode() {
                Ok(frame) => log(frame.display(false).to_string()),
                Err(DecodeError::UnexpectedEof) => break,
                // A reset may cut a frame short.
                Err(DecodeError::Malformed) => {}
            }
        }
    }
}

impl Emulator {
    /// Boots `program`, which is a build of `image`. QEMU also gets `arguments`, and `log` gets each
    /// line of the firmware's.
    pub fn boot(
        image: Image,
        program: &Path,
        arguments: &[&str],
        log: impl FnMut(String) + Send + 'static,
    ) -> Result<Self> {
        let (directory, table) = (tempfile::tempdir()?, Table::parse(&std::fs::read(program)?)?);
        let listener = UnixListener::bind(directory.path().join("monitor"))?;
        listener.set_nonblocking(true)?;
        let mut command = machine(image);
        command.arg("-kernel").arg(program.canonicalize()?).args(arguments).current_dir(&directory);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let qemu = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut qemu =
            qemu.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let output = qemu.stdout.take().expect("it was piped");
        let logger = table.map(|table| thread::spawn(move || decode(&table, output, log)));

        let start = Instant::now();
        let monitor = loop {
            let ended = qemu.try_wait()?;
            match (listener.accept(), ended) {
                (Ok((monitor, _)), _) => break BufReader::new(monitor),
                (_, Some(status)) => bail!("QEMU has ended: {status}"),
                _ => ensure!(start.elapsed() < PATIENCE, "QEMU has not started"),
            }
            thread::sleep(Duration::from_millis(5));
        };
        monitor.get_ref().set_read_timeout(Some(PATIENCE))?;
        Ok(Self { qemu, monitor, logger, address: None, directory })
    }

    /// Boots the firmware, as [`boot`](Self::boot) does, and waits until it serves.
    pub fn serve(
        image: Image,
        program: &Path,
        arguments: &[&str],
        log: impl FnMut(String) + Send + 'static,
    ) -> Result<Self> {
        let mut this = Self::boot(image, program, arguments, log)?;
        this.answer()?;
        if image.has_network() {
            let table = this.order("info usernet")?;
            let mut row = table.split_whitespace().skip_while(|&word| word != "127.0.0.1");
            let port: u16 = row.nth(1).context("QEMU forwards no port")?.parse()?;
            this.address = Some(([127, 0, 0, 1], port).into());
        }
        let start = Instant::now();
        while let Err(error) = farside_nic::Device::open(&this.file("device")) {
            ensure!(start.elapsed() < PATIENCE && this.qemu.try_wait()?.is_none(), error);
        }
        Ok(this)
    }

    /// What the monitor says before its next prompt.
    fn answer(&mut self) -> Result<String> {
        let mut said = Vec::new();
        while !said.ends_with(b"(qemu) ") {
            ensure!(self.monitor.read_until(b' ', &mut said)? != 0, "QEMU has ended");
        }
        Ok(String::from_utf8_lossy(&said).into())
    }

    /// Gives QEMU's monitor an order, such as `system_reset`, `stop` or `cont`.
    pub fn order(&mut self, order: &str) -> Result<String> {
        writeln!(self.monitor.get_mut(), "{order}")?;
        self.answer()
    }

    /// One of QEMU's files: `device` is the memory that the host maps, and on the RISC-V board `ram`
    /// is the rest.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// QEMU's process.
    pub fn id(&self) -> u32 {
        self.qemu.id()
    }

    /// Where remote origins reach the device, if it has a network.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// How `farside-nic` finds the device.
    pub fn options(&self) -> farside_nic::Options {
        let mut options = farside_nic::Options::new(self.file("device"));
        options.bell = Some(self.file("bell"));
        options
    }

    /// The settings with which a program uses the device.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let address = self.address.map(|address| address.to_string()).unwrap_or_default();
        vec![
            ("FARSIDE_ROUTE", "nic".into()),
            ("FARSIDE_NIC", self.file("device").into()),
            ("FARSIDE_NIC_BELL", self.file("bell").into()),
            ("FARSIDE_NIC_ADDRESS", address.into()),
        ]
    }

    /// Waits for a program that exits by itself.
    pub fn wait(mut self) -> Result<ExitStatus> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.qemu.try_wait()? {
                return Ok(status);
            }
            ensure!(start.elapsed() < PATIENCE, "the program has not ended");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        let _ = self.logger.take().map(JoinHandle::join);
    }
}
