//! Reads what a library or program needs and gives, and removes what ties one to its build.

use std::{collections::BTreeSet, fs::File, path::Path};

use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef,
    elf::SHF_ALLOC,
    read::{
        archive::ArchiveFile,
        elf::{ElfFile64, SectionHeader},
    },
};

use crate::model::{manifest::Requirements, version};

const DT_NEEDED: u64 = 1;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const DYNAMIC_ENTRY_BYTES: usize = 16;

/// Both CPUs that CUDA runs on are 64-bit and little-endian.
type Elf<'a, R> = ElfFile64<'a, LittleEndian, R>;

/// How a file meets others when it is loaded.
#[derive(Default)]
pub(crate) struct Linkage {
    pub needed: Vec<String>,
    pub imports: BTreeSet<String>,
    pub exports: BTreeSet<String>,
}

fn text_at(strings: &[u8], start: u64) -> Option<&[u8]> {
    strings.get(start as usize..)?.split(|&byte| byte == 0).next()
}

fn tags_and_values(dynamic: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().expect("it has 8 bytes"));
    dynamic.chunks_exact(DYNAMIC_ENTRY_BYTES).map(move |entry| (word(&entry[..8]), word(&entry[8..])))
}

fn section<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>, name: &str) -> Option<&'a [u8]> {
    elf.section_by_name(name)?.data().ok()
}

impl Linkage {
    /// Only NCCL's symbols are listed. `None` unless this is a shared library or a dynamic program.
    fn parse<'a, R: ReadRef<'a>>(data: R) -> Option<Self> {
        let elf = Elf::parse(data).ok()?;
        let strings = section(&elf, ".dynstr")?;
        let needed = tags_and_values(section(&elf, ".dynamic")?).filter(|(tag, _)| *tag == DT_NEEDED);
        let needed = needed
            .filter_map(|(_, start)| Some(String::from_utf8_lossy(text_at(strings, start)?).into_owned()));
        let mut linkage = Self { needed: needed.collect(), ..Self::default() };
        if crate::files::contains(strings, "nccl") {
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

/// What a shared library leaves for the loader to find.
pub(crate) fn undefined_symbols(bytes: &[u8]) -> Vec<String> {
    let Ok(elf) = Elf::parse(bytes) else { return Vec::new() };
    let undefined = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    undefined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect()
}

/// The newest version of glibc and of the C++ library that a file names. In a program those are what it
/// needs, and in such a library itself they are what it gives.
pub(crate) fn system_versions(bytes: &[u8]) -> Option<Requirements> {
    let mut newest = Requirements::new();
    let strings = section(&Elf::parse(bytes).ok()?, ".dynstr")?;
    for name in strings.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok()) {
        let Some((library @ ("GLIBC" | "GLIBCXX" | "CXXABI"), number)) = name.split_once('_') else {
            continue;
        };
        if version::parse(number) > version::parse(newest.get(library).map_or("", String::as_str)) {
            newest.insert(library.to_owned(), number.to_owned());
        }
    }
    Some(newest)
}

/// A hash of what is loaded from a library or program, or linked from an archive. Stripping does not change it.
pub(crate) fn loaded_sha256(bytes: &[u8]) -> Option<String> {
    let of_elf = |bytes: &[u8], is_member: bool| {
        let elf = Elf::parse(bytes).ok()?;
        let loaded = elf
            .sections()
            .filter(|section| section.elf_section_header().sh_flags(LittleEndian).contains(SHF_ALLOC));
        let hashes = loaded.map(|section| {
            Some(format!("{} {}\n", section.address(), crate::files::sha256(section.data().ok()?)))
        });
        let linked = elf.symbols().filter(|symbol| is_member && symbol.is_global());
        hashes.chain(linked.map(|symbol| Some(symbol.name().ok()?.to_owned()))).collect::<Option<String>>()
    };
    let described = match ArchiveFile::parse(bytes) {
        Ok(archive) => archive.members().map(|member| of_elf(member.ok()?.data(bytes).ok()?, true)).collect(),
        Err(_) => of_elf(bytes, false),
    };
    Some(crate::files::sha256(described?.as_bytes()))
}

/// Whether a library or an archive has all the parts that its headers name.
pub fn is_whole(bytes: &[u8]) -> bool {
    let Ok(archive) = ArchiveFile::parse(bytes) else { return loaded_sha256(bytes).is_some() };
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

/// Whether it has a table of symbols beside those that it exports.
pub fn has_symbols(bytes: &[u8]) -> bool {
    Elf::parse(bytes).is_ok_and(|elf| elf.symbol_table().is_some())
}

/// conda's compilers put their own folder into all that they link, and no flag stops them.
pub(crate) fn remove_rpath(bytes: &mut [u8]) -> Option<()> {
    let elf = Elf::parse(&*bytes).ok()?;
    let range = |name: &str| {
        let (start, size) = elf.section_by_name(name)?.file_range()?;
        Some(start as usize..(start + size) as usize)
    };
    let (dynamic, strings) = (range(".dynamic")?, range(".dynstr")?);
    let (paths, kept): (Vec<_>, Vec<_>) = tags_and_values(bytes.get(dynamic.clone())?)
        .partition(|(tag, _)| [DT_RPATH, DT_RUNPATH].contains(tag));
    for (_, start) in paths {
        let length = text_at(bytes.get(strings.clone())?, start)?.len();
        bytes[strings.start + start as usize..][..length].fill(0);
    }
    let mut entries: Vec<u8> =
        kept.iter().flat_map(|(tag, value)| [tag.to_le_bytes(), value.to_le_bytes()]).flatten().collect();
    entries.resize(dynamic.len(), 0);
    bytes[dynamic].copy_from_slice(&entries);
    Some(())
}

/// Clears each member's time, owner and mode, which not every `ar` does by itself.
pub(crate) fn normalise_archive(bytes: &mut [u8]) -> Option<()> {
    const HEADER_BYTES: usize = 60;
    let mut rest = bytes.starts_with(b"!<arch>\n").then(|| &mut bytes[8..])?;
    while let Some((header, after)) = rest.split_at_mut_checked(HEADER_BYTES) {
        // The table of long names has none of these.
        if !header.starts_with(b"//") {
            header[16..48].copy_from_slice(format!("{:<12}{:<6}{:<6}{:<8}", 0, 0, 0, 644).as_bytes());
        }
        let size: usize = str::from_utf8(&header[48..58]).ok()?.trim().parse().ok()?;
        rest = after.get_mut(size.next_multiple_of(2)..)?;
    }
    Some(())
}
