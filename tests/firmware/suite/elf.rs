//! What a RISC-V image takes: its sections, and the deepest that its stack can get.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::elf::{SHF_ALLOC, SHF_WRITE};
use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SectionKind, SymbolKind};

/// One function of an image.
pub struct Function {
    pub name: String,
    pub addresses: Range<u64>,
    code: Vec<u8>,
}

pub struct Elf {
    /// Code, read-only data, and the first values of variables.
    pub read_only: u64,
    /// Variables.
    pub state: u64,
    pub stack: Range<u64>,
    /// By their first address.
    pub functions: BTreeMap<u64, Function>,
}

/// What one function does to the stack.
#[derive(Default)]
struct Frame {
    bytes: u64,
    /// The addresses outside it to which it calls or jumps.
    callees: Vec<u64>,
    calls_a_pointer: bool,
}

impl Elf {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes)?;
        let stack = file.section_by_name(".stack").context("the image has no stack")?;
        let (mut read_only, mut state) = (0, 0);
        for section in file.sections().filter(|section| section.index() != stack.index()) {
            let SectionFlags::Elf { sh_flags } = section.flags() else { continue };
            if sh_flags & u64::from(SHF_ALLOC) != 0 {
                read_only +=
                    u64::from(section.kind() != SectionKind::UninitializedData) * section.size();
                state += u64::from(sh_flags & u64::from(SHF_WRITE) != 0) * section.size();
            }
        }
        let mut functions = BTreeMap::new();
        for symbol in file.symbols().filter(|s| s.kind() == SymbolKind::Text && s.size() != 0) {
            let (start, len) = (symbol.address(), symbol.size());
            let section = file.section_by_index(symbol.section_index().context("no section")?)?;
            let code = section.data_range(start, len)?.context("a function has no code")?.into();
            let name = symbol.name()?.into();
            functions.insert(start, Function { name, addresses: start..start + len, code });
        }
        // The runtime's last resort is a loop of one instruction, whose symbol has no size.
        if let Some(start) = file.symbol_by_name("abort").map(|symbol| symbol.address()) {
            let (name, addresses) = ("abort".into(), start..start + 2);
            functions.insert(start, Function { name, addresses, code: Vec::new() });
        }
        let stack = stack.address()..stack.address() + stack.size();
        Ok(Self { read_only, state, stack, functions })
    }

    /// The one function whose mangled name has all of `words`.
    pub fn function(&self, words: &[&str]) -> Result<&Function> {
        let named = |function: &&Function| words.iter().all(|word| function.name.contains(word));
        let found: Vec<_> = self.functions.values().filter(named).collect();
        ensure!(found.len() == 1, "{} functions are named {words:?}", found.len());
        Ok(found[0])
    }

    /// An upper bound on the stack, from the frame of each function and the calls between them.
    ///
    /// A call through a pointer, which is how kernels are reached, may go to any function whose name
    /// has `pointees`. A kernel passes itself to `realigned`, which calls it with aligned copies, so
    /// a function may be on the stack twice. Any other cycle is an error.
    pub fn stack_bound(&self, pointees: &str) -> Result<u64> {
        let frames = self.functions.iter().map(|(&start, function)| Ok((start, frame(function)?)));
        let frames: BTreeMap<u64, Frame> = frames.collect::<Result<_>>()?;
        let pointees = self.functions.iter().filter(|(_, f)| f.name.contains(pointees));
        let pointees: Vec<u64> = pointees.map(|(&start, _)| start).collect();
        ensure!(!pointees.is_empty(), "the image has no kernels");
        let mut deepest = 0;
        let mut paths: Vec<(Vec<u64>, u64)> = frames.keys().map(|&root| (vec![root], 0)).collect();
        while let Some((path, above)) = paths.pop() {
            let (this, callers) = path.split_last().expect("no path is empty");
            let frame =
                frames.get(this).with_context(|| format!("no function begins at {this:#x}"))?;
            let name = &self.functions[this].name;
            if callers.contains(this) && name.contains("realigned") {
                continue;
            }
            ensure!(!callers.contains(this) || pointees.contains(this), "{name} is recursive");
            deepest = deepest.max(above + frame.bytes);
            let indirect = pointees.iter().filter(|_| frame.calls_a_pointer);
            for &callee in frame.callees.iter().chain(indirect) {
                paths.push(([&path[..], &[callee]].concat(), above + frame.bytes));
            }
        }
        Ok(deepest)
    }
}

/// The `len` bits of `word` from `low` on, moved to `place`.
fn bits(word: u32, low: u32, len: u32, place: u32) -> i64 {
    i64::from((word >> low & ((1 << len) - 1)) << place)
}

/// Gathers an immediate from its `fields`. The instruction's top bit is its sign, at `sign`.
fn immediate(word: u32, top: u32, sign: u32, fields: &[(u32, u32, u32)]) -> i64 {
    let magnitude: i64 = fields.iter().map(|&(low, len, place)| bits(word, low, len, place)).sum();
    magnitude - (bits(word, top, 1, 0) << sign)
}

/// Reads the RV32IMAC instructions that grow the stack or leave the function.
fn frame(function: &Function) -> Result<Frame> {
    const SP: i64 = 2;
    let (mut frame, mut at, mut upper) = (Frame::default(), 0, None);
    while let Some(&[low, high]) = function.code.get(at..at + 2) {
        let (pc, short) = (function.addresses.start as i64 + at as i64, low & 3 != 3);
        let word = match short {
            true => u32::from_le_bytes([low, high, 0, 0]),
            false => u32::from_le_bytes(function.code[at..at + 4].try_into()?),
        };
        at += if short { 2 } else { 4 };
        let (rd, rs1, small) =
            (bits(word, 7, 5, 0), bits(word, 15, 5, 0), i64::from(word as i32 >> 20));
        let (mut growth, mut target, before) = (0, None, upper.take());
        match if short { word & 0xe003 } else { word & 0x7f | 1 << 16 } {
            // c.addi and c.addi16sp
            0x0001 if rd == SP => growth = -immediate(word, 12, 5, &[(2, 5, 0)]),
            0x6001 if rd == SP => {
                growth = -immediate(word, 12, 9, &[(6, 1, 4), (5, 1, 6), (3, 2, 7), (2, 1, 5)]);
            }
            // c.jal and c.j
            0x2001 | 0xa001 => {
                let fields =
                    [(11, 1, 4), (9, 2, 8), (8, 1, 10), (7, 1, 6), (6, 1, 7), (3, 3, 1), (2, 1, 5)];
                target = Some(pc + immediate(word, 12, 11, &fields));
            }
            // c.jalr, and c.jr unless it returns. That may be a jump table, but may be a tail call.
            0x8002 if bits(word, 2, 5, 0) == 0 => {
                frame.calls_a_pointer |= rd > 1 || word >> 12 & 1 == 1
            }
            // addi
            0x1_0013 if (rd, rs1, bits(word, 12, 3, 0)) == (SP, SP, 0) => growth = -small,
            // auipc, jal and jalr
            0x1_0017 => upper = Some(pc + i64::from((word & 0xffff_f000) as i32)),
            0x1_006f => {
                target =
                    Some(pc + immediate(word, 31, 20, &[(21, 10, 1), (20, 1, 11), (12, 8, 12)]))
            }
            0x1_0067 if before.is_some() => target = before.map(|upper| upper + small),
            0x1_0067 => frame.calls_a_pointer = true,
            // A frame too large for an immediate is made with add or sub.
            0x1_0033 | 0x8002 => ensure!(rd != SP, "{} has a frame of unknown size", function.name),
            _ => {}
        }
        frame.bytes += growth.max(0) as u64;
        let target = target.map(|target| u64::from(target as u32));
        frame.callees.extend(target.filter(|target| !function.addresses.contains(target)));
    }
    frame.callees.sort_unstable();
    frame.callees.dedup();
    Ok(frame)
}
