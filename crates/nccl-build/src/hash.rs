//! The one hash that keys, checksums and manifests use.

/// The SHA-256 of `bytes` in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// For a key that only this version of the crate reads.
pub(crate) fn of_debug(value: impl std::fmt::Debug) -> String {
    sha256(format!("{value:?}"))
}
