//! Any toolkit, laid out through links as NVIDIA's installer lays one out. Makefiles, CMake, clang and nvcc's
//! own link step count on that layout, and pip, conda, Debian and Nix each have another.

use crate::{context::Context, files, hash, prelude::*, store::cache::private_temporary_dir};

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
pub(crate) struct Parts {
    pub root: PathBuf,
    pub includes: Vec<PathBuf>,
    pub libs: Vec<PathBuf>,
}

/// What the folders hold, by name, if the name starts with one of `starts`.
fn named(folders: &[PathBuf], starts: &str) -> BTreeMap<String, PathBuf> {
    let all =
        folders.iter().rev().flat_map(|path| files::children(path)).map(|path| (files::name_of(&path), path));
    all.filter(|(name, _)| starts.split(' ').any(|start| name.starts_with(start))).collect()
}

fn libraries(folders: &[PathBuf], starts: &str) -> BTreeMap<String, PathBuf> {
    let mut found = named(folders, starts);
    // pip leaves out the name that the linker looks for.
    for (name, path) in found.clone() {
        name.split_once(".so.").inspect(|(stem, _)| _ = found.entry(format!("{stem}.so")).or_insert(path));
    }
    found
}

impl Parts {
    pub fn lay_out_in(&self, folder: &Path) -> Result<()> {
        let first_of = |names: [&str; 2], file: &str| {
            let [usual, other] = names.map(|name| self.root.join(name));
            if usual.join(file).exists() || !other.join(file).exists() { usual } else { other }
        };
        let mut links: BTreeMap<String, PathBuf> = BTreeMap::from([
            ("lib".into(), "lib64".into()),
            ("nvvm/bin".into(), first_of(["nvvm/bin", "bin"], "cicc")),
            ("nvvm/libdevice".into(), first_of(["nvvm/libdevice", "libdevice"], "")),
        ]);
        let mut add = |below: &str, found: BTreeMap<String, PathBuf>| {
            links.extend(found.into_iter().map(|(name, path)| (format!("{below}{name}"), path)));
        };
        add("bin/", named(&[self.root.join("bin")], PROGRAMS));
        add("lib64/", libraries(&self.libs, "libcu libnv libnpp stubs"));
        add("nvvm/lib64/", libraries(&[&[self.root.join("nvvm/lib64")], &self.libs[..]].concat(), "libnvvm"));
        add("runtime/", libraries(&self.libs, "libcudart.so."));
        match &self.includes[..] {
            [only] => _ = links.insert("include".into(), only.clone()),
            several => add("include/", named(several, "")),
        }
        links.remove("bin/nvcc.profile");
        links.retain(|name, target| folder.join(name).read_link().ok().as_ref() != Some(target));
        links.iter().try_for_each(|(name, target)| files::link(&folder.join(name), target))?;
        let cccl = if folder.join("include/cccl").is_dir() { CCCL } else { "" };
        files::write_if_changed(&folder.join("bin/nvcc.profile"), [PROFILE, cccl].concat())
    }

    /// A layout that lasts, in the user's cache folder if that can be had.
    pub fn lay_out(&self, context: &Context) -> Result<PathBuf> {
        let name = format!("toolkits/{:.12}", hash::of_debug(self));
        let below = |top: &Path| self.lay_out_in(&top.join(&name)).map(|()| top.join(&name));
        let cache = context.settings.user_cache_dir.as_deref().filter(|folder| files::is_plain(folder));
        let in_cache = cache.and_then(|folder| below(folder).ok());
        in_cache.map_or_else(|| below(&private_temporary_dir(context)?), Ok)
    }
}
