//! What `inspect`, `pack` and `doctor` read from a library or a program.

use std::{collections::BTreeSet, fs::File, path::Path};

use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef,
    elf::{DT_NEEDED, DT_SONAME},
    read::{archive::ArchiveFile, elf::ElfFile64},
};

type Elf<'a, R> = ElfFile64<'a, LittleEndian, R>;

/// How a file meets others when it is loaded.
#[derive(Default)]
pub struct Linkage {
    pub needed: Vec<String>,
    /// It has a soname, as NCCL has and a program has not.
    pub is_library: bool,
    pub imports: BTreeSet<String>,
    pub exports: BTreeSet<String>,
}

impl Linkage {
    /// Only NCCL's symbols are listed. `None` unless this is a shared library or a dynamic program.
    fn parse<'a, R: ReadRef<'a>>(data: R) -> Option<Self> {
        let elf = Elf::parse(data).ok()?;
        let strings = elf.section_by_name(".dynstr")?.data().ok()?;
        let dynamic = elf.elf_dynamic_table().ok()?;
        let needed = dynamic.iter().filter(|entry| entry.tag == DT_NEEDED);
        let needed = needed
            .filter_map(|entry| Some(String::from_utf8_lossy(dynamic.string(entry).ok()?).into_owned()));
        let mut linkage = Self {
            needed: needed.collect(),
            is_library: dynamic.iter().any(|entry| entry.tag == DT_SONAME),
            ..Self::default()
        };
        if memchr::memmem::find(strings, b"nccl").is_some() {
            for symbol in elf.dynamic_symbols() {
                let name = symbol.name().ok().filter(|name| name.trim_start_matches('p').starts_with("nccl"));
                // A weak import may be missing.
                match (symbol.is_undefined(), symbol.is_weak()) {
                    (true, true) => {}
                    (true, false) => linkage.imports.extend(name.map(str::to_owned)),
                    (false, _) => linkage.exports.extend(name.map(str::to_owned)),
                }
            }
        }
        Some(linkage)
    }

    pub fn of(bytes: &[u8]) -> Option<Self> {
        Self::parse(bytes)
    }

    /// Reads only the parts that it needs, since a Python environment holds gigabytes.
    pub fn of_file(path: &Path) -> Option<Self> {
        Self::parse(&ReadCache::new(File::open(path).ok()?))
    }
}

/// Whether a library or an archive has all the parts that its headers name.
pub fn is_whole(bytes: &[u8]) -> bool {
    let Ok(archive) = ArchiveFile::parse(bytes) else {
        return object::File::parse(bytes)
            .is_ok_and(|file| file.sections().all(|section| section.data().is_ok()));
    };
    // One that was cut between two members still lists the symbols of the rest.
    let mut symbols = archive.symbols().ok().flatten().into_iter().flatten();
    archive.members().all(|member| member.and_then(|member| member.data(bytes)).is_ok())
        && symbols.all(|symbol| symbol.and_then(|symbol| archive.member(symbol.offset())).is_ok())
}

/// The libraries that the loader must find for a library or program.
pub fn needed_libraries(bytes: &[u8]) -> Vec<String> {
    Linkage::of(bytes).unwrap_or_default().needed
}

/// In hex, as debuggers look for it.
pub fn build_id(bytes: &[u8]) -> Option<String> {
    Some(Elf::parse(bytes).ok()?.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Whether a library or program has debug info.
pub fn has_debug_info(bytes: &[u8]) -> bool {
    Elf::parse(bytes).is_ok_and(|elf| elf.has_debug_symbols())
}

/// Whether it has a table of symbols as well as those that it exports.
pub fn has_symbols(bytes: &[u8]) -> bool {
    object::File::parse(bytes).is_ok_and(|file| file.symbols().next().is_some())
}
