//! Changes the GPU code that an object holds. Each function gives nothing for a format that it does not know.

use object::{
    LittleEndian as Le, Object, ObjectSection, U32, U64,
    elf::{FileHeader64, SectionHeader64},
    pod,
    read::elf::{ElfFile64, FileHeader},
};

/// A fatbin is this mark, the length of the rest in 8 bytes, and then the images one after another.
const MARK: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 0x01, 0x00, 0x10, 0x00];
/// A device link finds an object's code through these.
const RELOCATABLE_SECTIONS: [&str; 3] = ["__nv_relfatbin", "__nv_module_id", ".nvFatBinSegment"];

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
fn set_contents(object: &mut Vec<u8>, index: usize, contents: &[u8]) -> Option<()> {
    object.resize(object.len().next_multiple_of(8), 0);
    let start = object.len() as u64;
    let header = section_header(object, index)?;
    (header.sh_offset, header.sh_size) = (U64::new(Le, start), U64::new(Le, contents.len() as u64));
    object.extend(contents);
    Some(())
}

/// The object of a device link, with the images of `fatbins` in place of its own.
pub(crate) fn with_images(object: &[u8], fatbins: &[Vec<u8>]) -> Option<Vec<u8>> {
    let elf = ElfFile64::<Le>::parse(object).ok()?;
    let section = elf.section_by_name(".nv_fatbin")?;
    images_in(section.data().ok()?)?;
    let images = fatbins.iter().map(|fatbin| images_in(fatbin)).collect::<Option<Vec<_>>>()?.concat();
    let mut edited = object.to_vec();
    set_contents(&mut edited, section.index().0, &[header_for(&images), images].concat())?;
    Some(edited)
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
    set_contents(&mut edited, table.0, &names)?;
    Some(edited)
}
