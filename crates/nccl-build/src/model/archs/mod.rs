//! GPU architectures: what the user asked for, checked against nvcc and NCCL.

mod image;
mod parse;
#[cfg(test)]
mod tests;

pub(crate) use image::{Image, Sm};
pub(crate) use parse::{ArchList, Dialect};

use crate::prelude::*;

/// NVIDIA's Makefile builds for nothing older.
const OLDEST: u32 = 60;

/// What one nvcc can compile for.
pub(crate) struct Support {
    pub cuda: (u32, u32),
    pub numbers: BTreeSet<u32>,
}

impl Support {
    fn usable(&self) -> impl Iterator<Item = u32> {
        self.numbers.iter().copied().filter(|&number| number >= OLDEST)
    }

    fn check(&self, sm: Sm) -> Result<()> {
        let has_suffix = match sm.suffix {
            Some('a') => sm.number >= 90,
            Some(_) => sm.number >= 100 && self.cuda >= (12, 9),
            None => true,
        };
        let ((major, minor), usable) = (self.cuda, join(self.usable(), ", "));
        let other = if sm.number < 75 { "CUDA 12 has 60 to 72" } else { "newer GPUs need a newer CUDA" };
        bail_if!(!self.numbers.contains(&sm.number) || !has_suffix,
            "CUDA {major}.{minor} cannot compile for sm_{sm}"; fix: "choose from {usable} ({other})");
        bail_if!(sm.number < OLDEST, "NCCL does not support sm_{sm}"; fix: "choose from {usable} ({other})");
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Archs(pub BTreeSet<Image>);

impl Archs {
    /// Those that a list names one by one, as a manifest or nvidia-smi gives it.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(ArchList::parse(text, Dialect::Ours)?.images))
    }

    /// Expands `native` to `gpus`, and `all` and `all-major`. With no nvcc to ask, `support` is `None`.
    pub fn resolve(list: &ArchList, support: Option<&Support>, gpus: Option<Self>) -> Result<Self> {
        let mut images = list.images.clone();
        if list.native {
            let none = || error!("`native` needs a GPU, and nvidia-smi shows none"; fix: "{SET_ARCHS}");
            images.extend(gpus.ok_or_else(none)?.0);
        }
        if list.all || list.all_major {
            let Some(support) = support else {
                bail!("`all` and `all-major` need an nvcc to ask"; fix: "list the architectures");
            };
            let oldest = support.usable().next();
            let wanted = |&number: &u32| list.all || number % 10 == 0 || Some(number) == oldest;
            images.extend(support.usable().filter(wanted).map(Sm::plain).map(Image::machine_code));
            let newest_major = support.usable().filter(|number| number % 10 == 0).last();
            images.extend(newest_major.map(Sm::plain).map(Image::ptx));
        }
        // Thor is sm_101 before CUDA 13, and sm_110 from it.
        let thor = support.map(|support| if support.cuda.0 >= 13 { 110 } else { 101 });
        let number = |old: u32| thor.filter(|_| [101, 110].contains(&old)).unwrap_or(old);
        let named = |sm: Sm| Sm { number: number(sm.number), ..sm };
        let renamed = |image: Image| Image { code: named(image.code), arch: named(image.arch), ..image };
        let archs = Self(images.into_iter().map(renamed).collect());
        support.map_or(Ok(()), |support| archs.check(support))?;
        Ok(archs)
    }

    pub fn check(&self, support: &Support) -> Result<()> {
        for image in &self.0 {
            support.check(image.arch)?;
            support.check(image.code)?;
            // sm_100 and sm_100f are one kind of machine code, which a library holds once.
            let slot = |i: &Image| (i.is_ptx, i.code.number, i.code.suffix == Some('a'));
            let twin = |other: &&Image| *other != image && !image.is_ptx && slot(other) == slot(image);
            if let Some(other) = self.0.iter().find(twin) {
                bail!("{image} and {other} are code for the same GPU"; fix: "keep one of them");
            }
        }
        Ok(())
    }

    pub fn gencode(&self) -> Vec<String> {
        self.0.iter().map(Image::gencode).collect()
    }

    /// First GPU, last GPU and source architecture of each image, in the driver's order of choice.
    pub fn guard_rows(&self) -> Vec<[u32; 3]> {
        let mut images: Vec<_> = self.0.iter().collect();
        images.sort_by_key(|image| (image.is_ptx, std::cmp::Reverse(image.code)));
        images.iter().map(|image| [image.code.number, image.last_gpu(), image.arch.number]).collect()
    }

    /// What the FP8 multimem kernels are compiled for, and the GPUs on which they then have a body.
    /// NCCL gives them one only with the features of sm_100 or its family.
    pub fn fp8_multimem(&self, cuda: (u32, u32)) -> (Self, Vec<u32>) {
        let has_families = cuda >= (12, 9);
        let family: &[u32] = if has_families { &[100, 103] } else { &[100] };
        let built = self.0.iter().filter(|image| !image.is_ptx).map(|image| image.code.number);
        let usual = makefile_fp8_multimem(has_families);
        match built.filter(|number| family.contains(number)).min() {
            None => Default::default(),
            Some(103) => (Self([Image { code: Sm::plain(103), ..usual }].into()), vec![103]),
            Some(_) => (Self([usual].into()), family.to_vec()),
        }
    }
}

/// The kernels with such names have a body only with the features of sm_100 or its family.
pub(crate) fn is_fp8_multimem(name: &str) -> bool {
    name.contains("LDMC") && name.contains("f8")
}

/// What NVIDIA's Makefile uses for the FP8 multimem kernels in every build.
pub(crate) fn makefile_fp8_multimem(has_families: bool) -> Image {
    Image::machine_code(Sm { number: 100, suffix: Some(if has_families { 'f' } else { 'a' }) })
}

pub(crate) const SET_ARCHS: &str =
    "set NCCL_SRC_ARCHS to the GPUs that will run it: 80 for A100, 90 for H100, 100 for B200";

impl fmt::Display for Archs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, " "))
    }
}
