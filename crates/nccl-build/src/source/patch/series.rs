//! Reads the user's patches from a file, or from a folder in its own order.

use crate::{context::Context, files, prelude::*};

const LIMIT: u64 = 64 << 20;

/// Editors and shells on Windows add a byte order mark and CRLF, and PowerShell writes UTF-16.
fn read_text(path: &Path) -> Result<String> {
    let bytes = files::read_at_most(path, LIMIT).map_err(|error| error.within("NCCL_SRC_PATCHES"))?;
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let not_text = || error!("{} is not UTF-8 text", path.display(); fix: "save it as UTF-8");
    Ok(text.ok_or_else(not_text)?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// quilt's list: a name on each line, with `#` for comments.
fn listed_in(series: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for line in read_text(series)?.split(['\n', '\r']) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        paths.extend(words.next().map(|name| series.with_file_name(name)));
        // Each patch's own paths show how many folders to strip.
        if let Some(option) = words.find(|word| !word.starts_with("-p")) {
            bail!("{} has the option `{option}`, which nccl-src cannot follow", series.display();
                fix: "make that patch again, so that it needs no option");
        }
    }
    Ok(paths)
}

fn is_cover_letter(text: &str) -> bool {
    let is_number_zero = |word: &str| word.starts_with('0') && word.trim_start_matches('0').starts_with('/');
    let mut subjects = text.lines().filter(|line| line.starts_with("Subject: ["));
    subjects.any(|line| line.split([' ', '[']).any(is_number_zero)) && !text.contains("\n+++ ")
}

/// One file, or a folder's patches: as its `series` lists them, or else each .patch and .diff in name order.
/// Returns the name and the text of each.
pub(super) fn read(path: &Path, context: &Context) -> Result<Vec<(String, String)>> {
    let (series, mut paths) = (path.join("series"), vec![path.to_owned()]);
    if series.is_file() {
        paths = listed_in(&series)?;
    } else if path.is_dir() {
        // macOS adds a `._name` twin to each file.
        let is_patch = |name: String| name.ends_with_any(&[".patch", ".diff"]) && !name.starts_with('.');
        paths = files::children(path).into_iter().filter(|path| is_patch(files::name_of(path))).collect();
        bail_if!(paths.is_empty(), "{} holds no .patch or .diff file", path.display();
            fix: "add the patches, or take it out of NCCL_SRC_PATCHES");
    }
    let texts =
        paths.iter().map(|path| Ok((path.to_text(), read_text(path)?))).collect::<Result<Vec<_>>>()?;
    context.watch(path);
    Ok(texts.into_iter().filter(|(_, text)| !is_cover_letter(text)).collect())
}
