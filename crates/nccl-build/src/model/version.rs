//! Dotted version numbers.

use crate::prelude::*;

/// The dotted number that follows `marker`: `[3, 25, 1]` from "cmake version 3.25.1".
pub(crate) fn after(text: &str, marker: &str) -> Option<Vec<u32>> {
    let numbers = parse(text.split_once(marker)?.1);
    (!numbers.is_empty()).then_some(numbers)
}

/// The dotted number that `text` starts with.
pub fn parse(text: &str) -> Vec<u32> {
    text.leading(|c| c.is_ascii_digit() || c == '.').split('.').map_while(|part| part.parse().ok()).collect()
}

/// What `ncclGetVersion` reports for a version such as `2.29.7`.
pub(crate) fn nccl_code(version: &str) -> u32 {
    parse(version).into_iter().fold(0, |code: u32, part| code.wrapping_mul(100).wrapping_add(part))
}

/// The first two numbers.
pub(crate) fn major_and_minor(text: &str) -> (u32, u32) {
    let mut numbers = parse(text).into_iter();
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

pub(crate) fn dotted(version: &[u32]) -> String {
    join(version, ".")
}
