//! NCCL as pip and conda bring it: in a wheel, or installed in an environment.

use std::{fs, io::Read};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord, ZipSliceArchive};

use super::archive::BUNDLE_LIMITS;
use crate::{files, hash, model::MANIFEST_PATH, prelude::*};

/// Its folder in a wheel.
pub const PACKAGE: &str = "nvidia/nccl";
/// Wheels hold no links, so the library goes in once, under the name that programs load.
pub const LIBRARY: &str = "lib/libnccl.so.2";

/// The library in a package's folder, in a `site-packages`, or in an environment, which its interpreter stands for.
pub fn library_in(path: &Path) -> Option<PathBuf> {
    let is_interpreter = path.is_file() && files::name_of(path).starts_with("python");
    let root = if is_interpreter { path.parent()?.parent()? } else { path };
    let pythons = "lib lib64 local/lib".split(' ').flat_map(|name| files::children(&root.join(name)));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    let packages = [root.to_owned()].into_iter().chain(sites).map(|site| site.join(PACKAGE));
    packages.chain([root.to_owned()]).map(|package| package.join(LIBRARY)).find(|file| file.is_file())
}

/// The files of NCCL's package, in a wheel or where that was installed.
pub enum Package {
    Packed(ZipSliceArchive<Vec<u8>>),
    Installed(PathBuf),
}

impl Package {
    pub fn in_wheel(path: &Path) -> Result<Self> {
        let damaged = |why| error!("{} is not a whole wheel: {why}", path.display(); fix: "get it again");
        ZipArchive::from_slice(files::read(path)?).map(Self::Packed).map_err(damaged)
    }

    /// `None` unless an installer has put `folder` there, from a wheel of ours.
    pub fn installed_at(folder: &Path) -> Option<Self> {
        let real = folder.canonicalize().ok().filter(|real| real.ends_with(PACKAGE))?;
        let package = Self::Installed(real.ancestors().nth(2)?.into());
        package.record().contains(MANIFEST_PATH).then_some(package)
    }

    fn read_at(&self, path: &str) -> Option<Vec<u8>> {
        let zip = match self {
            Self::Packed(zip) => zip,
            Self::Installed(site) => return fs::read(site.join(path)).ok(),
        };
        let mut all = zip.entries().map_while(Result::ok);
        let listed = all.find(|entry| entry.file_path().as_ref() == path.as_bytes())?;
        let (entry, mut bytes) = (zip.get_entry(listed.wayfinder()).ok()?, Vec::new());
        let (data, is_stored) = (entry.data(), listed.compression_method() == CompressionMethod::STORE);
        let data: Box<dyn Read> =
            if is_stored { Box::new(data) } else { Box::new(DeflateDecoder::new(data)) };
        entry.verifying_reader(data).take(BUNDLE_LIMITS.bytes).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        self.read_at(&format!("{PACKAGE}/{name}"))
    }

    /// The installer's list of the files.
    pub fn record(&self) -> String {
        let name_of = |entry: ZipFileHeaderRecord<'_>| entry.file_path().as_ref().to_text();
        let record_in = |folder: &PathBuf| files::name_of(folder) + "/RECORD";
        let mut names: Vec<_> = match self {
            Self::Packed(zip) => zip.entries().map_while(Result::ok).map(name_of).collect(),
            Self::Installed(site) => files::children(site).iter().map(record_in).collect(),
        };
        names.retain(|name| name.starts_with("nvidia_nccl") && name.ends_with(".dist-info/RECORD"));
        names.iter().filter_map(|name| String::from_utf8(self.read_at(name)?).ok()).collect()
    }
}

/// The line of an installer's list for the file with this path in a wheel.
pub fn record_line(name: &str, bytes: &[u8]) -> String {
    let digest = URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, bytes));
    format!("{name},sha256={digest},{}", bytes.len())
}

/// Whether pip or conda has installed the library at this real path, and lists other bytes for it.
pub(crate) fn differs_from_its_record(library: &Path, bytes: &[u8]) -> bool {
    let name = format!("{PACKAGE}/{LIBRARY}");
    if let Some(site) = library.ancestors().nth(4).filter(|_| library.ends_with(&name)) {
        let record = Package::Installed(site.into()).record();
        return record.contains(&format!("{name},sha256=")) && !record.contains(&record_line(&name, bytes));
    }
    let name = format!("lib/{}", files::name_of(library));
    let records = library.ancestors().nth(2).map(|root| files::children(&root.join("conda-meta")));
    let recorded = |path: &PathBuf| {
        let record: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let file = record["paths_data"]["paths"].as_array()?.iter().find(|file| file["_path"] == *name)?;
        Some(file["sha256_in_prefix"].as_str()?.to_owned())
    };
    let mut of_nccl = records.iter().flatten().filter(|path| files::name_of(path).starts_with("nccl-"));
    of_nccl.find_map(recorded).is_some_and(|sha256| sha256 != hash::sha256(bytes))
}
