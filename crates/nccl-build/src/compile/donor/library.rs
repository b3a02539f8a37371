//! What the donor is, and the device code that it holds.

use super::file;
use super::file::{WHAT_TO_NAME, damaged};
use crate::model::{Archs, BuildSystem, DonorRecord, Kernels, Manifest, Recipe, identity, version};
use crate::platform::{elf, fatbin};
use crate::{context::Context, hash, platform::cubin::Symbols, prelude::*, source::Tree};

const SETTING: &str = "the donor in NCCL_SRC_KERNELS_FROM";

pub(crate) struct Donor {
    pub record: DonorRecord,
    /// How it was built, if nccl-src did that. Any other library counts as its release, built by the Makefile.
    pub manifest: Option<Manifest>,
    /// Those that its collectives have machine code for.
    pub archs: Archs,
    /// Such as `x86_64`. Device code follows the host in such things as the sign of `char`.
    pub cpu: &'static str,
    /// What it was built from, with none of our fixes. Empty until it is `fitted`.
    pub source: Tree,
    pub(super) fatbins: Vec<u8>,
}

/// The images of one module and what each holds, by a name such as `sm_90`.
pub(crate) type Module<'a> = BTreeMap<String, (&'a [u8], Symbols)>;

/// For a donor that is whole, but cannot serve this build.
pub(crate) fn unfit(error: Error) -> Error {
    error.or("build without a donor").within(SETTING).of_kind(ErrorKind::Source)
}

impl Donor {
    pub fn requested(context: &Context) -> Result<Option<Self>> {
        context.settings.donor.as_deref().map(|path| Self::read(path, context)).transpose()
    }

    pub fn read(path: &Path, context: &Context) -> Result<Self> {
        let read = file::read(path, context).and_then(|(bytes, manifest)| Self::parse(&bytes, manifest));
        read.map_err(|error| error.within(format!("{SETTING}, {}", path.display())))
    }

    fn parse(library: &[u8], manifest: Option<Manifest>) -> Result<Self> {
        bail_if!(!library.starts_with(b"\x7fELF"), "it is not a shared library"; fix: "{WHAT_TO_NAME}");
        let logged = identity::logged_version(library).unwrap_or_default();
        bail_if!(logged.is_empty(), "it is not NCCL, or not all of it"; fix: "{WHAT_TO_NAME}");
        bail_if!(manifest.is_none() && identity::notes(library).next().is_some(),
            "nccl-src built it, and only its manifest says what went into it";
            fix: "name its prefix, bundle or wheel");
        let number = logged.up_to('+');
        bail_if!(manifest.is_none() && version::dotted(&version::parse(number)) != number,
            Source: "its version is {number}, so it is not a release, and its source is not known";
            fix: "name NVIDIA's library, or a prefix that nccl-src built");
        let fatbins =
            fatbin::in_file(library).ok_or_else(|| damaged("it lacks parts that its headers name"))?;
        let modules = fatbin::modules(fatbins).ok_or_else(|| damaged("its GPU code cannot be read"))?;
        let collectives = modules.iter().max_by_key(|all| all.iter().map(|one| one.0.len()).sum::<usize>());
        let codes = join(collectives.into_iter().flatten().filter_map(fatbin::Image::machine_code), " ");
        // In a small selection, the largest module may be another.
        let codes = manifest.as_ref().map_or(&codes, |manifest| &manifest.plan.archs);
        let mut archs = Archs::parse(codes).map_err(|_| damaged("it has no known GPU code"))?;
        archs.0.retain(|image| !image.is_ptx);
        bail_if!(archs.0.is_empty(), "it has no machine code, and PTX cannot be taken"; fix: "name another");
        let its_own = manifest.as_ref().and_then(|manifest| manifest.plan.donor.clone());
        let first = its_own.map(|own| own.first.clone().unwrap_or(Box::new(own)));
        let record = DonorRecord { version: logged.into(), sha256: hash::sha256(library), first };
        let (cpu, source) = (elf::cpu(library), Tree::default());
        Ok(Self { record, manifest, archs, cpu, source, fatbins: fatbins.to_vec() })
    }

    /// For a library that is not ours, it has the Makefile's defaults.
    pub fn recipe(&self) -> Recipe {
        let by_make = || Recipe { build_system: BuildSystem::Make, ..Recipe::default() };
        self.manifest.as_ref().map_or_else(by_make, |manifest| manifest.plan.clone())
    }

    /// Such as `2.29.7`.
    pub fn release(&self) -> &str {
        self.record.version.leading(|c| c.is_ascii_digit() || c == '.')
    }

    pub fn cuda_release(&self) -> (u32, u32) {
        version::major_and_minor(self.record.version.rsplit("+cuda").next().unwrap_or_default())
    }

    pub fn kernels(&self) -> Result<Kernels> {
        self.manifest.as_ref().map_or(Ok(Kernels::all()), |manifest| manifest.plan.kernels.parse())
    }

    /// With the images that one of `gencode` names. To read what they hold unpacks them, which shows most damage.
    pub fn modules<'a>(&'a self, gencode: &[String]) -> Result<Vec<Module<'a>>> {
        let read = |(code, image): (String, fatbin::Image<'a>)| match image.symbols() {
            Some(symbols) => Ok((code, (image.0, symbols))),
            None => Err(damaged(&format!("its code for {code} cannot be unpacked")).within(SETTING)),
        };
        let is_wanted = |(code, _): &(String, _)| gencode.iter().any(|value| value.after_last('=') == code);
        let modules = fatbin::modules(&self.fatbins).into_iter().flatten();
        let named =
            modules.map(|images| images.into_iter().filter_map(|one| Some((one.machine_code()?, one))));
        named.map(|images| images.filter(is_wanted).map(read).collect()).collect()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{fs, process::Command};

    use super::*;
    use crate::{Build, tools::cuda::Toolkit};

    #[test]
    fn a_cut_or_altered_library_is_read_or_refused_and_never_panics() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(32));
        let source =
            "const char* logged = \"NCCL version 2.29.7+cuda13.2\"; __global__ void probe(long, int) {}";
        fs::write(folder.path().join("a.cu"), source).unwrap();
        let read = |bytes: &[u8]| {
            let donor = Donor::parse(bytes, None)?;
            let modules = donor.modules(&"code=sm_80 code=sm_90".words())?;
            let sizes =
                modules.iter().flat_map(Module::values).filter_map(|(_, symbols)| symbols.kernel("probe"));
            Ok::<_, Error>((donor.archs.to_string(), sizes.map(|(_, size)| size).collect::<Vec<_>>()))
        };
        // CUDA 12 packs as `speed` does.
        for mode in ["none", "speed", "size"] {
            let mut nvcc = Command::new(Toolkit::find(&Build::new().context()).expect("run ci/setup").nvcc);
            nvcc.args(["-c", "a.cu", "-Xfatbin=-compress-all", &format!("--compress-mode={mode}")]);
            nvcc.args([
                "-gencode=arch=compute_80,code=sm_80",
                "-gencode=arch=compute_90,code=[sm_90,compute_90]",
            ]);
            assert!(nvcc.current_dir(&folder).status().unwrap().success());
            let whole = fs::read(folder.path().join("a.o")).unwrap();
            assert_eq!(read(&whole), Ok(("sm_80 sm_90".into(), vec![12, 12])));

            let code = fatbin::in_file(&whole).unwrap();
            let (start, mut refused) = (code.as_ptr() as usize - whole.as_ptr() as usize, 0);
            for round in 0..1500 {
                assert!(read(&whole[..rng.usize(..whole.len())]).is_err());
                let mut altered = whole.clone();
                let places = [0..whole.len(), start..start + code.len(), start..start + 80];
                for _ in 0..rng.usize(1..4) {
                    altered[rng.usize(places[round % 3].clone())] = rng.u8(..);
                }
                refused += usize::from(read(&altered).is_err_and(|error| !error.fix().is_empty()));
            }
            assert!(refused > 200, "{mode}: {refused}");
        }
    }
}
