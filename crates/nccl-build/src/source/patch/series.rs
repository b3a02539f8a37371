//! Reads the user's patches from a file, or from a folder in its own order.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::event::{Event, Events};
use crate::files;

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
    let not_text = || Error::new(format!("{} is not UTF-8 text", path.display()), "save it as UTF-8");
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
            let cause =
                format!("{} has the option `{option}`, which nccl-src cannot follow", series.display());
            return Err(Error::new(cause, "make that patch again, so that it needs no option"));
        }
    }
    Ok(paths)
}

fn is_cover_letter(text: &str) -> bool {
    let is_number_zero = |line: &str| {
        line.split([' ', '['])
            .any(|word| word.trim_start_matches('0').starts_with('/') && word.starts_with('0'))
    };
    text.lines().any(|line| line.starts_with("Subject: [") && is_number_zero(line))
        && !text.contains("\n+++ ")
}

/// One file, or a folder's patches: as its `series` lists them, or else each .patch and .diff in name order.
/// Returns the name and the text of each.
pub(super) fn read(path: &Path, events: &Events) -> Result<Vec<(String, String)>> {
    let series = path.join("series");
    let mut paths = vec![path.to_owned()];
    if series.is_file() {
        paths = listed_in(&series)?;
    } else if path.is_dir() {
        paths = files::children(path);
        paths.retain(|path| path.extension().is_some_and(|end| end == "patch" || end == "diff"));
        // macOS adds a `._name` twin to each file.
        paths.retain(|path| !files::name_of(path).starts_with('.'));
        if paths.is_empty() {
            let cause = format!("{} holds no .patch or .diff file", path.display());
            return Err(Error::new(cause, "add the patches, or take it out of NCCL_SRC_PATCHES"));
        }
    }
    let mut patches = Vec::new();
    for path in paths {
        let text = read_text(&path)?;
        patches.extend((!is_cover_letter(&text)).then(|| (path.display().to_string(), text)));
    }
    events.emit(Event::PathRead(path));
    Ok(patches)
}
