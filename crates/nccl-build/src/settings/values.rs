//! Parsers for the values of single settings.

use crate::{model::BuildSystem, prelude::*};

/// Reads sizes such as `500M`, `5GiB` and `1.5 GB`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(error!("`{text}` is not a size"; fix: "write it like 500M or 5G")),
    }
}

pub(super) fn positive(text: &str) -> Result<u32> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| error!("`{text}` is not a whole number above 0"; fix: "correct it, or unset it"))
}

pub(super) fn switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => bail!("`{text}` is neither on nor off"; fix: "set it to 1 or 0"),
    }
}

pub(super) fn sha256(text: &str) -> Result<String> {
    // `sha256sum` prints the file's name after it.
    let hex = text.leading(|c| !c.is_whitespace()).to_lowercase();
    let hex = hex.trim_start_matches("sha256:");
    bail_if!(hex.len() != 64 || !hex.is_hex(), "`{text}` is not a SHA-256 checksum";
        fix: "give the 64 hex digits that `sha256sum FILE` prints");
    Ok(hex.to_owned())
}

/// It goes into C strings, a sed command, file names and a wheel's version.
pub(super) fn label(text: &str) -> Result<String> {
    let is_fit = (1..=64).contains(&text.len()) && text.has_only("._-") && !text.starts_with(['.', '_', '-']);
    bail_if!(!is_fit, "`{}` cannot be a label", text.escape_debug();
        fix: "use up to 64 ASCII letters, digits and . _ -, and start with a letter or digit");
    Ok(text.to_owned())
}

/// Each once, and as a path from the top of the source.
pub(super) fn extras(list: &str) -> Vec<String> {
    let words = list.replace([',', ':', ';'], " ").words();
    let folders = words.iter().map(|folder| folder.trim_start_matches("./").trim_end_matches('/'));
    unique(folders.filter(|folder| !folder.is_empty()).map(str::to_owned))
}

/// `None` for `auto`.
pub(super) fn build_system(text: &str) -> Result<Option<BuildSystem>> {
    match text.to_lowercase().as_str() {
        "auto" => Ok(None),
        "cmake" => Ok(Some(BuildSystem::CMake)),
        "make" => Ok(Some(BuildSystem::Make)),
        _ => Err(error!("`{text}` is not a build system"; fix: "use auto, cmake or make")),
    }
}

/// Such as `TRACE=1 FLAGS=-DA -DB=1,2`. A value that starts with `-` goes on up to the next `NAME=`.
/// The last value of a name counts, as on make's command line.
pub(super) fn options(text: &str) -> Result<BTreeMap<String, String>> {
    let is_separator = |c: char| c.is_whitespace() || ",;".contains(c);
    let (text, mut assignments) = (text.replace(['"', '\''], ""), Vec::<String>::new());
    for word in text.split_inclusive(is_separator) {
        let starts_like_name = word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let goes_on = |last: &&mut String| !starts_like_name || !word.contains('=') && last.contains("=-");
        match assignments.last_mut().filter(goes_on) {
            Some(last) => last.push_str(word),
            None => assignments.push(word.to_owned()),
        }
    }
    let option = |assignment: &str| {
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        bail_if!(name.is_empty() || value.is_empty(), "`{assignment}` is not NAME=VALUE";
            fix: "write it like {}=1", if name.is_empty() { "TRACE" } else { name });
        // A Makefile hands values to a shell as they are.
        bail_if!(!assignment.has_only("_=./+-:@, "),
            "`{assignment}` has a character that make or its shell would act on";
            fix: "use ASCII letters, digits, spaces and _ = . / + - : @ ,");
        // The Makefile takes anything but 0 for on, even `off`.
        Ok((name.to_owned(), switch(value).map_or(value.to_owned(), |on| u8::from(on).to_string())))
    };
    let trimmed = assignments.iter().map(|text| text.trim_matches(is_separator));
    trimmed.filter(|text| !text.is_empty()).map(option).collect()
}
