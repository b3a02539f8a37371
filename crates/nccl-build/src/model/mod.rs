//! Plain data. Nothing here reads a file or a variable, or starts a program.

pub(crate) mod archs;
pub(crate) mod endings;
pub(crate) mod faults;
pub(crate) mod identity;
#[warn(missing_docs)]
pub(crate) mod kernels;
pub(crate) mod location;
pub(crate) mod manifest;
pub(crate) mod recipe;
pub(crate) mod release;
pub(crate) mod report;
pub(crate) mod revision;
pub(crate) mod target;
pub(crate) mod tested;
pub(crate) mod version;

pub(crate) use archs::{ArchList, Archs, Dialect, Image, SET_ARCHS, Sm, Support};
pub(crate) use faults::{FAULTS, Fault, Harm};
pub(crate) use identity::OWNER;
pub(crate) use kernels::{Collective, DataType, Family, Kernels, Op};
pub(crate) use location::Location;
pub(crate) use manifest::{Entries, Entry, FileRecord, MANIFEST_PATH, Manifest, Requirements};
pub(crate) use recipe::{Addition, BitcodeRecipe, BuildSystem, DLL, DonorRecord, Flags, HOST_ONLY, Options};
pub(crate) use recipe::{PatchRecord, Pick, Recipe, WindowsRecipe};
pub(crate) use release::Release;
pub(crate) use report::{FixRecord, ModuleRecord, Pass, PassRecord, Report};
pub(crate) use revision::Revision;
pub(crate) use target::{Target, WINDOWS};
pub(crate) use tested::{OptionFlags, TestedRelease, WindowsPort, Words};
