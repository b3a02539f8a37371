//! Embeds the assets and each release's data, and the engine's own text for the cache key.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

/// Every file below `folder`, in name order.
fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}

fn main() -> io::Result<()> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let mut engine = Vec::new();
    for folder in ["assets", "patches", "src"] {
        println!("cargo:rerun-if-changed={folder}");
        let mut table = String::new();
        for path in files_below(Path::new(folder))? {
            let name = path.strip_prefix(folder).expect("it is below the folder");
            // The same on Windows.
            let name = name.to_string_lossy().replace('\\', "/");
            table += &format!("({name:?}, include_str!({:?})),\n", std::path::absolute(&path)?);
            engine.extend(name.bytes());
            engine.extend(fs::read(&path)?);
        }
        fs::write(out_dir.join(format!("{folder}.rs")), format!("&[\n{table}]"))?;
    }
    fs::write(out_dir.join("engine.txt"), engine)
}
