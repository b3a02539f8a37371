//! Carries GPU code from Linux's objects into C++ that MinGW compiles.

use crate::platform::{cubin, elf, fatbin};
use crate::prelude::*;

/// `objects` have their paths from the folder that the C++ is compiled in. Nothing if one has code that is not known.
pub(crate) fn in_cxx(objects: &[(String, Vec<u8>)]) -> Option<String> {
    // A donor's module also has kernels that Linux's host code would take from another.
    let registered: BTreeSet<_> = objects.iter().flat_map(|(_, bytes)| elf::constants(bytes)).collect();
    let mut text = String::from("#include \"../../builtin/windows/system/kernels.h\"\n");
    for (index, (path, object)) in objects.iter().enumerate() {
        let Some(code) = fatbin::in_file(object) else { continue };
        let [images] = &fatbin::modules(code)?[..] else { return None };
        let symbols = images.iter().rfind(|image| image.machine_code().is_some())?.symbols()?;
        let mut list = String::new();
        for mangled in symbols.kernels.keys().filter(|name| registered.contains(name.as_bytes())) {
            let name = cubin::name_in_source(mangled);
            text += &format!("extern \"C\" void {name}() {{ __builtin_trap(); }}\n");
            list += &format!("  {{{name}, \"{mangled}\"}},\n");
        }
        let (start, size) = (code.as_ptr().addr() - object.as_ptr().addr(), code.len());
        let bytes = format!(".incbin {path:?}, {start}, {size}");
        let data = format!(".section .rdata,\"dr\"\n.balign 16\nfatbin{index}: {bytes}\n.text");
        text += &format!("asm({data:?});\nextern \"C\" char const fatbin{index}[];\n");
        text += &format!("static ncclWin::Module module{index}(fatbin{index}, {{\n{list}}});\n");
    }
    Some(text)
}
