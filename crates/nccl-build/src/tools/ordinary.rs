//! Any toolkit, laid out through links as NVIDIA's installer lays one out. Makefiles, CMake, clang and nvcc's
//! own link step count on that layout, and pip, conda, Debian and Nix each have another.

use std::path::{Path, PathBuf};

use crate::{error::Result, files, hash, settings::Context, store::cache::private_temporary_dir};

/// Marks a layout whose nvcc has no headers of its own to go back to.
pub(super) const IN_PIECES: &str = "in-pieces";

/// nvcc reads this from next to the name that it was started by.
const PROFILE: &str = "\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
LD_LIBRARY_PATH += $(TOP)/nvvm/lib64:
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += \"-I$(TOP)/include\" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) \"-L$(TOP)/lib64/stubs\" \"-L$(TOP)/lib64\"
";

/// From CUDA 13. CMake refuses a folder that is named here and does not exist.
const CCCL: &str = "SYSTEM_INCLUDES += \"-isystem\" \"$(TOP)/include/cccl\" $(_SPACE_)\n";

/// conda's `bin` holds every program there is.
const PROGRAMS: &str = "nvcc __nvcc nvlink nvdisasm nvprune ptxas fatbinary bin2c crt cicc cudafe cuobjdump \
    cuda-gdb cu++filt compute-sanitizer tileiras";

/// Where a toolkit's parts lie. Of two files with one name, the earlier counts.
#[derive(Debug)]
pub(crate) struct Parts<'a> {
    pub root: &'a Path,
    pub includes: Vec<&'a Path>,
    pub libs: Vec<&'a Path>,
}

fn link(path: &Path, target: &Path) -> Result<()> {
    if path.read_link().is_ok_and(|old| old == target) { Ok(()) } else { files::link(path, target) }
}

/// What the folders hold, by name, if the name starts with one of `starts`.
fn named(folders: &[&Path], starts: &str) -> std::collections::BTreeMap<String, PathBuf> {
    let all = folders.iter().rev().flat_map(|folder| files::children(folder));
    let all = all.map(|path| (files::name_of(&path), path));
    all.filter(|(name, _)| starts.split(' ').any(|start| name.starts_with(start))).collect()
}

impl Parts<'_> {
    fn libraries(&self, starts: &str) -> impl Iterator<Item = (String, PathBuf)> {
        let mut found = named(&self.libs, starts);
        // pip leaves out the name that the linker looks for.
        for (name, path) in found.clone() {
            name.split_once(".so.")
                .inspect(|(stem, _)| _ = found.entry(format!("{stem}.so")).or_insert(path));
        }
        found.into_iter()
    }

    pub fn lay_out_in(&self, folder: &Path) -> Result<()> {
        let first_of = |names: [&str; 2], file: &str| {
            let [usual, other] = names.map(|name| self.root.join(name));
            if usual.join(file).exists() || !other.join(file).exists() { usual } else { other }
        };
        let mut links: Vec<(String, PathBuf)> = vec![
            ("lib".into(), "lib64".into()),
            ("nvvm/bin".into(), first_of(["nvvm/bin", "bin"], "cicc")),
            ("nvvm/libdevice".into(), first_of(["nvvm/libdevice", "libdevice"], "")),
        ];
        let mut add = |below: &str, found: &mut dyn Iterator<Item = (String, PathBuf)>| {
            links.extend(found.map(|(name, path)| (format!("{below}{name}"), path)));
        };
        let programs = named(&[&self.root.join("bin")], PROGRAMS);
        add("bin/", &mut programs.into_iter().filter(|(name, _)| name != "nvcc.profile"));
        add("lib64/", &mut self.libraries("libcu libnv libnpp stubs"));
        let nvvm = self.root.join("nvvm/lib64");
        let with_nvvm =
            Parts { libs: [&[&*nvvm], &self.libs[..]].concat(), includes: Vec::new(), root: self.root };
        add("nvvm/lib64/", &mut with_nvvm.libraries("libnvvm"));
        add("runtime/", &mut self.libraries("libcudart.so."));
        match self.includes[..] {
            [only] => links.push(("include".into(), only.to_owned())),
            _ => add("include/", &mut named(&self.includes, "").into_iter()),
        }
        links.iter().try_for_each(|(name, target)| link(&folder.join(name), target))?;
        let cccl = if folder.join("include/cccl").is_dir() { CCCL } else { "" };
        files::write_if_changed(&folder.join("bin/nvcc.profile"), [PROFILE, cccl].concat().as_bytes())
    }

    /// A layout that lasts, in the user's cache folder if that can be had.
    pub fn lay_out(&self, context: &Context) -> Result<PathBuf> {
        let name = format!("toolkits/{:.12}", hash::of_debug(self));
        let cache = context.settings.user_cache_dir.as_ref().filter(|folder| files::is_plain(folder));
        match cache.map(|folder| folder.join(&name)).filter(|folder| self.lay_out_in(folder).is_ok()) {
            Some(folder) => Ok(folder),
            None => {
                let folder = private_temporary_dir(context)?.join(name);
                self.lay_out_in(&folder).map(|()| folder)
            }
        }
    }
}
