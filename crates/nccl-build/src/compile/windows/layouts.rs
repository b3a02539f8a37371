//! Checks that host code for Windows and device code for Linux agree on the types that they share.

use crate::{platform::dwarf, prelude::*};

/// The flags with which an object describes every type that its source defines.
pub(super) const FLAGS: [&str; 3] =
    ["-gdwarf-5", "-fno-eliminate-unused-debug-types", "-femit-class-debug-always"];

fn described(place: Option<&(u64, u64)>) -> String {
    match place {
        None => "is missing".into(),
        Some((start, bits)) if (start | bits) % 8 != 0 => format!("has {bits} bits at bit {start}"),
        Some((start, bits)) => format!("has {} bytes at byte {}", bits / 8, start / 8),
    }
}

/// Returns the names of the types that were compared.
pub(crate) fn compare(of_nvcc: &[u8], of_mingw: &[u8]) -> Result<Vec<String>> {
    let [device, host] = [of_nvcc, of_mingw].map(|object| dwarf::layouts(object).unwrap_or_default());
    let is_nccls = |folder: &str| !folder.starts_with('/') && !folder.contains_any(&["/builtin/", "/cuda/"]);
    // In a template's arguments, `long` is not the same type on both sides.
    let is_alike = |name: &str| !name.replace("long long", "").contains("long ");
    let alike = host.iter().filter(|(name, layout)| is_nccls(&layout.folder) && is_alike(name));
    let on_linux = |name: &str| device.get(name).or(device.get(&name.replace("long long", "long")));
    let shared = alike.filter_map(|(name, layout)| Some((name, &layout.places, &on_linux(name)?.places)));
    let shared = Vec::from_iter(shared);
    bail_if!(shared.is_empty(),
        "the layouts of the types that host and device share cannot be read from the debug info";
        fix: "leave out flags such as -g0, -gz, -gsplit-dwarf and -flto");
    for (whole, host, device) in &shared {
        // The innermost of the first that differ is the cause of the others.
        let differing = host.keys().chain(device.keys()).filter(|name| host.get(*name) != device.get(*name));
        let first = |name: &&String| (device.get(*name).map(|place| place.0), usize::MAX - name.len());
        if let Some(name) = differing.min_by_key(|name| (name.is_empty(), first(name))) {
            let [host, device] = [host, device].map(|places| described(places.get(name)));
            bail!("host and device would disagree on a layout: {whole}{name} {device} for nvcc, and {host} \
                 for MinGW";
                fix: "give it a type of a fixed size, and use no macro or flag that changes it for one \
                 compiler alone");
        }
    }
    Ok(shared.into_iter().map(|(name, ..)| name.clone()).collect())
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    /// Linux's compiler stands in for both. Only what it is given differs.
    fn compared(flags: [&str; 2]) -> Result<Vec<String>, String> {
        let folder = tempfile::tempdir().unwrap();
        let text = "typedef struct { char a; union { WIDE b[2]; }; } Inner;
                    struct Outer { int low : BITS, high : 4; Inner inner; static int apart; }; struct Declared;";
        fs::create_dir(folder.path().join("src")).unwrap();
        fs::write(folder.path().join("src/a.cc"), text).unwrap();
        let [device, host] = flags.map(|flags| {
            let mut compile = Command::new("c++");
            compile.current_dir(&folder).args(["-c", "src/a.cc"]).args(FLAGS).args(flags.split(' '));
            assert!(compile.status().unwrap().success());
            fs::read(folder.path().join("a.o")).unwrap()
        });
        compare(&device, &host).map_err(|error| error.problem().to_owned())
    }

    #[test]
    fn another_size_offset_or_bit_position_is_named() {
        let usual = "-DWIDE=int -DBITS=3";
        assert_eq!(compared([usual, usual]).unwrap(), ["Inner", "Outer"]);
        for (flags, expected) in [
            ("-DWIDE=int -DBITS=4", "Outer.low has 3 bits at bit 0 for nvcc, and has 4 bits at bit 0"),
            (
                "-DWIDE=short -DBITS=3",
                "Inner.(1).b has 8 bytes at byte 4 for nvcc, and has 4 bytes at byte 2",
            ),
            ("-DWIDE=int -DBITS=3 -fpack-struct", "has 8 bytes at byte 1 for MinGW"),
            ("-DWIDE=int -DBITS=3 -g0", "cannot be read"),
        ] {
            let printed = compared([usual, flags]).unwrap_err();
            assert!(printed.contains(expected), "{printed}");
        }
    }
}
