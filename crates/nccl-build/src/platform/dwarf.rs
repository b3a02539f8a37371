//! Reads the layouts of types from the debug info of an object, for Linux or for Windows.

use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset, UnitRef, constants::*};
use object::{Object, ObjectSection};

use crate::prelude::*;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// The first bit and the number of bits of a type, under no name, and of each part, as in `.field.inner`.
pub(crate) type Places = BTreeMap<String, (u64, u64)>;

type Layouts = BTreeMap<String, Layout>;

pub(crate) struct Layout {
    /// Of the file that defines the type, as the compiler was given it.
    pub folder: String,
    pub places: Places,
}

struct Types<'u, 'a>(UnitRef<'u, Reader<'a>>);

fn number(entry: &Entry<'_>, attribute: DwAt) -> Option<u64> {
    entry.attr_value(attribute)?.udata_value()
}

impl<'a> Types<'_, 'a> {
    fn text(&self, value: AttributeValue<Reader<'a>>) -> Option<String> {
        Some(self.0.attr_string(value).ok()?.to_text())
    }

    fn name(&self, entry: &Entry<'a>) -> Option<String> {
        self.text(entry.attr_value(DW_AT_name)?)
    }

    fn children(&self, offset: Option<UnitOffset>) -> Option<Vec<Entry<'a>>> {
        let (mut tree, mut all) = (self.0.entries_tree(offset).ok()?, Vec::new());
        let mut children = tree.root().ok()?.children();
        while let Some(child) = children.next().ok()? {
            all.push(child.entry().clone());
        }
        Some(all)
    }

    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(DW_AT_type)? else { return None };
        self.0.entry(offset).ok()
    }

    /// Notes the parts of a value of this type, and returns its number of bits. An array stands for its first element.
    fn visit(&self, kind: &Entry<'a>, name: &str, start: u64, places: &mut Places) -> Option<u64> {
        let children = self.children(Some(kind.offset()))?;
        let Some(bytes) = number(kind, DW_AT_byte_size) else {
            let ranges = children.iter().filter(|child| child.tag() == DW_TAG_subrange_type);
            let length = |range| number(range, DW_AT_upper_bound).map_or(0, |last| last.wrapping_add(1));
            let count: u64 = ranges.map(length).product();
            return Some(count * self.visit(&self.type_of(kind)?, name, start, places)?);
        };
        let parts = children.iter().filter(|part| [DW_TAG_member, DW_TAG_inheritance].contains(&part.tag()));
        for (place, part) in parts.filter(|part| !part.has_attr(DW_AT_declaration)).enumerate() {
            let in_bytes = number(part, DW_AT_data_member_location).map(|bytes| bytes * 8);
            let start = start + in_bytes.or(number(part, DW_AT_data_bit_offset)).unwrap_or(0);
            let name = format!("{name}.{}", self.name(part).unwrap_or(format!("({place})")));
            let bits = self.visit(&self.type_of(part)?, &name, start, places)?;
            places.insert(name, (start, number(part, DW_AT_bit_size).unwrap_or(bits)));
        }
        Some(bytes * 8)
    }

    fn folder(&self, entry: &Entry<'a>) -> Option<String> {
        let AttributeValue::FileIndex(index) = entry.attr_value(DW_AT_decl_file)? else { return None };
        let header = self.0.line_program.as_ref()?.header();
        self.text(header.file(index)?.directory(header)?)
    }

    fn gather(&self, parent: Option<UnitOffset>, scope: &str, layouts: &mut Layouts) -> Option<()> {
        for entry in self.children(parent)? {
            let name = format!("{scope}{}", self.name(&entry).unwrap_or_default());
            let compounds = [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type];
            let (is_compound, mut places) = (compounds.contains(&entry.tag()), Places::new());
            if is_compound || entry.tag() == DW_TAG_namespace {
                self.gather(Some(entry.offset()), &format!("{name}::"), layouts)?;
            }
            let is_type = (is_compound || entry.tag() == DW_TAG_typedef) && name != scope;
            // A type that is only declared has no size.
            if let Some(bits) = is_type.then(|| self.visit(&entry, "", 0, &mut places)).flatten() {
                places.insert(String::new(), (0, bits));
                layouts.insert(name, Layout { folder: self.folder(&entry).unwrap_or_default(), places });
            }
        }
        Some(())
    }
}

/// Each type by its name, from DWARF 5.
pub(crate) fn layouts(object: &[u8]) -> Option<Layouts> {
    let file = object::File::parse(object).ok()?;
    let relocated = |name: &str| {
        let section = file.section_by_name(name)?;
        let mut bytes = section.data().ok()?.to_vec();
        // ELF keeps an offset into another section apart from the place that it is for.
        for (at, relocation) in section.relocations().filter(|(_, entry)| !entry.has_implicit_addend()) {
            *bytes.get_mut(at as usize..)?.first_chunk_mut()? = (relocation.addend() as u32).to_le_bytes();
        }
        Some(bytes)
    };
    let load = |id: gimli::SectionId| Ok::<_, ()>(relocated(id.name()).unwrap_or_default());
    let sections = gimli::DwarfSections::load(load).ok()?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let (unit, mut layouts) = (dwarf.unit(dwarf.units().next().ok()??).ok()?, Layouts::new());
    Types(unit.unit_ref(&dwarf)).gather(None, "", &mut layouts).map(|()| layouts)
}
