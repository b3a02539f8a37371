//! Parsers for the values of single settings.

use std::collections::BTreeMap;

use super::reader::on_or_off;
use crate::error::{Error, Result};
use crate::model::BuildSystem;

/// Reads sizes such as `500M`, `5GiB` and `1.5 GB`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(Error::new(format!("`{text}` is not a size"), "write it like 500M or 5G")),
    }
}

pub(super) fn positive(text: &str) -> Result<u32> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| {
        Error::new(format!("`{text}` is not a whole number above 0"), "correct it, or unset it")
    })
}

pub(super) fn sha256(text: &str) -> Result<String> {
    // `sha256sum` prints the file's name after it.
    let hex = text.split_whitespace().next().unwrap_or_default().to_lowercase();
    let hex = hex.trim_start_matches("sha256:");
    if hex.len() != 64 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let cause = format!("`{text}` is not a SHA-256 checksum");
        return Err(Error::new(cause, "give the 64 hex digits that `sha256sum FILE` prints"));
    }
    Ok(hex.to_owned())
}

/// It goes into C strings, a sed command, file names and a wheel's version.
pub(super) fn label(text: &str) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if text.len() > 64
        || !text.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !text.bytes().all(is_allowed)
    {
        let fix = "use up to 64 ASCII letters, digits and . _ -, and start with a letter or digit";
        return Err(Error::new(format!("`{}` cannot be a label", text.escape_debug()), fix));
    }
    Ok(text.to_owned())
}

/// Each once, and as a path from the top of the source.
pub(super) fn extras(lists: &[String]) -> Vec<String> {
    let mut folders = Vec::new();
    for folder in lists.iter().flat_map(|list| list.split(|c: char| c.is_whitespace() || ",:;".contains(c))) {
        let folder = folder.trim_start_matches("./").trim_end_matches('/').to_owned();
        if !folder.is_empty() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

/// `None` for `auto`.
pub(super) fn build_system(text: &str) -> Result<Option<BuildSystem>> {
    match text.to_lowercase().as_str() {
        "auto" => Ok(None),
        "cmake" => Ok(Some(BuildSystem::CMake)),
        "make" => Ok(Some(BuildSystem::Make)),
        _ => Err(Error::new(format!("`{text}` is not a build system"), "use auto, cmake or make")),
    }
}

/// Such as `TRACE=1 FLAGS=-DA -DB=1,2`. A value that starts with `-` goes on up to the next `NAME=`.
/// The last value of a name counts, as on make's command line.
pub(super) fn options(text: &str) -> Result<BTreeMap<String, String>> {
    let is_separator = |c: char| c.is_whitespace() || ",;".contains(c);
    let (text, mut assignments) = (text.replace(['"', '\''], ""), Vec::<String>::new());
    for word in text.split_inclusive(is_separator) {
        let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let (has_name, starts_like_one) =
            (word.split_once('=').is_some_and(|(name, _)| is_name(name)), is_name(word));
        match assignments.last_mut().filter(|last| !has_name && (!starts_like_one || last.contains("=-"))) {
            Some(last) => last.push_str(word),
            None => assignments.push(word.to_owned()),
        }
    }
    let option = |assignment: &str| {
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        if name.is_empty() || value.is_empty() {
            let name = if name.is_empty() { "TRACE" } else { name };
            let cause = format!("`{assignment}` is not NAME=VALUE");
            return Err(Error::new(cause, format!("write it like {name}=1")));
        }
        // A Makefile hands values to a shell as they are.
        if !assignment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_=./+-:@, ".contains(&byte)) {
            let cause = format!("`{assignment}` has a character that make or its shell would act on");
            return Err(Error::new(cause, "use ASCII letters, digits, spaces and _ = . / + - : @ ,"));
        }
        // The Makefile takes anything but 0 for on, even `off`.
        let value = on_or_off(value).map_or(value.to_owned(), |on| u8::from(on).to_string());
        Ok((name.to_owned(), value))
    };
    let trimmed = assignments.iter().map(|text| text.trim_matches(is_separator));
    trimmed.filter(|text| !text.is_empty()).map(option).collect()
}
