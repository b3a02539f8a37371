//! Reads architecture lists as people and other tools write them.

use super::image::{Image, Sm};
use crate::prelude::*;

/// Tools differ in when a name also means PTX.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    /// Never.
    Ours,
    /// A bare number does.
    CMake,
    /// The newest GPU of a named generation does.
    Torch,
    /// `-arch=sm_80` does.
    Nvcc,
}

const GENERATIONS: &[(&str, &[u32])] = &[
    ("pascal", &[60, 61]),
    ("volta", &[70]),
    ("volta+tegra", &[72]),
    ("turing", &[75]),
    ("ampere", &[80, 86]),
    ("ampere+tegra", &[87]),
    ("ada", &[89]),
    ("hopper", &[90]),
    ("blackwell", &[100, 103, 120, 121]),
    ("blackwell+tegra", &[110]),
];

/// GPUs by the names that they are sold under.
const PRODUCTS: &[(u32, &str)] = &[
    (60, "p100"),
    (70, "v100"),
    (72, "xavier"),
    (75, "t4"),
    (80, "a100 a800 a30"),
    (86, "a10 a10g a40 a6000 rtx3060 rtx3070 rtx3080 rtx3090"),
    (87, "orin"),
    (89, "l4 l20 l40 l40s rtx4060 rtx4070 rtx4080 rtx4090"),
    (90, "h100 h200 h800 h20 gh200"),
    (100, "b100 b200 gb200"),
    (103, "b300 gb300"),
    (110, "thor"),
    (120, "rtx5060 rtx5070 rtx5080 rtx5090"),
    (121, "gb10 spark"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ArchList {
    pub images: BTreeSet<Image>,
    pub native: bool,
    pub all: bool,
    pub all_major: bool,
}

fn unknown(word: &str) -> Error {
    error!("`{word}` is not an NVIDIA GPU architecture";
        fix: "write them like 90, sm_90, 9.0, 9.0+PTX, 90a, h100 or hopper, or use native, all or all-major")
}

/// `90`, `9.0`, `90a` or `10.0f`.
fn parse_sm(text: &str) -> Option<Sm> {
    let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
    let dotted = digits.split_once('.').filter(|(_, minor)| minor.len() == 1);
    let joined = dotted.map_or(digits.to_owned(), |(major, minor)| format!("{major}{minor}"));
    let number = (10..1000).find(|number: &u32| number.to_string() == joined)?;
    Some(Sm { number, suffix: text[digits.len()..].chars().next() })
}

/// Code with one GPU's features fits that GPU alone, and code with a family's fits that family.
fn can_become(arch: Sm, code: Sm) -> bool {
    match arch.suffix {
        Some('a') => code == arch,
        Some(_) => code.number >= arch.number && code.number / 10 == arch.number / 10,
        None => code.number >= arch.number,
    }
}

impl ArchList {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let text = text.to_lowercase();
        let separator = |c: char| c.is_whitespace() || ",;\"'[]\\".contains(c);
        let mut words = text.split(separator).filter(|word| !word.is_empty()).peekable();
        let (mut list, mut follows_arch_flag) = (Self::default(), false);
        while let Some(word) = words.next() {
            let after = |flags: [&str; 2]| flags.iter().find_map(|flag| word.strip_prefix(flag));
            let arch_value = after(["-arch", "--gpu-architecture"]);
            let is_arch_value = follows_arch_flag || arch_value.is_some();
            follows_arch_flag = arch_value == Some("");
            let value = arch_value.or(after(["-gencode", "--generate-code"]));
            let word = value.map_or(word, |value| value.trim_start_matches('='));
            if let Some(arch) = word.strip_prefix("arch=compute_") {
                let arch = parse_sm(arch).ok_or_else(|| unknown(word))?;
                let Some(first) = words.next().and_then(|next| next.strip_prefix("code=")) else {
                    bail!("`{word}` lacks its code"; fix: "write {word},code=sm_{arch}");
                };
                // `code=[a,b]` and `code="a,b"` were split into further words.
                let is_code = |next: &&str| first.is_empty() && next.starts_with_any(&["sm_", "compute_"]);
                let mut codes = std::iter::from_fn(|| words.next_if(is_code)).chain([first]);
                codes.try_for_each(|code| list.add_gencode(arch, code))?;
            } else if !word.is_empty() {
                let with_ptx = dialect == Dialect::Nvcc && is_arch_value && word.starts_with("sm_");
                list.add_word(word, dialect, with_ptx).ok_or_else(|| unknown(word))?;
            }
        }
        if list == Self::default() { Err(unknown(text.trim())) } else { Ok(list) }
    }

    fn add_gencode(&mut self, arch: Sm, code: &str) -> Result<()> {
        self.images.insert(match code.split_once('_').map(|(kind, sm)| (kind, parse_sm(sm))) {
            _ if code.is_empty() => return Ok(()),
            Some(("sm", Some(sm))) if can_become(arch, sm) => Image { is_ptx: false, code: sm, arch },
            Some(("compute", Some(sm))) if sm == arch => Image::ptx(sm),
            _ => bail!("`{code}` cannot be made from compute_{arch}";
                fix: "write arch=compute_{arch},code=sm_{arch}"),
        });
        Ok(())
    }

    fn add_word(&mut self, word: &str, dialect: Dialect, mut with_ptx: bool) -> Option<()> {
        let name = word.strip_suffix("+ptx").unwrap_or(word);
        let sms = if word.is_among("native all all-major") {
            self.native |= word == "native";
            self.all |= word == "all";
            self.all_major |= word == "all-major";
            Vec::new()
        } else if let Some((_, numbers)) = GENERATIONS.iter().find(|(known, _)| *known == name) {
            with_ptx |= dialect == Dialect::Torch && !name.ends_with("tegra");
            numbers.iter().copied().map(Sm::plain).collect()
        } else if let Some((number, _)) = PRODUCTS.iter().find(|(_, names)| name.is_among(names)) {
            vec![Sm::plain(*number)]
        } else if let Some(sm) = name.strip_suffix("-virtual").or(name.strip_prefix("compute_")) {
            self.images.insert(Image::ptx(parse_sm(sm)?));
            Vec::new()
        } else {
            with_ptx |= dialect == Dialect::CMake && !name.ends_with("-real");
            let name = name.strip_suffix("-real").unwrap_or(name);
            let bare = ["sm_", "sm-", "sm"].iter().find_map(|prefix| name.strip_prefix(prefix));
            vec![parse_sm(bare.unwrap_or(name))?]
        };
        self.images.extend(sms.last().copied().filter(|_| with_ptx || name != word).map(Image::ptx));
        self.images.extend(sms.into_iter().map(Image::machine_code));
        Some(())
    }
}
