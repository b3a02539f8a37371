//! The one hash that keys, checksums and manifests use.

/// The SHA-256 of `bytes` in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    let (halves, _) = digest.as_ref().as_chunks();
    format!("{:032x}{:032x}", u128::from_be_bytes(halves[0]), u128::from_be_bytes(halves[1]))
}

/// For a key that only this version of the crate reads.
pub(crate) fn of_debug(value: impl std::fmt::Debug) -> String {
    sha256(format!("{value:?}"))
}
