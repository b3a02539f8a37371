//! Reads and changes the GPU code that a library or an object holds. A *fatbin* has one module of it, as an
//! *image* for each architecture. Each function gives nothing for a format that it does not know.

use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as Le, Object, ObjectSection, U32, U64, pod};

use super::cubin::Symbols;

/// A fatbin is this mark, the length of the rest in 8 bytes, and then the images one after another.
const MARK: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 0x01, 0x00, 0x10, 0x00];
/// A device link finds an object's code through these.
const RELOCATABLE_SECTIONS: [&str; 3] = ["__nv_relfatbin", "__nv_module_id", ".nvFatBinSegment"];

/// In an image's header.
const MACHINE_CODE: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SUFFIXES: [(u64, &str); 2] = [(0x10_0000, "a"), (0x20_0000, "f")];
const SHORTEST_HEADER: usize = 64;
/// A damaged header must not make us take all memory.
const LARGEST_CUBIN: u64 = 2 << 30;

/// With its header.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a>(pub &'a [u8]);

fn number(bytes: &[u8], start: usize, size: usize) -> u64 {
    bytes[start..][..size].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<'a> Image<'a> {
    /// Takes the first image off `images`.
    fn next(images: &mut &'a [u8]) -> Option<Self> {
        let header = images.get(..SHORTEST_HEADER)?;
        let size = Some(number(header, 4, 4)).filter(|size| *size >= SHORTEST_HEADER as u64)?;
        images.split_off(..size.checked_add(number(header, 8, 8))? as usize).map(Self)
    }

    /// Such as `sm_100f`. Nothing for PTX.
    pub fn machine_code(&self) -> Option<String> {
        let suffix = SUFFIXES.iter().find(|(flag, _)| number(self.0, 40, 8) & flag != 0);
        let name = format!("sm_{}{}", number(self.0, 28, 4), suffix.map_or("", |found| found.1));
        (number(self.0, 0, 2) == MACHINE_CODE).then_some(name)
    }

    pub fn symbols(&self) -> Option<Symbols> {
        let (flags, stored) = (number(self.0, 40, 8), &self.0[number(self.0, 4, 4) as usize..]);
        if flags & (LZ4 | ZSTD) == 0 {
            return Symbols::of(stored);
        }
        let packed = stored.get(..number(self.0, 16, 4) as usize)?;
        let mut cubin = vec![0; Some(number(self.0, 56, 8)).filter(|size| *size < LARGEST_CUBIN)? as usize];
        let size = match flags & ZSTD {
            0 => lz4_flex::block::decompress_into(packed, &mut cubin).ok()?,
            _ => zstd_safe::decompress(&mut cubin[..], packed).ok()?,
        };
        Symbols::of(&cubin).filter(|_| size == cubin.len())
    }
}

/// The images of each fatbin in `fatbins`.
pub(crate) fn modules(mut fatbins: &[u8]) -> Option<Vec<Vec<Image<'_>>>> {
    let mut modules = Vec::new();
    while !fatbins.is_empty() {
        let header = fatbins.split_off(..16).filter(|header| header.starts_with(&MARK))?;
        let (mut images, mut module) = (fatbins.split_off(..number(header, 8, 8) as usize)?, Vec::new());
        while !images.is_empty() {
            module.push(Image::next(&mut images)?);
        }
        modules.push(module);
        // On aarch64, zeros fill the room up to the next.
        fatbins = &fatbins[fatbins.iter().take_while(|byte| **byte == 0).count()..];
    }
    Some(modules)
}

/// The fatbins that a library or an object gives to the GPU.
pub(crate) fn in_file(bytes: &[u8]) -> Option<&[u8]> {
    ElfFile64::<Le>::parse(bytes).ok()?.section_by_name(".nv_fatbin")?.data().ok()
}

pub(crate) fn of_images(images: &[&[u8]]) -> Vec<u8> {
    let images = images.concat();
    [header_for(&images), images].concat()
}

/// The first kernel of `object` that `fatbin` lacks, or has with parameters of another size.
pub(crate) fn unmatched_kernel(object: &[u8], fatbin: &[u8]) -> Option<String> {
    let kernels = |fatbins| Some(modules(fatbins)?.first()?.first()?.symbols()?.kernels);
    let (own, other) = (kernels(in_file(object)?)?, kernels(fatbin)?);
    own.into_iter().find(|(name, size)| other.get(name) != Some(size)).map(|(name, _)| name)
}

fn header_for(images: &[u8]) -> Vec<u8> {
    [MARK, (images.len() as u64).to_le_bytes()].concat()
}

fn images_in(fatbin: &[u8]) -> Option<&[u8]> {
    let (header, images) = fatbin.split_at_checked(16)?;
    (header == header_for(images)).then_some(images)
}

fn section_header(object: &mut [u8], index: usize) -> Option<&mut SectionHeader64<Le>> {
    let file = FileHeader64::<Le>::parse(&*object).ok()?;
    let start = file.e_shoff(Le) as usize + index * usize::from(file.e_shentsize(Le));
    Some(pod::from_bytes_mut(object.get_mut(start..)?).ok()?.0)
}

/// The new contents go to the end of the file, so that nothing else moves.
fn with_contents(mut object: Vec<u8>, index: usize, contents: &[u8]) -> Option<Vec<u8>> {
    object.resize(object.len().next_multiple_of(8), 0);
    let (start, header) = (object.len() as u64, section_header(&mut object, index)?);
    (header.sh_offset, header.sh_size) = (U64::new(Le, start), U64::new(Le, contents.len() as u64));
    Some([&object, contents].concat())
}

/// The object of a device link, with the images of `fatbins` in place of its own. An object stands for its fatbin.
pub(crate) fn with_images(object: &[u8], fatbins: &[Vec<u8>]) -> Option<Vec<u8>> {
    let elf = ElfFile64::<Le>::parse(object).ok()?;
    let section = elf.section_by_name(".nv_fatbin")?;
    images_in(section.data().ok()?)?;
    let images: Option<Vec<_>> =
        fatbins.iter().map(|file| images_in(in_file(file).unwrap_or(file))).collect();
    with_contents(object.to_vec(), section.index().0, &of_images(&images?))
}

/// Renames the sections by which a program's own device link would take this object's code.
pub(crate) fn without_device_code(object: &[u8]) -> Option<Vec<u8>> {
    let elf = ElfFile64::<Le>::parse(object).ok()?;
    let table = elf.elf_header().section_strings_index(Le, object).ok()?;
    let (mut edited, mut names) = (object.to_vec(), elf.section_by_index(table).ok()?.data().ok()?.to_vec());
    for section in elf.sections() {
        if let Some(name) = section.name().ok().filter(|name| RELOCATABLE_SECTIONS.contains(name)) {
            section_header(&mut edited, section.index().0)?.sh_name = U32::new(Le, names.len() as u32);
            names.extend(format!(".nccl.{}\0", name.trim_start_matches(['_', '.'])).bytes());
        }
    }
    with_contents(edited, table.0, &names)
}
