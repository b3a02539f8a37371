//! Reads what a file of GPU machine code holds.

use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, read::elf::ElfFile64};

use crate::prelude::*;

/// In a function's attributes: the format that has a length and data, and the size of a kernel's parameters.
const SIZED: u8 = 4;
const PARAMETER_BYTES: u8 = 0x19;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Symbols {
    /// The size of each kernel's parameters, by its mangled name.
    pub kernels: BTreeMap<String, u16>,
    /// The mangled name and the size of each function and variable, by its name in the source.
    defined: BTreeMap<String, (String, u64)>,
}

fn parameter_bytes(mut attributes: &[u8]) -> Option<u16> {
    loop {
        let (&[format, kind, low, high], rest) = attributes.split_first_chunk()?;
        let value = u16::from_le_bytes([low, high]);
        if kind == PARAMETER_BYTES {
            return Some(value);
        }
        attributes = rest.get(if format == SIZED { value.into() } else { 0 }..)?;
    }
}

/// For a function outside any namespace. Other names stay as they are.
pub(crate) fn name_in_source(mangled: &str) -> &str {
    let plain = mangled.strip_prefix("_Z").and_then(|rest| {
        let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        rest.get(..length.parse().ok()?)
    });
    plain.unwrap_or(mangled)
}

impl Symbols {
    pub fn of(cubin: &[u8]) -> Option<Self> {
        let (elf, mut symbols) = (ElfFile64::<LittleEndian>::parse(cubin).ok()?, Self::default());
        for section in elf.sections() {
            if let Some(name) = section.name().ok()?.strip_prefix(".nv.info.") {
                symbols.kernels.extend(parameter_bytes(section.data().ok()?).map(|size| (name.into(), size)));
            }
        }
        for symbol in elf.symbols().filter(|symbol| !symbol.is_undefined()) {
            let name = symbol.name().ok()?;
            symbols.defined.insert(name_in_source(name).into(), (name.into(), symbol.size()));
        }
        Some(symbols)
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        Some(self.defined.get(name)?.1)
    }

    /// Its mangled name, and the size of its parameters.
    pub fn kernel(&self, name: &str) -> Option<(&str, u16)> {
        let (mangled, _) = self.defined.get(name)?;
        Some((mangled, *self.kernels.get(mangled)?))
    }
}
