//! Reads what a DLL gives, and writes the library by which MSVC links to it.

use std::io::Cursor;

use ar_archive_writer::{COFFShortExport, MachineTypes, write_import_library};
use object::{Object, read::pe::PeFile64};

use crate::prelude::*;

/// None for a file that is no DLL.
pub(crate) fn exports(dll: &[u8]) -> Vec<String> {
    let exports = PeFile64::parse(dll).and_then(|file| file.exports()).unwrap_or_default();
    exports.iter().map(|export| export.name().to_text()).collect()
}

pub(crate) fn import_library(file_name: &str, dll: &[u8]) -> Vec<u8> {
    let function = |name| COFFShortExport {
        name,
        ext_name: None,
        symbol_name: None,
        import_name: None,
        export_as: None,
        ordinal: 0,
        noname: false,
        data: false,
        private: false,
        constant: false,
    };
    let (all, mut library) = (Vec::from_iter(exports(dll).into_iter().map(function)), Cursor::default());
    let written = write_import_library(&mut library, file_name, &all, MachineTypes::AMD64, false, true, &[]);
    written.map(|()| library.into_inner()).expect("it is written to memory")
}
