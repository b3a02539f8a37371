//! Reads what a library or program needs, and removes what ties one to its build.

use object::elf::{DT_RPATH, DT_RUNPATH, Dyn64, SHF_ALLOC};
use object::read::{archive::ArchiveFile, elf::ElfFile64, elf::SectionHeader};
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, pod};

use crate::model::{OWNER, Requirements, version};
use crate::{hash, prelude::*};

/// Both CPUs that CUDA runs on are 64-bit and little-endian.
type Elf<'a> = ElfFile64<'a, LittleEndian>;

fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<&'a [u8]> {
    elf.section_by_name(name)?.data().ok()
}

/// As the name of a target starts.
pub(crate) fn cpu(bytes: &[u8]) -> &'static str {
    match Elf::parse(bytes).map(|elf| elf.architecture()) {
        Ok(Architecture::X86_64) => "x86_64",
        Ok(Architecture::Aarch64) => "aarch64",
        _ => "another CPU",
    }
}

/// What a shared library leaves for the loader to find.
pub(crate) fn undefined_symbols(bytes: &[u8]) -> Vec<String> {
    let Ok(elf) = Elf::parse(bytes) else { return Vec::new() };
    let undefined = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    undefined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect()
}

/// The names and other constant text in an object's host code.
pub(crate) fn constants(object: &[u8]) -> Vec<&[u8]> {
    let Ok(elf) = Elf::parse(object) else { return Vec::new() };
    let constant = elf.sections().filter(|part| part.name().is_ok_and(|name| name.starts_with(".rodata")));
    constant.flat_map(|section| section.data()).flat_map(|bytes| bytes.split(|&byte| byte == 0)).collect()
}

/// The newest version of glibc and of the C++ library that a file names. In a program those are what it
/// needs, and in such a library itself they are what it gives.
pub(crate) fn system_versions(bytes: &[u8]) -> Option<Requirements> {
    let strings = section(&Elf::parse(bytes).ok()?, ".dynstr")?.to_text();
    let mut named = Vec::from_iter(strings.split('\0').filter_map(|name| name.split_once('_')));
    named.retain(|(library, _)| library.is_among("GLIBC GLIBCXX CXXABI"));
    named.retain(|(_, number)| !version::parse(number).is_empty());
    named.sort_by_key(|(_, number)| version::parse(number));
    Some(named.into_iter().map(|(library, number)| (library.into(), number.into())).collect())
}

/// A hash of what is loaded from a library or program, or linked from an archive. Stripping does not change it.
pub(crate) fn loaded_sha256(bytes: &[u8]) -> Option<String> {
    let of_elf = |bytes: &[u8], is_member: bool| {
        let elf = Elf::parse(bytes).ok()?;
        let is_loaded = |flags: u64| flags & u64::from(SHF_ALLOC) != 0;
        let loaded =
            elf.sections().filter(|part| is_loaded(part.elf_section_header().sh_flags(LittleEndian)));
        let hashes =
            loaded.map(|part| Some(format!("{} {}\n", part.address(), hash::sha256(part.data().ok()?))));
        let linked = elf.symbols().filter(|symbol| is_member && symbol.is_global());
        hashes.chain(linked.map(|symbol| Some(symbol.name().ok()?.to_owned()))).collect::<Option<String>>()
    };
    let described = match ArchiveFile::parse(bytes) {
        Ok(archive) => archive.members().map(|member| of_elf(member.ok()?.data(bytes).ok()?, true)).collect(),
        Err(_) => of_elf(bytes, false),
    };
    Some(hash::sha256(&described?))
}

/// conda's compilers put their own folder into all that they link, and no flag stops them. A path from the file's own
/// folder ties it to nothing, and stays.
fn remove_rpath(bytes: &mut [u8]) -> Option<()> {
    let elf = Elf::parse(&*bytes).ok()?;
    let start_of = |name: &str| Some(elf.section_by_name(name)?.file_range()?.0 as usize);
    let (dynamic, strings) = (start_of(".dynamic")?, start_of(".dynstr")?);
    let entries: &[Dyn64<LittleEndian>] = pod::slice_from_all_bytes(section(&elf, ".dynamic")?).ok()?;
    let (size, mut kept) = (size_of_val(entries), Vec::new());
    for entry in Vec::from(entries) {
        if [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag.get(LittleEndian)) {
            let rest = bytes.get_mut(strings + entry.d_val.get(LittleEndian) as usize..)?;
            let text = rest.split_mut(|&byte| byte == 0).next()?;
            let own = text.split(|&byte| byte == b':').filter(|path| path.starts_with(b"$ORIGIN"));
            let own = Vec::from_iter(own).join(&b':');
            text.fill(0);
            text[..own.len()].copy_from_slice(&own);
            if own.is_empty() {
                continue;
            }
        }
        kept.push(entry);
    }
    let mut table = pod::bytes_of_slice(&kept).to_vec();
    table.resize(size, 0);
    bytes[dynamic..][..table.len()].copy_from_slice(&table);
    Some(())
}

/// Clears each member's time, owner and mode, which not every `ar` does by itself.
fn normalise_archive(bytes: &mut [u8]) -> Option<()> {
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

/// Removes what ties an archive, a library or a program to this machine and this moment.
pub(crate) fn untie(bytes: &mut [u8], keeps_rpath: bool) {
    if normalise_archive(bytes).is_none() && !keeps_rpath {
        remove_rpath(bytes);
    }
}

/// C++ for a note, which is loaded with the library, so that `strip` keeps it. In a DLL it is plain data.
pub(crate) fn note_in_cxx(mut json: Vec<u8>) -> String {
    json.resize((json.len() + 1).next_multiple_of(4), 0);
    let sizes_and_type = ["nccl-src\0".len() as u32, json.len() as u32, 1].map(u32::to_le_bytes).concat();
    let bytes = join([&sizes_and_type, OWNER, &json].concat(), ",");
    format!(
        "#ifdef __ELF__\n__attribute__((section(\".note.nccl-src\")))\n#endif\n\
         __attribute__((used, aligned(4))) static const unsigned char nccl_src_identity[] = {{{bytes}}};\n"
    )
}
