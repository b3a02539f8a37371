//! The bindings against the real header and library.
#![cfg(feature = "nccl-src")]

use std::{collections::BTreeSet, path::Path, process::Command};

const CHECKED_IN: &str = include_str!("../src/bindings.rs");

#[test]
fn the_library_that_was_built_is_the_one_loaded() {
    let loaded = nccl_sys::check_loaded_library().unwrap();
    assert_eq!(loaded.version_code, 22907);
    if nccl_sys::built::LINK_KIND == "dylib" {
        assert!(loaded.path.starts_with(Path::new(nccl_sys::built::LIB_DIR).canonicalize().unwrap()));
    }
}

#[test]
#[cfg(feature = "bindgen")]
fn the_checked_in_bindings_are_what_bindgen_makes() {
    let path = concat!(env!("OUT_DIR"), "/bindings.rs");
    assert!(std::fs::read_to_string(path).unwrap() == CHECKED_IN, "copy {path} to src/bindings.rs");
}

#[test]
fn every_public_function_of_the_library_is_bound_and_no_other() {
    let library = Path::new(nccl_sys::built::LIB_DIR).join("libnccl.so");
    let symbols =
        Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library).output().unwrap().stdout;
    let symbols = String::from_utf8(symbols).unwrap();
    let exported: BTreeSet<_> = symbols.lines().filter(|name| name.starts_with("nccl")).collect();
    let bound = CHECKED_IN.lines().filter_map(|line| line.trim().strip_prefix("pub fn ")?.split('(').next());
    let bound: BTreeSet<_> = bound.collect();
    let in_no_public_header =
        ["ncclGinInboxA2ACreateRequirement", "ncclGinOutboxCreateRequirement", "ncclResetDebugInitInternal"];
    assert_eq!(exported.symmetric_difference(&bound).copied().collect::<Vec<_>>(), in_no_public_header);
}

#[test]
fn the_initializers_match_the_headers_macros() {
    let header = std::fs::read_to_string(Path::new(nccl_sys::built::INCLUDE_DIR).join("nccl.h")).unwrap();
    let body =
        |name: &str| header.split_once(&format!("#define {name} {{")).unwrap().1.split_once('}').unwrap().0;
    let config = nccl_sys::config_initializer();
    assert_eq!((config.magic, config.version), (nccl_sys::NCCL_API_MAGIC, 22907));
    let printed = format!("{config:?}");
    let count = |text: &str, word: &str| text.matches(word).count();
    assert_eq!(count(&printed, &i32::MIN.to_string()), count(body("NCCL_CONFIG_INITIALIZER"), "UNDEF_INT"));
    assert_eq!(count(&printed, "0x0,"), count(body("NCCL_CONFIG_INITIALIZER"), "UNDEF_PTR"));
    assert!(
        body("NCCL_SIM_INFO_INITIALIZER").contains(&format!("{:#x}", nccl_sys::sim_info_initializer().magic))
    );
}

#[test]
fn the_device_api_initializers_match_the_headers_macros() {
    let header =
        std::fs::read_to_string(Path::new(nccl_sys::built::INCLUDE_DIR).join("nccl_device/core.h")).unwrap();
    let body = header
        .split_once("#define NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER {")
        .unwrap()
        .1
        .split_once('}')
        .unwrap()
        .0;
    let requirements = nccl_sys::dev_comm_requirements_initializer();
    let printed = format!("{requirements:?}");
    // After the size, the magic number and the version, each line is a value and its field's name.
    let rows: Vec<_> = body.lines().filter_map(|line| line.split_once("/*")).skip(3).collect();
    assert_eq!(rows.len() + 3, printed.matches(": ").count());
    for (value, name) in rows {
        let value = value.trim().replace("nullptr", "0x0").replace("NCCL_GIN_CONNECTION_NONE", "0");
        let expected = format!("{}: {}", name.split('*').next().unwrap().trim(), value.trim_end_matches(','));
        assert!(printed.contains(&expected), "{expected} is not in {printed}");
    }
    let properties = nccl_sys::comm_properties_initializer();
    let expected = |size| (size, nccl_sys::NCCL_API_MAGIC, 22907);
    assert_eq!(
        (requirements.size, requirements.magic, requirements.version),
        expected(size_of_val(&requirements))
    );
    assert_eq!((properties.size, properties.magic, properties.version), expected(size_of_val(&properties)));
}
