//! Reads a .tar.gz into memory, and refuses entries that would leave its folder.

use std::io;
use std::io::{Read, Write};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use tar::EntryType;

use crate::model::{Entries, Entry};
use crate::{files::too_large, model::manifest::stays_inside, model::revision::is_commit, prelude::*};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Packed or unpacked.
    pub bytes: u64,
    pub entries: usize,
}

pub(crate) const SOURCE_LIMITS: Limits = Limits { bytes: 256 << 20, entries: 20_000 };
pub(crate) const BUNDLE_LIMITS: Limits = Limits { bytes: 4 << 30, entries: 20_000 };

pub(crate) fn too_many_files(limit: usize) -> Error {
    error!("it has more than the limit of {limit} files"; fix: "check that it is the right one")
}

fn refused(name: &str, why: &str) -> Error {
    error!("the entry `{name}` {why}"; fix: "do not use this archive; get it from a source you trust")
}

fn clean_name(raw: &[u8]) -> Result<String> {
    let name = raw.to_text();
    let clean = join(name.split('/').filter(|part| !matches!(*part, "" | ".")), "/");
    let leaves = name.starts_with('/') || !(clean.is_empty() || stays_inside(&clean));
    if leaves { Err(refused(&name, "leaves the archive's folder")) } else { Ok(clean) }
}

pub(crate) fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish())
}

/// The commit that `git archive` names in its first header.
pub(crate) fn commit(bytes: &[u8]) -> Option<String> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(bytes).take(1 << 12));
    let mut first = archive.entries().ok()?.next()?.ok()?;
    let comment = first.pax_extensions().ok()??.flatten().find(|pair| pair.key() == Ok("comment"))?;
    comment.value().ok().filter(|id| is_commit(id)).map(str::to_owned)
}

/// The entries below the folder that holds `landmark`, which may be the top or lie deeper.
pub(crate) fn unpack(bytes: &[u8], landmark: &str, limits: Limits) -> Result<Entries> {
    let fix = "get the file again, as .tar.gz or .tgz";
    let damaged = |error: io::Error| error!("not a whole .tar.gz archive: {error}"; fix: "{fix}");
    let is_tar = bytes.get(257..262) == Some(b"ustar");
    let stream: Box<dyn Read> = if is_tar { Box::new(bytes) } else { Box::new(MultiGzDecoder::new(bytes)) };
    // The cap also bounds what tar reads for long names, which no entry's size shows.
    let mut archive = tar::Archive::new(stream.take(2 * limits.bytes + (1 << 20)));
    let (mut entries, mut size) = (Entries::new(), 0u64);
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let (name, kind) = (clean_name(&entry.path_bytes())?, entry.header().entry_type());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let original = if kind == EntryType::Link { entries.get(&clean_name(&target)?) } else { None };
        let copied = original.and_then(Entry::bytes).map_or(0, <[u8]>::len);
        size = size.saturating_add(entry.size().max(copied as u64));
        if count >= limits.entries {
            return Err(too_many_files(limits.entries));
        } else if size > limits.bytes {
            return Err(too_large("unpacked, it", limits.bytes));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map_err(damaged)?;
        let contents = match kind {
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            EntryType::Symlink => Entry::Link(target.to_text()),
            EntryType::Link => original.ok_or(refused(&name, "links to a file outside the archive"))?.clone(),
            EntryType::Regular | EntryType::Continuous => Entry::File(bytes),
            _ => return Err(refused(&name, "is not a file, folder or link")),
        };
        // macOS adds a `._name` twin to each file.
        entries.extend((!name.after_last('/').starts_with("._")).then_some((name, contents)));
    }
    // gzip's checksum comes after tar's last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;

    let tops = entries.keys().filter_map(|name| name.strip_suffix(landmark));
    let top = tops.filter(|top| top.is_empty() || top.ends_with('/')).min_by_key(|top| top.len());
    let top = top.unwrap_or_default().to_owned();
    let leaves = |name: &&String| entries[*name].leads_outside(name.strip_prefix(&top).unwrap_or(name));
    if let Some(name) = entries.keys().find(leaves) {
        return Err(refused(name, "is a link that leaves the archive's folder"));
    }
    let inside = |(name, entry): (String, _)| Some((name.strip_prefix(&top)?.into(), entry));
    Ok(entries.into_iter().filter_map(inside).collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Writes names as they are, where the tar crate would refuse the bad ones.
    fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for &(name, kind, text) in entries {
            let mut header = tar::Header::new_ustar();
            let old = header.as_old_mut();
            old.name[..name.len()].copy_from_slice(name.as_bytes());
            let body = if kind == EntryType::Regular { text } else { "" };
            if body.is_empty() {
                old.linkname[..text.len()].copy_from_slice(text.as_bytes());
            }
            header.set_entry_type(kind);
            header.set_size(body.len() as u64);
            header.set_cksum();
            tar.append(&header, body.as_bytes()).unwrap();
        }
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(&tar.into_inner().unwrap()).unwrap();
        gzip.finish().unwrap()
    }

    #[test]
    fn the_top_folder_may_have_any_name_or_be_missing() {
        for top in ["", "./", "nccl-1/", "./a/b/"] {
            let bytes = archive(&[
                (&format!("{top}m/v.mk"), EntryType::Regular, "1"),
                (&format!("{top}m/._v.mk"), EntryType::Regular, "2"),
            ]);
            let expected = Entries::from([("m/v.mk".into(), Entry::File(b"1".into()))]);
            assert_eq!(unpack(&bytes, "m/v.mk", SOURCE_LIMITS).unwrap(), expected, "{top}");
        }
    }

    #[test]
    fn entries_that_leave_the_folder_are_refused() {
        for bad in [
            ("../x", EntryType::Regular, "x"),
            ("top/../../x", EntryType::Regular, "x"),
            ("/x", EntryType::Regular, "x"),
            ("top/x", EntryType::Symlink, "/etc"),
            ("top/x", EntryType::Symlink, "../y"),
            ("top/x", EntryType::Link, "other"),
            ("top/x", EntryType::Fifo, ""),
        ] {
            let bytes = archive(&[("top/v", EntryType::Regular, "1"), bad]);
            let error = unpack(&bytes, "v", SOURCE_LIMITS).unwrap_err();
            assert!(error.problem().contains(&format!("`{}`", bad.0)), "{error}");
        }
    }

    #[test]
    fn size_and_count_are_limited() {
        let bytes = archive(&[("a", EntryType::Regular, "123"), ("b", EntryType::Regular, "456")]);
        let problem = |bytes_limit, entries| {
            unpack(&bytes, "a", Limits { bytes: bytes_limit, entries }).err().map(|e| e.to_string())
        };
        assert_eq!(problem(6, 2), None);
        assert!(problem(5, 2).unwrap().contains("larger than the limit"));
        assert!(problem(6, 1).unwrap().contains("limit of 1 files"));
    }

    #[test]
    fn a_damaged_archive_is_refused_or_reads_the_same() {
        let good = archive(&[("t/v", EntryType::Regular, "version"), ("t/l", EntryType::Symlink, "v")]);
        let expected = unpack(&good, "v", SOURCE_LIMITS).unwrap();
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut bytes = good.clone();
            bytes[rng.usize(..good.len())] = rng.u8(..);
            bytes.truncate(rng.usize(..2 * good.len()));
            assert!(unpack(&bytes, "v", SOURCE_LIMITS).ok().is_none_or(|read| read == expected));
        }
    }
}
